"""The joint density of a group's values and its data, for many groups and values of the rest.

A *case* is one distinct group, in one data set, at one value of the sampled parameters. To the
families, each row is a data set and each node a sample, so their quick totals score rows singly.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from posterity import distributions as families
from posterity.arrays.batch import BATCH
from posterity.arrays.hidden import Hidden, expand
from posterity.arrays.linked import from_log, from_logit, merge, rearrange
from posterity.arrays.operations import flat
from posterity.arrays.weights import weigh
from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.distributions.scalar.symmetric import summed_normal
from posterity.samplers.collapsed.numerical.formula import Input, LayerInput, RowOperation
from posterity.samplers.collapsed.numerical.groups import Factor, Groups, Variable
from posterity.samplers.collapsed.numerical.recording import Recomputation

Index = slice | Array

BLOCK_ELEMENTS = 2**17
_MOST_CASES = 0.4  # above this share of the cases, it is quicker to compute all than to pick them
_COST_OF_CALL = 4000  # in rows scored at one node
_MAX_WHOLE = 4 * BLOCK_ELEMENTS

_FROM_NORMAL: dict[type, Any] = {families.LogNormal: from_log, families.LogitNormal: from_logit}
# These are integrated over the distance from their location, which no small scale rounds away.
_LOCATIONS: dict[type, str] = {
    **dict.fromkeys([families.Normal, families.MultivariateNormal], "mean"),
    **dict.fromkeys([families.StudentT, families.Cauchy], "loc"),
    **dict.fromkeys([families.Laplace, families.Logistic], "loc"),
    **dict.fromkeys(_FROM_NORMAL, "mu"),
}


class InputValues:
    """All that the formulas read besides the layers, at raw `values` of the other parameters.

    Attributes:
        sets: The position of each data set in the problem.
        samples: How many values each has.
        spend: Is told of the work done, in evaluations of one row at one node.
    """

    def __init__(
        self,
        groups: Groups,
        values: Mapping[str, Array],
        sets: Array,
        samples: int = 1,
        spend: Callable[[int], object] = int,
    ) -> None:
        self.groups, self.sets, self.spend = groups, sets, spend
        self.samples = max((x.shape[-1] for x in values.values()), default=samples)
        replay = Recomputation(values, sets)
        self.sources = {
            step: flat(replay(step.source).raw)
            for factor in groups.factors
            for step in factor.formula.steps
            if isinstance(step, Input)
        }

    def log_likelihood_of_others(self) -> Array:
        """That of the rows which depend on no group, `(sets, samples)`."""
        groups, count = self.groups, len(self.sets)
        total = np.zeros((count, 1, self.samples))
        dtype = int if groups.discrete else float
        unused = {name: np.zeros((1, count, 1, 1), dtype) for name in groups.names}
        for factor in groups.others:
            rows = _Rows(factor, self, np.zeros(count, int), np.arange(count), slice(None))
            total += rows.log_likelihood(unused, total.shape[1:])
        return total[:, 0]


class Conditionals:
    """A grid of cases: some distinct groups, each in a data set, by some samples.

    Args:
        distinct: The group of each row of the grid.
        sets: Its data set, as a position among those of `inputs`.
        samples: The columns of the grid; or, for a grid of one column, the sample of each row.
    """

    def __init__(self, inputs: InputValues, distinct: Array, sets: Array, samples: Index) -> None:
        self.inputs, self.distinct, self.sets, self._samples = inputs, distinct, sets, samples
        self.groups, self.dim = inputs.groups, inputs.groups.dim
        width = len(range(inputs.samples)[samples]) if isinstance(samples, slice) else 1
        self.shape, self.size = (len(distinct), width), len(distinct) * width

    def parts(self, chosen: Array, nodes: int) -> Iterator[tuple[Index, "Conditionals"]]:
        """Blocks that cover the cases in a flat mask, each with its flat positions."""
        cost = nodes * int(self.groups.sizes[self.distinct].mean())
        if np.count_nonzero(chosen) > _MOST_CASES * self.size and cost * self.size <= _MAX_WHOLE:
            yield slice(None), self
            return
        cases = np.flatnonzero(chosen)
        for block in blocks(len(cases), cost, BLOCK_ELEMENTS):
            yield cases[block], self.take(cases[block])

    def take(self, cases: Array) -> "Conditionals":
        rows, columns = np.divmod(cases, self.shape[1])
        own = self._samples
        samples = columns + (own.start or 0) if isinstance(own, slice) else own[rows]
        return Conditionals(self.inputs, self.distinct[rows], self.sets[rows], samples)

    def rows(self, chosen: Array) -> "Conditionals":
        assert isinstance(self._samples, slice)
        return Conditionals(self.inputs, self.distinct[chosen], self.sets[chosen], self._samples)

    def per_case(self, by_row: Array) -> Array:
        """An array whose last axis runs over the rows of the grid, with an entry for each case."""
        return np.repeat(by_row, self.shape[1], axis=-1)

    def log_density(self, z: Array) -> Array:
        """The log density `(nodes, cases)` at coordinates `(dim, nodes, cases or 1)`.

        The coordinates of a discrete group are its values.
        """
        rows = int(self.groups.sizes[self.distinct].sum())
        self.inputs.spend(z.shape[1] * rows * self.shape[1] + _COST_OF_CALL)
        layers, log_prior = self._layers(z)
        total = self._add_data(log_prior, layers)
        if self.groups.discrete:
            total = np.where(log_prior == -np.inf, -np.inf, total)
        return total.swapaxes(0, 1).reshape(-1, self.size)

    def log_likelihood(self, z: Array) -> Array:
        """That of each case's data, at coordinates `(dim, cases)`."""
        layers, log_prior = self._layers(z[:, None])
        return self._add_data(np.zeros(log_prior.shape), layers).ravel()

    def values(self, z: Array) -> dict[str, Array]:
        """Each layer's values `(values, *shape)`, at coordinates `(dim, cases)`."""
        layers = self._layers(z[:, None], scored=False)[0]
        return {name: expand(x[:, :, 0], (len(x), *self.shape)) for name, x in layers.items()}

    def prior(self, number: int) -> Distribution | None:
        """A variable's prior, with the grid as its hidden axes, unless it depends on another."""
        rows = self._priors[number]
        if any(rows.formula.varies):
            return None
        return rows.distribution(rows.computed({}), (1, self.shape[1]))

    @cached_property
    def location_and_scale(self) -> tuple[Array, Array]:
        """Those of each coordinate's prior, `(dim, cases)`; 0 and infinity if it has none."""
        location = np.zeros((self.dim, *self.shape))
        scale = np.full(location.shape, np.inf)
        for number, (variable, span) in enumerate(self._variables):
            if (name := _location_of(variable)) and (prior := self.prior(number)) is not None:
                arguments = prior.core.arguments
                location[span] = arguments[name].raw
                spread = arguments.get("scale", arguments.get("sigma"))
                scale[span] = np.sqrt(prior.core.var()) if spread is None else spread.raw
        return location.reshape(self.dim, -1), scale.reshape(self.dim, -1)

    @cached_property
    def _variables(self) -> list[tuple[Variable, slice]]:
        """Each variable, with the span of its coordinates."""
        variables = self.groups.variables
        starts = np.cumsum([0, *(prod(variable.free_shape) for variable in variables)])
        return [(x, slice(*starts[number : number + 2])) for number, x in enumerate(variables)]

    @cached_property
    def _priors(self) -> list["_Rows"]:
        return [self._rows(variable.prior) for variable in self.groups.variables]

    @cached_property
    def _likelihoods(self) -> list["_Rows"]:
        return [x for x in map(self._rows, self.groups.likelihoods) if x.owners.size]

    def _add_data(self, total: Array, layers: Mapping[str, Array]) -> Array:
        for rows in self._likelihoods:
            total = total + rows.log_likelihood(layers, total.shape[1:])
        return total

    def _rows(self, factor: Factor) -> "_Rows":
        return _Rows(factor, self.inputs, self.distinct, self.sets, self._samples)

    def _layers(self, z: Array, *, scored: bool = True) -> tuple[dict[str, Array], Array]:
        """Each layer's values `(values, rows, nodes, samples)`, and the log prior if `scored`."""
        (count, width), nodes = self.shape, z.shape[1]
        grid = self.shape if z.shape[2] == self.size else (1, 1)
        z = np.broadcast_to(z.reshape(self.dim, nodes, *grid), (self.dim, nodes, count, width))
        z = z.swapaxes(1, 2).reshape(self.dim, count, -1)
        layers: dict[str, Array] = {}
        log_priors = []
        for (variable, span), rows in zip(self._variables, self._priors, strict=True):
            own = z[span].reshape(*variable.free_shape, count, -1)
            steps, location = rows.computed(layers), None
            if _location_of(variable):
                slot = list(rows.formula.template.core.arguments).index(_location_of(variable))
                location = steps[rows.formula.arguments[slot][0]].raw
                prior = rows.distribution(steps, (nodes, width), zeroed=slot).core
            else:
                prior = rows.distribution(steps, (nodes, width)).core
            if self.groups.discrete:
                log_priors.append(prior.total_log_density(own))
                support = prior.scalar_support
                x = np.fmin(np.fmax(own, support.low), support.high).astype(np.int64)
            elif location is not None and type(prior.distribution) is families.Laplace:
                # Under this map, the density's corner is left only in its third derivative.
                stretch = np.abs(own) / np.asarray(prior.arguments["scale"].raw)
                x = own * (1 + stretch / 2)
                log_priors.append(prior.total_log_density(x) + np.log1p(stretch))
            elif _location_of(variable) == "mu":
                log_priors.append(summed_normal(own, np.zeros((1, 1)), prior.arrays[1], ()))
                moved = own.reshape(count, nodes, width) + np.asarray(location)
                x, location = _FROM_NORMAL[type(prior.distribution)](moved), None
            elif location is not None and not scored:
                x = own
            else:
                x, log_prior = prior.from_unconstrained(own)
                log_priors.append(log_prior)
            x = rearrange(x, lambda x: x.reshape(-1, count, nodes, width))
            if location is not None:
                x = x + np.asarray(location)
            earlier = layers.get(variable.name)
            layers[variable.name] = x if earlier is None else merge([earlier, x], np.concatenate)
        total = sum(log_priors[1:], log_priors[0]) if scored else np.empty((count, 0))
        return layers, total.reshape(count, nodes * scored, width)


