"""A Problem's Target as a Density, with a user's starting values read and coordinates named."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np

from posterity.arrays.alignment import in_order_of
from posterity.arrays.batch import BatchFrame
from posterity.arrays.hidden import expand, join
from posterity.arrays.labels import element_name
from posterity.arrays.lifting import lift
from posterity.arrays.vectorize import REJECTIONS, given_values, rejecting
from posterity.core.errors import InputError, InputTypeError, suggest
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.problem import Problem
from posterity.problem.target import LogLikelihood, Target, Values, flatten

_MAX_LOG10 = 150  # the square of a larger number, or of a smaller inverse, is about to overflow
_UNDERFLOW, _UNDERFLOW_MARGIN = -725, 50  # the log of the least floats, give or take a log scale


class ProblemDensity(Target):
    """The posterior of the parameters `names`, given a log likelihood of those alone."""

    def __init__(
        self,
        problem: Problem,
        names: Collection[str] | None = None,
        log_likelihood: LogLikelihood | None = None,
        cost: int | None = None,
    ) -> None:
        super().__init__(problem, names, log_likelihood)
        self.proper = problem.proper
        self.has_integers = any(parameter.integer for parameter in self.parameters.values())
        self.least_tile: int = getattr(log_likelihood, "least_tile", 0)
        self.cost = cost or max(problem.n_observations, _largest_array(problem), self.dim, 1)
        # Such a parameter's values are in the order of its coordinates, so have the same ranks.
        self._monotone = all(
            isinstance(prior := problem.priors[name], Distribution)
            and not (prior.core.event_shape or parameter.integer)
            and parameter.shape == parameter.free_shape
            for name, parameter in self.parameters.items()
        )

    @property
    def vectorized(self) -> bool:
        return self.problem.vectorized

    def log_density(self, z: Array, sets: Array | None = None, *, check: bool = False) -> Array:
        sets = np.arange(self.n_sets) if sets is None else sets
        return rejecting(partial(super().log_density, check=check), z, sets)

    def tempered(self, z: Array, sets: Array, prior_power: Array) -> Array:
        def weakened(z: Array, rows: Array) -> Array:
            values, log_prior = self.constrain(z, sets[rows])
            return prior_power[rows, None] * log_prior + self.log_factors(values, sets[rows])

        return rejecting(weakened, z, np.arange(len(sets)))

    def monitor(self, z: Array, sets: Array) -> Array:
        return z if self._monotone else flatten(self.constrain(z, sets)[0].values())

    def leaves_the_floats(self, z: Array, sets: Array) -> Array:
        values = self.constrain(z, sets)[0]
        found = _reaches_float_limits(values.values(), len(sets))
        found |= _reaches_float_limits(self.distribution_arguments(values, sets), len(sets))
        found |= _density_underflows(self._log_densities(values, sets), len(sets))
        if len(values) == len(self.problem.parameters):
            for row in np.flatnonzero(~found):
                inner, outer = (self._overflows(z[:, row, end], sets[row]) for end in (0, 1))
                found[row] = outer and not inner
        return found

    def raise_error_at(self, z: Array, index: int) -> None:
        with given_values():
            self.log_density(z[:, None, None], np.array([index]), check=True)

    def distribution_arguments(self, values: Values, sets: Array) -> Iterator[Array]:
        """The raw arguments of every distribution of the model that these values determine."""
        problem, missing = self.problem, self.problem.parameters.keys() - values.keys()
        made = [
            problem.prior(name, values, sets)
            for name, prior in problem.priors.items()
            if not isinstance(prior, Distribution) and missing.isdisjoint(prior.names)
        ]
        if problem.definition.takes_data and not missing:
            for experiment in problem.experiments:
                made += problem.likelihood(experiment, values, sets).values()
        return (leaf.raw for distribution in made for leaf in distribution.core.leaves())

    def _log_densities(self, values: Values, sets: Array) -> Iterator[Array]:
        """That of each element of the parameters and, if they are all here, of the data."""
        problem = self.problem
        for name, value in values.items():
            yield problem.prior(name, values, sets).core.log_density(value)
        if problem.definition.takes_data and len(values) == len(problem.parameters):
            for experiment in problem.experiments:
                sources = problem.likelihood(experiment, values, sets)
                for source, data, _ in experiment.observed(sources, sets):
                    yield sources[source].core.log_density(data)

    def _overflows(self, z: Array, index: int) -> bool:
        """Whether the likelihood's function overflows at one point, when given plain values."""
        problem, sets = self.problem, np.array([index])
        values, statement = self.constrain(z[:, None, None], sets)[0], problem.definition.likelihood
        for experiment in problem.experiments:
            arguments = problem.arguments(statement, experiment.known, values, sets)
            plain = {
                name: np.array(value.raw)[..., 0, 0][()] if hasattr(value, "raw") else value
                for name, value in arguments.items()
            }
            try:
                with np.errstate(over="raise"):
                    statement.function(**plain)
            except REJECTIONS as error:
                return isinstance(error, FloatingPointError | OverflowError)
        return False

    def read_start(self, start: object) -> Values:
        """A user's starting values, raw. A leading axis, for several, becomes the samples axis."""
        if not isinstance(start, Mapping):
            example = next(iter(self.parameters))
            raise InputTypeError(f"start must be a dict, such as {{{example!r}: 0.5}}.")
        for name in start.keys() - self.problem.parameters.keys():
            raise InputError(
                f"start has {name!r}, not a parameter. {suggest(name, self.parameters)}"
            )
        sets = np.arange(self.n_sets)
        values: Values = {}
        for name, parameter in self.parameters.items():
            prior, title = self.problem.prior(name, values, sets), f"start[{name!r}]"
            if not prod(parameter.free_shape):
                values[name] = prior.core.from_unconstrained(
                    np.empty((*parameter.free_shape, 1, 1))
                )[0]
                continue
            if name not in start:
                raise InputError(f"start has no {name!r}. Give a value for every parameter.")
            given = in_order_of(parameter.axes, lift(start[name], title, finite=True), title)
            if join([self.problem.frame, given.frame]).n_sets != self.n_sets or given.frame.rank:
                raise InputError(
                    f"{title} must be numbers, marked by po.each only if the data are."
                )
            raw, several = given.raw.astype(float), given.ndim == len(parameter.shape) + 1
            if given.shape[several:] not in (parameter.shape, ()):
                raise InputError(
                    f"{title} has shape {given.shape}, but {name} has shape {parameter.shape}."
                )
            raw = np.moveaxis(raw[..., 0], 0, -1) if several else raw
            raw = np.broadcast_to(raw, (*parameter.shape, *raw.shape[-2:]))
            inside = (
                prior.core.support.contains(raw).all()
                and np.isfinite(prior.core.to_unconstrained(raw)).all()
            )
            if not inside:
                raise InputError(f"{title} must lie strictly inside the support of its prior.")
            values[name] = raw
            if len({value.shape[-1] for value in values.values()} - {1}) > 1:
                raise InputError(f"{title} must give as many starting values as the others do.")
        n = max(value.shape[-1] for value in values.values())
        return {name: expand(x, (*x.shape[:-2], self.n_sets, n)) for name, x in values.items()}

    def label(self, index: int, *, unconstrained: bool) -> str:
        """The name of a coordinate, or else of an element of the parameters: "beta[2]"."""
        for name, parameter in self.parameters.items():
            shape = parameter.free_shape if unconstrained else parameter.shape
            if index < prod(shape):
                where = np.unravel_index(index, shape) if shape else ()
                return (
                    element_name(name, where, parameter.axes) if shape == parameter.shape else name
                )
            index -= prod(shape)
        raise IndexError(index)


