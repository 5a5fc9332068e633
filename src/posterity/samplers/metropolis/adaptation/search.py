"""Finding the posterior's modes by multistart optimisation, without starting from everywhere.

The first round optimises the best of many draws from the prior. It also follows the likelihood
almost alone, to where the data would put the parameters. Later rounds start from there, from the
maxima that `scans` show around each new mode, and from the draws that seem to lie on other slopes.

To find those, every draw takes a step towards the nearest known mode. One that gains as much as
that mode's slope would give belongs to it; one that gains little, or has to go downhill, probably
belongs to another (the hill-valley test of Ursem 1999).

Once a second maximum shows, starts are also scattered around the best. The search ends when it
finds no new mode that matters, in more starts the more modes it has found.
"""

from dataclasses import replace

import numpy as np

from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation.modes import (
    CLEARLY_LARGER,
    FALSE_PEAK,
    MAX_MODES,
    ModeSearch,
    count_maxima,
    has_too_many,
    matters,
    merge,
    side_by_side,
    unmark_false_maxima,
)
from posterity.samplers.metropolis.adaptation.optimisation import MINOR, Modes, maximise
from posterity.samplers.metropolis.adaptation.scans import (
    Candidates,
    scan,
    scatter_about_zero,
    scatter_far,
    scatter_near,
)
from posterity.samplers.metropolis.adaptation.state import FEW_DIMENSIONS
from posterity.samplers.metropolis.density import TransformedDensity, point_cost
from posterity.samplers.metropolis.points import (
    apply_matrices,
    invert,
    pick,
    select,
    squared_length,
)
from posterity.samplers.metropolis.rounding import is_noise

_MAX_ROUNDS = 32  # enough to find the most modes allowed, at a few a round
_QUIET_STARTS_PER_MODE = 6  # one as easy to reach as the rest is then missed once in 400 searches
# Minor maxima prolong the search for one round, and points on ridges for these, as they may lead to
# others. They cannot do so for ever, since a posterior can have any number of them.
_BROAD_ROUNDS = 2
MAX_RIDGE_DIMENSION = 8  # in more, nearly every path in a funnel ends at a new point, and slowly
_SCATTERED_ROUNDS, _POINTS_PER_START = 4, 8  # so many rounds' worth of starts scatter at once
_REMOTE = 1e3  # in log mass: a maximum farther down says nothing of the ground near the best
_SCANS_PER_ROUND = 4  # around the largest of the new modes
_DRAWS_PER_SCANNED = 16  # one in this many is on each line, unless there is only one line
_WEAK_PRIOR = 0.01  # a power: too low to hold the likelihood back, yet it settles what that leaves
_FIRST_STEPS, _LATER_STEPS = 100, 40  # of Newton's method; only the first round must find a mode
_INITIAL_BASIS = 0.01  # of the prior's spread: a posterior is usually far narrower

# The size of the search. Its budgets are in array elements, and come to a few milliseconds.
_POINTS_BUDGET, _OPTIMISATION_BUDGET = 2**21, 2**19
_MIN_POINTS_ON_A_LINE, _MAX_POINTS = 512, 4096  # the least is doubled in more dimensions
_OPTIMISATIONS_PER_ROUND = (4, 16)
_SPREAD_POINTS = 64  # enough for rough quartiles of the prior
_RESCALINGS = 40  # the last spans 17 orders of magnitude either way

# The hill-valley test. The offsets, in log density, keep a rough top from looking like a valley.
_DISTANCE_LEFT = 0.8  # after the step: it is short, so as not to cross a valley
_OFFSET_BEFORE, _OFFSET_AFTER = 1, 0.9


