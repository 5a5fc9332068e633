"""The likelihood of the other parameters, with a layer summed or integrated out numerically."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from threading import Lock

import numpy as np

from posterity.arrays.hidden import expand, take_sets
from posterity.arrays.linked import rearrange
from posterity.core.errors import NotConjugateError
from posterity.core.limits import blocks
from posterity.core.threads import map_blocks
from posterity.core.types import Array
from posterity.problem import Problem
from posterity.samplers.collapsed.numerical import quadrature, rejection, summation
from posterity.samplers.collapsed.numerical.conditionals import (
    BLOCK_ELEMENTS,
    Conditionals,
    InputValues,
)
from posterity.samplers.collapsed.numerical.formula import Input
from posterity.samplers.collapsed.numerical.groups import Groups
from posterity.samplers.collapsed.numerical.laplace import Mode, axis_aligned

Values = Mapping[str, Array]

_TOLERANCE, _CONFIRMED = 1e-7, 1e-5  # in the log likelihood, by default: enough to maximise it
_FIRST_NODES = {1: 12, 2: 88}  # a step of Newton's method and the first rule, by the dimension
_FAILURE = 0.01  # a value whose error the largest rules leave above this may be anything
_THOROUGH_SHARE = 0.1  # of the tolerance, so that the check uses other rules than it checks
_UNDERSTATEMENT = 3  # the factor that the margins on the tolerance absorb
_CHECKING_ERROR = 2e-7  # for one group: an estimate this small is of a far smaller error
_HOPELESS = 1e3  # plus 1 for each group: a point this far below another is no candidate maximum
_LOOSE = 1.0  # the tolerance at a point that seems negligible
_WINDOW_NODES = 64
_MAX_SPAN = 256  # samples: NumPy gains nothing from a longer last axis
_MAX_INPUTS = 2**21  # array elements
_MOST_POINTS = 0.5  # above this share, it is quicker to redo all the points than to pick some
_AGREEMENT = 1e-9  # relative; allows for rounding in sums over many rows

# The error allowed grows by e for each 3 that a point lies below the top of the log density. Its
# square is then still small on average, since the density falls by e for each 1.
_DEPTH_PER_LOG_ERROR, _MAX_ERROR_PER_DEPTH = 3.0, 0.1
NEGLIGIBLE_DEPTH = 14.0  # about a millionth of a posterior lies below this


def tolerance_for(draws: int) -> float:
    """A tenth of the error of a mean of independent draws, in standard deviations.

    An error in the log density with this root mean square moves no mean by more.
    """
    return float(0.1 / np.sqrt(draws))


def allowed_error(tolerance: float, depth: Array) -> Array:
    """The error in a log density that does no more harm at `depth` than `tolerance` at the top."""
    depth = np.fmax(depth, 0)
    grown = tolerance * np.exp(depth / _DEPTH_PER_LOG_ERROR)
    most = tolerance + _MAX_ERROR_PER_DEPTH * depth
    return np.where(depth > NEGLIGIBLE_DEPTH, most, np.minimum(grown, most))


class Allowance:
    """The work after which a fit would do better to sample the whole model, if it `can`."""

    def __init__(self, work: int, can: Callable[[], bool]) -> None:
        self._left, self._can, self._lock = work, cache(can), Lock()

    def spend(self, work: int) -> None:
        with self._lock:
            self._left -= work
            if self._left < 0 and self._can():
                raise NotConjugateError("Integrating out this layer costs more than it saves.")


class NumericalLikelihood:
    """The product of each group's sum or integral. Use it with NumPy's warnings off.

    Attributes:
        names: The parameters that are integrated out.
        cost: About how many array elements one evaluation takes.
        sample_cost: How many it takes for one group, at most.
        thorough: Whether each distinct group is searched for other modes, and gets denser rules.
        has_failed: Whether any point was given NaN because no rule could resolve it.
        allowance: If set, `evaluate` gives up once it has done that much work.

    Raises:
        NotConjugateError: The groups cannot be proved independent.
    """

    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        self.problem, self.groups = problem, Groups(problem, names)
        groups = self.groups
        self.names, self.has_failed = groups.names, False
        self.allowance: Allowance | None = None
        if not groups.discrete:
            self._nodes = _FIRST_NODES[groups.dim]
        else:
            self._nodes = _WINDOW_NODES if groups.listed is None else groups.listed.shape[1]
        other_rows = sum(len(factor.rows) for factor in groups.others)
        self.cost = self._nodes * int(groups.sizes.sum()) + other_rows
        steps = [step for factor in groups.factors for step in factor.formula.steps]
        inputs = [x.source.size for x in steps if isinstance(x, Input) and not x.source.raw.size]
        self._input_cost = sum(inputs) + other_rows + len(groups.counts)
        self.sample_cost = max(self._nodes * int(groups.sizes.max()), sum(inputs) + other_rows)

        priors = (problem.probed_priors[name] for name in self.names)
        bumpy = not groups.discrete and any(
            x.core.components and not x.core.unimodal for x in priors
        )
        self.thorough = np.full(len(groups.counts), bumpy)
        others = {name: x for name, x in problem.probe.items() if name not in self.names}
        self._confirm_formulas(others)
        start = np.zeros((groups.dim, len(groups.counts) * problem.n_sets))
        self._reference = axis_aligned(start, start + 1)
        self.centre_on({name: x[..., :1] for name, x in others.items()})

    @property
    def is_exact(self) -> bool:
        return self.groups.listed is not None

    def log_likelihood(
        self, values: Values, sets: Array | None = None, *, check: bool = False
    ) -> Array:
        """As `Problem.log_likelihood`, for values of the parameters that are not in `names`."""

        def fall(rough: Array) -> Array:
            return np.fmax.reduce(rough, axis=1, keepdims=True) - rough

        with np.errstate(all="ignore"):
            if check:
                self.check_vectorized(values, sets)
            return self.within(values, self._sets(sets), _TOLERANCE, fall, _HOPELESS)

    def within(
        self,
        values: Values,
        sets: Array,
        tolerance: float,
        fall: Callable[[Array], Array],
        hopeless: float = np.inf,
    ) -> Array:
        """The log likelihood within `allowed_error`. `fall` gives the depths at rough values.

        Below a `hopeless` depth, the first rule's value stands.
        """

        def integrated(values: Values, sets: Array, tolerance: float = tolerance) -> Array:
            value, error = self.evaluate(values, sets, tolerance)
            failed = error > _FAILURE + tolerance
            self.has_failed |= bool(failed.any())
            return np.where(failed, np.nan, value)

        if self.thorough.any():
            return integrated(values, sets)
        value, error = self.evaluate(values, sets, np.inf)
        if (doubtful := error > tolerance).any():
            doubtful = error > allowed_error(tolerance, fall(value) - error)
            doubtful &= ~(fall(value) > hopeless + self.groups.count)
            if (deep := doubtful & (fall(value) > NEGLIGIBLE_DEPTH)).any():
                value[deep] = at_points(partial(integrated, tolerance=_LOOSE), values, sets, deep)
                doubtful &= ~deep | (fall(value) <= NEGLIGIBLE_DEPTH)
        if doubtful.any():
            value[doubtful] = at_points(integrated, values, sets, doubtful)
        return value

    def evaluate(self, values: Values, sets: Array | None, tolerance: float | None) -> Array:
        """The log likelihood and its error, `(2, sets, samples)`. See `quadrature.integrate`."""
        sets, groups = self._sets(sets), self.groups
        samples = max((x.shape[-1] for x in values.values()), default=1)
        result = np.empty((2, len(sets), samples))
        work: list[int] = []

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            inputs = InputValues(groups, cut(values, rows, columns), sets[rows], spend=work.append)
            by_group = self._by_group(inputs, tolerance, self.thorough)
            result[:, rows, columns] = np.einsum("g,kg...->k...", groups.counts, by_group)
            result[0, rows, columns] += inputs.log_likelihood_of_others()

        span = min(
            samples, max(_MAX_INPUTS // max(self.sample_cost, len(groups.counts)), 1), _MAX_SPAN
        )
        width = max(span, min(samples, BLOCK_ELEMENTS // self.cost))
        some_sets = blocks(len(sets), width * self._input_cost, _MAX_INPUTS // 16)
        map_blocks(fill, [(x, y) for x in some_sets for y in blocks(samples, 1, width)])
        if self.allowance is not None:
            self.allowance.spend(sum(work))
        return result

    def confirm(
        self, values: Values, sets: Array | None = None, allowed: float | Array = _CONFIRMED
    ) -> bool:
        """Whether a far more thorough integration agrees, at a few points.

        If not, the groups at fault are integrated in that way from now on, so try again.

        Raises:
            NotConjugateError: Even that is not accurate enough.
        """
        if self.is_exact:
            return True
        with np.errstate(all="ignore"):
            inputs, counts = InputValues(self.groups, values, self._sets(sets)), self.groups.counts
            tolerance = allowed / (1 + _UNDERSTATEMENT)
            usual = self._by_group(inputs, tolerance, self.thorough)
            thorough = usual
            if not self.thorough.all():
                least = _CHECKING_ERROR * self.groups.count / _THOROUGH_SHARE
                thorough = self._by_group(
                    inputs, np.maximum(tolerance, least), np.ones(len(counts), bool)
                )
            errors = np.maximum(_gaps(usual[0], thorough[0]), usual[1])
            if not self.thorough.any():  # `within` then trusts the first rule's own estimate
                first = self._by_group(inputs, np.inf, self.thorough)
                errors = np.fmax(errors, _gaps(first[0], thorough[0]) - _UNDERSTATEMENT * first[1])
            failed = np.einsum("g,g...->...", counts, errors) > allowed
            if not failed.any():
                return True
            at_fault = (errors > allowed / (4 * self.groups.count))[:, failed].any(axis=1)
        if self.thorough[at_fault].all():
            raise NotConjugateError(
                f"{' and '.join(self.names)} cannot be integrated out accurately: a group's "
                "density has a jump, or tails that are too heavy."
            )
        self.thorough |= at_fault
        return False

    def centre_on(self, values: Values) -> None:
        """Start every later search for a group's mode from where it is at one value of the rest."""
        if self.groups.discrete:
            return

        def centre(grid: Conditionals, mode: Mode) -> Array:
            mode.centre[:] += grid.location_and_scale[0]
            found = np.isfinite(mode.log_mass) & np.isfinite(mode.centre).all(axis=0)
            self._reference.put(self._places(grid)[found], mode.take(found))
            return found[None]

        self.at_modes(centre, values, np.arange(len(self.groups.counts)))

    def at_modes(
        self, function: Callable[[Conditionals, Mode], Array], values: Values, distinct: Array
    ) -> Array:
        """Numbers for each case of some distinct groups, shaped `(numbers, rows, samples)`."""

        def apply(grid: Conditionals) -> Array:
            return function(grid, quadrature.nearest_mode(grid, self._reference_for(grid))[0])

        return self._map_grids(apply, InputValues(self.groups, values, self._sets(None)), distinct)

    def draw(
        self, inputs: InputValues, distinct: Array, rng: "np.random.Generator"
    ) -> dict[str, Array]:
        """Each layer's values `(values, groups, sets, samples)`, in groups like `distinct`."""
        own, copies = np.unique(distinct, return_inverse=True)
        n_sets, sets = len(inputs.sets), np.arange(len(inputs.sets))
        grid = Conditionals(inputs, np.repeat(own, n_sets), np.tile(sets, len(own)), slice(None))
        copies = (n_sets * copies[:, None] + sets).ravel()
        thorough = grid.per_case(self.thorough[grid.distinct])
        if self.groups.discrete:
            z = summation.sample(grid, thorough, copies, rng)
        else:
            z = rejection.sample(grid, self._reference_for(grid), thorough, copies, rng)
        return {
            name: rearrange(x, lambda x: x.reshape(len(x), len(distinct), n_sets, -1))
            for name, x in grid.rows(copies).values(z).items()
        }

    def check_vectorized(self, values: Values, sets: Array | None) -> None:
        """Compare vectorised calls with plain ones, since the record is of a vectorised call."""
        problem = self.problem
        probe = {name: take_sets(problem.probe[name], sets)[..., :1] for name in self.names}
        for name in self.names:
            problem.prior(name, {**values, **probe}, sets, check=True)
        for experiment in problem.experiments:
            problem.likelihood(experiment, {**values, **probe}, sets, check=True)
        if not problem.vectorized:
            raise NotConjugateError("The model gives other results for many values at once.")

    def _by_group(
        self, inputs: InputValues, tolerance: Array | float | None, thorough: Array
    ) -> Array:
        """Each distinct group's log integral and its error, `(2, groups, sets, samples)`."""
        hidden = len(inputs.sets), inputs.samples

        def integrate(grid: Conditionals) -> Array:
            searched, each = grid.per_case(thorough[grid.distinct]), None
            if tolerance is not None:
                each = np.broadcast_to(tolerance, hidden)[grid.sets].ravel() / self.groups.count
                each = each * np.where(searched, _THOROUGH_SHARE, 1)
            if self.groups.discrete:
                return np.stack(summation.integrate(grid, each, searched))
            return np.stack(quadrature.integrate(grid, self._reference_for(grid), each, searched))

        result = self._map_grids(integrate, inputs, np.arange(len(self.groups.counts)))
        return result.reshape(2, -1, *hidden)

    def _map_grids(
        self, function: Callable[[Conditionals], Array], inputs: InputValues, chosen: Array
    ) -> Array:
        """`function` of some distinct groups in every data set, in blocks of similar cost."""
        n_sets = len(inputs.sets)
        distinct, sets = np.repeat(chosen, n_sets), np.tile(np.arange(n_sets), len(chosen))
        cost = self.groups.sizes[distinct] * self._nodes * inputs.samples

        def apply(rows: slice) -> Array:
            grid = Conditionals(inputs, distinct[rows], sets[rows], slice(None))
            return function(grid).reshape(-1, *grid.shape)

        return np.concatenate(map_blocks(apply, spans(cost, 2 * BLOCK_ELEMENTS)), axis=1)

    def _places(self, grid: Conditionals) -> Array:
        return grid.distinct * self.problem.n_sets + grid.inputs.sets[grid.sets]

    def _reference_for(self, grid: Conditionals) -> Mode:
        return Mode(*map(grid.per_case, vars(self._reference.take(self._places(grid))).values()))

    def _sets(self, sets: Array | None) -> Array:
        return np.arange(self.problem.n_sets) if sets is None else sets

    def _confirm_formulas(self, others: Values) -> None:
        """Require the formulas to give the model's own density, with identical groups set alike.

        A family may hold more than its arguments, or rule some out when it is made.
        """
        problem, groups = self.problem, self.groups
        sets = np.zeros(1, int)
        values = {name: take_sets(x, sets) for name, x in others.items()}
        try:
            inputs, count = InputValues(groups, values, sets), len(groups.counts)
            grid = Conditionals(inputs, np.arange(count), np.zeros(count, int), slice(None))
            z = np.sin(np.arange(groups.dim * grid.size)).reshape(groups.dim, -1)
            z = np.ceil(z) if groups.discrete else z
            ours = grid.log_likelihood(z).reshape(grid.shape)
            ours = groups.counts @ ours + inputs.log_likelihood_of_others()
            for name, x in grid.values(z).items():
                values[name] = groups.arranged(name, x[:, groups.distinct, None])
            theirs = problem.log_likelihood(values, sets)
            comparable = np.isfinite(theirs)
            gap = np.abs(ours - theirs) / (1 + np.abs(theirs))
            agrees = (gap[np.broadcast_to(comparable, gap.shape)] < _AGREEMENT).all()
        except Exception:  # whatever it is, sampling the whole model will report a real fault
            agrees = False
        if not agrees:
            raise NotConjugateError("The model's distributions cannot be restated row by row.")