def _location_of(variable: Variable) -> str:
    """The argument that locates a variable's prior, if it has one and depends on no other."""
    formula = variable.prior.formula
    return "" if any(formula.varies) else _LOCATIONS.get(type(formula.template), "")


class _Rows:
    """A factor's rows for a grid of cases, with the steps that no layer changes computed once."""

    def __init__(
        self, factor: Factor, inputs: InputValues, distinct: Array, sets: Array, samples: Index
    ) -> None:
        self.formula, self._factor = factor.formula, factor
        first = factor.starts[distinct]
        counts = factor.starts[distinct + 1] - first
        self._starts = np.concatenate([[0], np.cumsum(counts)])
        self.owners = np.repeat(np.arange(len(distinct)), counts)
        listed = np.arange(len(self.owners)) + (first - self._starts[:-1])[self.owners]
        self._rows, self._weights = factor.rows[listed], factor.weights[listed]
        self._one_each = bool((counts == 1).all())

        sets = sets[self.owners]
        samples = samples if isinstance(samples, slice) else samples[self.owners]
        self._leaves: dict[tuple[Any, ...], Hidden] = {}
        self._fixed: list[Any] = []
        for step, varies in zip(self.formula.steps, self.formula.varies, strict=True):
            if isinstance(step, Input):
                raw = _gathered(inputs.sources[step], self._own(step.positions), sets, samples)
                self._fixed.append(BATCH.wrap(raw))
            else:
                self._fixed.append(None if varies else _apply(step, self._fixed))

    def computed(self, layers: Mapping[str, Array]) -> list[Hidden]:
        """The value of every step."""
        steps = list(self._fixed)
        for number, step in enumerate(self.formula.steps):
            if isinstance(step, LayerInput):
                slots, values = self._own(self._factor.slots[number]), layers[step.name]
                slots = slots % len(values)  # a row that reads no group has one slot
                if self._one_each and slots.shape == (1,):
                    steps[number] = BATCH.wrap(values[slots[0]])
                else:
                    steps[number] = BATCH.wrap(values[slots, self.owners])
            elif steps[number] is None:
                steps[number] = _apply(step, steps)
        return steps

    def distribution(
        self, steps: list[Hidden], hidden: tuple[int, ...], zeroed: int | None = None
    ) -> Distribution:
        """The rows' distribution, with the `hidden` nodes and samples along one axis."""
        leaves = []
        for slot, (number, name, domain) in enumerate(self.formula.arguments):
            if (leaf := self._leaves.get((slot, hidden, zeroed))) is None:
                raw = steps[number].raw
                raw = np.zeros((*raw.shape[:-3], 1, 1, 1)) if slot == zeroed else raw
                leaf = domain.admit(BATCH.wrap(_folded(raw, hidden)), name)  # NaN where invalid
                if not self.formula.varies[number]:
                    self._leaves[slot, hidden, zeroed] = leaf
            leaves.append(leaf)
        remaining = iter(leaves)
        return self.formula.template.core.map(lambda _: next(remaining))

    def log_likelihood(self, layers: Mapping[str, Array], hidden: tuple[int, ...]) -> Array:
        """The total of each row of the grid, `(rows, nodes, samples)`.

        This is the one place where the terms of a group's rows are weighted and added.
        """
        assert self._factor.data is not None
        steps = self.computed(layers)
        data = _folded(steps[self._factor.data].raw, hidden)
        data = np.broadcast_to(data, (*data.shape[:-2], len(self.owners), 1))
        terms = self.distribution(steps, hidden).core.total_log_density(data)
        if self.formula.weights is not None:
            terms = weigh(terms, _folded(steps[self.formula.weights].raw, hidden))
        terms = np.broadcast_to(terms, (len(self.owners), prod(hidden)))
        if not (self._one_each and (self._weights == 1).all()):
            terms = self._adder @ terms
        return terms.reshape(-1, *hidden)

    @cached_property
    def _adder(self) -> Any:
        from scipy import sparse

        return sparse.csr_array((self._weights, np.arange(len(self.owners)), self._starts))

    def _own(self, positions: Array) -> Array:
        return positions if positions.shape[-1] == 1 else positions[..., self._rows]


def _apply(step: Any, earlier: list[Hidden]) -> Hidden:
    assert isinstance(step, RowOperation)
    return step.function(*(earlier[number] for number in step.operands))


def _gathered(source: Array, positions: Array, sets: Array, samples: Index) -> Array:
    """Entries of a flat raw array, shaped as the value of a step."""
    own = positions, sets if source.shape[1] > 1 else 0
    if source.shape[2] > 1 and isinstance(samples, slice):
        return source[(*own, samples)][..., None, :]
    return source[(*own, samples if source.shape[2] > 1 else 0)][..., None, None]


def _folded(value: Array, hidden: tuple[int, ...]) -> Array:
    """The value of a step as a raw array, in which the rows are the data sets."""
    if value.shape[-2:] != (1, 1):
        value = expand(value, (*value.shape[:-2], *hidden))
    return rearrange(value, lambda x: x.reshape(*x.shape[:-2], -1))