def find_modes(
    target: TransformedDensity,
    start: Array | None,
    rng: "np.random.Generator",
    *,
    from_prior: bool = True,
) -> ModeSearch:
    """Search every data set of `target`, also from the points `start`, `(sets, dim, n)`.

    Without `from_prior`, the caller has already optimised from the prior. Its draws then only guide
    the scans, which keep to the axes.
    """
    search = _Search(target, start, rng, from_prior)
    rows, new = search.begin(0 if start is None else start.shape[-1])
    quiet = np.zeros(len(target.sets), int)  # starts since the last new mode
    for round_ in range(_MAX_ROUNDS):
        search.scan(rows, new)
        rows, found, n_starts = search.optimise(rows, round_)
        if not rows.size:
            break
        best = search.modes.log_mass[:, 0]
        modes, new = merge(search.modes, found)
        unmark_false_maxima(target, modes, new)
        broad, larger = round_ < _BROAD_ROUNDS, modes.log_mass > best[:, None] + CLEARLY_LARGER
        new &= modes.is_maximum | larger | (broad and search.dim <= MAX_RIDGE_DIMENSION)
        new &= matters(modes.log_mass) | (round_ == 0)
        search.modes, grew = modes, new.any(axis=1)
        quiet = np.where(grew, 0, quiet + n_starts)
        going = grew | (quiet < _QUIET_STARTS_PER_MODE * (count_maxima(modes) - 1))
        going |= search.has_promising_candidates(rows) | (modes.log_mass[:, 0] == FALSE_PEAK)
        going |= search.is_due_to_scatter()
        going &= ~has_too_many(modes) | (modes.log_mass[:, 0] > best + CLEARLY_LARGER)
        if not (rows := rows[going[rows]]).size:
            break
    modes = search.modes
    search.unfinished[rows] |= (new.any(axis=1) & (count_maxima(modes) > MAX_MODES // 2))[rows]
    return ModeSearch.of(modes, search.unfinished)


class _Search:
    """The modes so far, and the points not yet tried. Every array has a row for each data set.

    Attributes:
        near_data: The mode that the likelihood leads to, under a weak prior.
        unfinished: Whether a rugged line through the best mode could not be scanned in full.
    """

    modes: Modes
    near_data: Modes

    def __init__(
        self,
        target: TransformedDensity,
        start: Array | None,
        rng: "np.random.Generator",
        from_prior: bool,
    ) -> None:
        self.target, self.rng, self.from_prior = target, rng, from_prior
        density = target.density
        self.cost = point_cost(density.cost, density.dim, density.vectorized)
        n_points, self.per_round = _search_size(density.n_sets * self.cost, density.dim)
        self.n_scanned = n_points // (_DRAWS_PER_SCANNED if density.dim > 1 else 1)
        if not from_prior:
            n_points = self.n_scanned = _SPREAD_POINTS
        self.points, self.log_density, spread = _starting_points(target, n_points, start, rng)
        n_sets, self.dim, _ = self.points.shape
        self.basis = (_INITIAL_BASIS * spread * np.eye(self.dim))[:, None]
        self.candidates = Candidates.none(n_sets, self.dim)
        self.unfinished, self.scattered = np.zeros((2, n_sets), bool)

    def begin(self, n_given: int) -> tuple[Array, Array]:
        """The first round. Returns the sets that have any density, and which modes are new."""
        best = self.log_density.argmax(axis=1)[:, None]
        rows = np.arange(len(best))
        chosen = np.c_[best, np.tile(np.arange(n_given), (len(best), 1)), best]
        power = np.r_[np.ones(1 + n_given), _WEAK_PRIOR]
        found = self._maximise(rows, *self._take_points(rows, chosen), _FIRST_STEPS, power)
        self.near_data = found.take(np.s_[:, -1:])
        self.modes, new = merge(None, found.take(np.s_[:, :-1]))
        rows = np.flatnonzero(new.any(axis=1))
        if self.dim > 1 and rows.size:
            self._leave_plateaus(rows)
        if 1 < self.dim <= MAX_RIDGE_DIMENSION and self.from_prior:
            self._add_points_near_mode()
        if self.dim > 1 and rows.size and not self.target.density.proper:
            centre, log_density = self.modes.centre[rows, 0], self.modes.log_density[rows, :1]
            found_far = scatter_far(self.target.take(rows), centre, log_density - MINOR, self.rng)
            self.candidates = self.candidates.joined(rows, found_far)
        return rows, new

    def _add_points_near_mode(self) -> None:
        """Where the prior conflicts with the data, its draws are all far from the next mode."""
        best, count = self.modes.take(np.s_[:, 0]), self.points.shape[-1] // 4
        x = scatter_near(best, self.points, count, self.rng)
        self.points = np.dstack([x, self.points])
        self.log_density = np.hstack([self.target(x), self.log_density])

    def _leave_plateaus(self, rows: Array) -> None:
        """Where the prior lies on a plateau of the likelihood, no slope leads to the data."""
        x = scatter_about_zero((len(rows), self.dim, self.points.shape[-1] // 2), self.rng)
        power = np.full(len(rows), _WEAK_PRIOR)
        log_density = replace(self.target.take(rows), prior_power=power)(x)
        higher = log_density.max(axis=1) > self.near_data.log_density[rows, 0]
        if higher.any():
            rows, x = rows[higher], pick(x, log_density.argmax(axis=1)[:, None])[higher]
            starts = x[:, None], self.basis[rows], np.ones((len(rows), 1), bool)
            found = self._maximise(rows, *starts, _LATER_STEPS, power[:1])
            for old, new in zip(vars(self.near_data).values(), vars(found).values(), strict=True):
                old[rows] = new[rows]

    def scan(self, rows: Array, new: Array) -> None:
        """Add the candidates that show around the `new` modes of some sets."""
        n, rank = self.n_scanned, np.where(new[rows], new[rows].cumsum(axis=1), 0)
        for turn in range(1, min(rank.max(initial=0), _SCANS_PER_ROUND) + 1):
            which, place = np.nonzero(rank == turn)
            sets, target = rows[which], self.target.take(rows[which])
            draws = np.dstack([self.points[sets, :, -n:], self.near_data.centre[sets, 0]])
            lines = self.modes.centre[sets, place], self.modes.factor[sets, place], draws
            best = (place == 0) & (self.modes.log_mass[sets, 0] > FALSE_PEAK)
            found, incomplete = scan(target, *lines, self.cost, self.rng, best, self.from_prior)
            self.candidates = self.candidates.joined(sets, found)
            self.unfinished[sets[best]] = incomplete[best]

    def optimise(self, rows: Array, round_: int) -> tuple[Array, Modes, int]:
        """A later round. Returns the sets that had starts left, the results, and how many each."""
        starts, weak = [self._take_candidates(rows)], 0
        if (due := self.is_due_to_scatter()[rows]).any():
            starts.append(self._scatter(rows, due))
        if self.dim > 1 and round_ == 0:
            near = self.near_data.take(rows)
            starts.append((near.centre, near.factor, np.ones((len(rows), 1), bool)))
        if self.dim > 1 and rows.size and self.from_prior:  # on a line, a scan sees every valley
            points, log_density = self.points[rows], self.log_density[rows]
            ratio = _descent_ratio(self.target.take(rows), points, log_density, self.modes, rows)
            chosen = np.argpartition(ratio, self.per_round, axis=1)[:, : self.per_round]
            at_random = np.isfinite(log_density) * self.rng.random(ratio.shape)
            if round_ <= 1:  # the prior may hold every other path in the wrong mode
                weak = self.per_round // 2
                more = np.argpartition(-at_random, weak + 1, axis=1)[:, 1 : weak + 1]
                chosen = np.c_[chosen[:, : self.per_round - weak * round_], more]
            if round_ == 0:
                chosen[:, 0] = at_random.argmax(axis=1)
            starts.append(self._take_points(rows, chosen))
        x, basis, wanted = (np.concatenate(parts, axis=1) for parts in zip(*starts, strict=True))
        power = np.r_[np.ones(wanted.shape[1] - weak), np.full(weak, _WEAK_PRIOR)] if weak else None
        expected = side_by_side(self.modes.take(np.s_[:, :1]), self.near_data)
        expected = expected.take(np.s_[:, np.repeat([0, 1], [wanted.shape[1] - weak, weak])])
        found = self._maximise(rows, x, basis, wanted, _LATER_STEPS, power, expected)
        if weak:  # where those paths end is only a start for the next round
            ends = found.centre[rows, -weak:, :, 0].swapaxes(1, 2)
            later = Candidates(ends, self.target.take(rows)(ends), np.ones((len(rows), weak)))
            self.candidates, found.log_mass[:, -weak:] = (
                self.candidates.joined(rows, later),
                -np.inf,
            )
        return rows[wanted.any(axis=1)], found, wanted.shape[1]

    def is_due_to_scatter(self) -> Array:
        """A second maximum, even one of no mass, shows that the scans may not suffice."""
        log_mass = self.modes.log_mass
        several = (self.modes.is_maximum & (log_mass > log_mass[:, :1] - _REMOTE)).sum(axis=1) > 1
        return np.asarray(several & ~self.scattered & (1 < self.dim <= MAX_RIDGE_DIMENSION))

    def _scatter(self, rows: Array, due: Array) -> tuple[Array, Array, Array]:
        """Many more starts, off the lines through the best mode."""
        self.scattered[rows] |= due
        best, count = self.modes.take((rows, 0)), _SCATTERED_ROUNDS * self.per_round
        x = scatter_near(best, self.points[rows], count * _POINTS_PER_START, self.rng)
        # Each start is the highest of a few, since the highest of all would be by the mode.
        highest = self.target.take(rows)(x).reshape(len(x), count, -1).argmax(axis=-1)
        x = pick(x, highest + _POINTS_PER_START * np.arange(count))
        basis = np.repeat(best.factor[:, None], count, axis=1)
        return x.swapaxes(1, 2)[..., None], basis, np.repeat(due[:, None], count, axis=1)

    def has_promising_candidates(self, rows: Array) -> Array:
        self._drop_known_candidates(rows)
        lowest = self.modes.log_density[:, :1] - MINOR
        return np.asarray((self.candidates.log_density > lowest).any(axis=1))

    def _drop_known_candidates(self, rows: Array) -> None:
        x, log_density = self.candidates.x[rows], self.candidates.log_density[rows]
        if log_density.size:
            modes = self.modes.take(rows)
            known = modes.explain(x[:, None], log_density[:, None]).any(axis=1)
            self.candidates.log_density[rows] = np.where(known, -np.inf, log_density)

    def _take_points(self, rows: Array, chosen: Array) -> tuple[Array, Array, Array]:
        """Use up some draws from the prior: their positions, first bases, and which are usable."""
        wanted = self.log_density[rows[:, None], chosen] > -np.inf
        self.log_density[rows[:, None], chosen] = -np.inf
        x = self.points[rows[:, None], :, chosen, None]
        return x, np.repeat(self.basis[rows], chosen.shape[1], axis=1), wanted

    def _take_candidates(self, rows: Array) -> tuple[Array, Array, Array]:
        """The same for the highest candidates that are not known modes."""
        self._drop_known_candidates(rows)
        x, log_density, width = (field[rows] for field in vars(self.candidates).values())
        factor = self.modes.factor[rows]
        each = np.arange(len(rows))[:, None]
        # In more dimensions there are more lines, and so more maxima that lead nowhere new.
        count = self.per_round // (2 if self.dim > FEW_DIMENSIONS else 1)
        chosen = np.argsort(-log_density, axis=1)[:, :count]
        wanted = log_density[each, chosen] > -np.inf
        log_density[each, chosen] = -np.inf
        self.candidates.log_density[rows] = log_density
        return x[each, :, chosen, None], factor[:, :1] * width[each, chosen, None, None], wanted

    def _maximise(
        self,
        rows: Array,
        x: Array,
        basis: Array,
        wanted: Array,
        steps: int,
        prior_power: Array | None,
        expected: Modes | None = None,
    ) -> Modes:
        """Optimise from the `wanted` places of the sets `rows`, with results for every set."""
        shape = len(self.points), wanted.shape[1]
        found = Modes(
            centre=np.zeros((*shape, self.dim, 1)),
            factor=np.tile(np.eye(self.dim), (*shape, 1, 1)),
            log_density=np.full(shape, -np.inf),
            log_mass=np.full(shape, -np.inf),
            is_maximum=np.zeros(shape, bool),
        )
        which, place = np.nonzero(wanted)
        if not which.size:
            return found
        target, x = self.target.take(rows[which]), x[which, place]
        if prior_power is not None:
            target = replace(target, prior_power=prior_power[place])
        known = expected and expected.take((rows[which], place))
        modes = maximise(target, x, target(x)[:, 0], basis[which, place], steps, known)
        modes.log_mass[modes.log_density == -np.inf] = -np.inf
        if (rough := np.flatnonzero(~modes.is_maximum)).size:
            noisy = is_noise(target.take(rough), modes.centre[rough])[:, 0]
            modes.log_mass[rough[noisy]] = FALSE_PEAK
        for record, value in zip(vars(found).values(), vars(modes).values(), strict=True):
            record[rows[which], place] = value
        return found


def _search_size(work: int, dim: int) -> tuple[int, int]:
    """How many starting points, and optimisations a round: more where a point is little `work`."""
    fewest = _MIN_POINTS_ON_A_LINE * min(dim, 2)
    points = np.clip(_POINTS_BUDGET // work, fewest, _MAX_POINTS)
    step_work = work * (dim + 3) ** 2  # about a stencil and a line search
    per_round = np.clip(_OPTIMISATION_BUDGET // step_work, *_OPTIMISATIONS_PER_ROUND)
    return int(points), int(per_round)


def _starting_points(
    target: TransformedDensity, n: int, start: Array | None, rng: "np.random.Generator"
) -> tuple[Array, Array, Array]:
    """Points from the prior, their log densities, and the prior's spread in each coordinate."""
    points = np.array(target.density.sample_prior(rng, target.sets, n).swapaxes(0, 1), order="C")
    ordered, quarter = np.sort(points[..., :_SPREAD_POINTS], axis=-1), _SPREAD_POINTS // 4
    lower, middle, upper = (ordered[..., k * quarter, None] for k in (1, 2, 3))
    spread = upper - lower
    spread = np.where((spread > 0) & (spread < np.inf), spread, 1)
    if start is not None:
        points[..., : start.shape[-1]] = start
    log_density = target(points)

    # Where constraints exclude every point, look again on other scales, narrower and wider.
    for attempt in range(1, _RESCALINGS + 1):
        lost = np.flatnonzero(log_density.max(axis=1) == -np.inf)
        if not lost.size:
            break
        again = target.density.sample_prior(rng, target.sets[lost], n).swapaxes(0, 1)
        scales = rng.uniform(
            -attempt, attempt, (lost.size, again.shape[1] if attempt % 2 else 1, n)
        )
        centre = middle[lost] * rng.integers(2, size=n)  # or zero, where links are least extreme
        points[lost] = centre + (again - centre) * np.exp(scales)
        log_density[lost] = target.take(lost)(points[lost])
    return points, log_density, spread


def _descent_ratio(
    target: TransformedDensity, points: Array, log_density: Array, modes: Modes, rows: Array
) -> Array:
    """How far each point is below its nearest mode, over how far it is after a step towards it.

    On the slope of a normal this is 1.56; below 1, a valley lies between.
    """
    centre, at_mode = modes.centre[rows], modes.log_density[rows]
    if at_mode.shape[1] == 1:
        centre = centre[:, 0]
    else:
        offsets = points[:, None] - centre
        distance = squared_length(apply_matrices(invert(modes.factor[rows]), offsets))
        distance[modes.log_mass[rows] == -np.inf] = np.inf
        nearest = distance.argmin(axis=1)
        centre, at_mode = points - select(offsets, nearest), pick(at_mode, nearest)
    before = at_mode - log_density
    after = at_mode - target(centre + _DISTANCE_LEFT * (points - centre))
    ratio = (before + _OFFSET_BEFORE) / (np.maximum(after, 0) + _OFFSET_AFTER)
    ratio = np.where(before < -_OFFSET_BEFORE, -np.inf, ratio)  # higher than the mode itself
    return np.where(log_density > -np.inf, ratio, np.inf)