def spans(costs: Array, budget: int) -> list[slice]:
    """Slices over items of unequal cost, with about `budget` to a slice."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs) // budget, prepend=-1)).tolist()
    return list(map(slice, starts, [*starts[1:], len(costs)]))


def _gaps(first: Array, second: Array) -> Array:
    same = (first == second) | np.isnan(first) & np.isnan(second)
    return np.where(same, 0, np.nan_to_num(np.abs(first - second), nan=np.inf))


def cut(values: Values, sets: slice | Array, samples: slice | Array) -> dict[str, Array]:
    """Raw values at some of their data sets and samples."""
    by_set = {name: take_sets(x, sets) for name, x in values.items()}
    return {name: x if x.shape[-1] == 1 else x[..., samples] for name, x in by_set.items()}


def at_points(
    function: Callable[[Values, Array], Array], values: Values, sets: Array, chosen: Array
) -> Array:
    """`function(values, sets)[chosen]`, for a mask `(sets, samples)`, computing little else."""
    if chosen.all():
        return function(values, sets).ravel()
    rows, columns = np.flatnonzero(chosen.any(axis=1)), np.flatnonzero(chosen.any(axis=0))
    if np.count_nonzero(chosen) > _MOST_POINTS * len(rows) * len(columns):
        return function(cut(values, rows, columns), sets[rows])[chosen[np.ix_(rows, columns)]]
    rows, columns = np.nonzero(chosen)
    singly = {
        name: expand(x, (*x.shape[:-2], *chosen.shape))[..., rows, columns, None]
        for name, x in values.items()
    }
    return function(singly, sets[rows])[:, 0]