def _reaches_float_limits(arrays: Iterable[Array], n_sets: int) -> Array:
    """Whether any of some raw arrays is lost between its two samples, in each data set.

    Either an element that was extreme becomes 0, infinite or NaN; or the whole array is extreme.
    """
    found = np.zeros(n_sets, bool)
    for raw in arrays:
        if raw.shape[-1] == 2 and raw.size:
            inner, outer = np.moveaxis(np.abs(np.log10(np.abs(flatten([raw])))), -1, 0)
            extreme = (inner > _MAX_LOG10) & (inner < np.inf) & (inner != outer)
            found |= (extreme & ~np.isfinite(outer)).any(axis=0) | extreme.all(axis=0)
    return found


def _density_underflows(log_densities: Iterable[Array], n_sets: int) -> Array:
    """Whether one ends between its two samples just where a density does, if that is logged."""
    found = np.zeros(n_sets, bool)
    for raw in log_densities:
        if raw.shape[-1] == 2 and raw.size:
            inner, outer = np.moveaxis(flatten([raw]), -1, 0)
            found |= ((abs(inner - _UNDERFLOW) < _UNDERFLOW_MARGIN) & (outer == -np.inf)).any(
                axis=0
            )
    return found


@dataclass(frozen=True, eq=False)
class _SizeRecorder(BatchFrame):
    """A frame that notes how many elements each value computed in it has."""

    sizes: list[int] = field(default_factory=list)

    def wrap(self, raw: Array) -> Any:
        self.sizes.append(prod(raw.shape[:-2]))
        return super().wrap(raw)


def _largest_array(problem: Problem) -> int:
    """The size of the largest array that the likelihood makes from one value of the parameters."""
    recorder = _SizeRecorder()
    values = {
        name: recorder.wrap(np.asarray(x[..., :1, :2], np.int64 if parameter.integer else float))
        for (name, parameter), x in zip(
            problem.parameters.items(), problem.probe.values(), strict=True
        )
    }
    problem.log_likelihood(values, np.zeros(1, int))
    return max(recorder.sizes)
