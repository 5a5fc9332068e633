"""Scanning lines through a mode for other local maxima, from which to optimise.

A line changes one coordinate, either alone or with the others following their regression on it. It
is evaluated on every scale from the mode's width upwards, and wherever draws from the prior put
that coordinate, which reaches even the narrowest component of a mixture.

Maxima that come every few points show a line that is sampled too coarsely to see them all, as with
the frequency of a wave. It is then subdivided until they stand apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation.optimisation import Modes, RowDensity
from posterity.samplers.metropolis.points import at_most, invert, pick
from posterity.samplers.metropolis.rounding import is_noise

# In standard deviations: from 1 to 1e11, at first a fifth apart and at last a factor of two.
_RUNGS = np.exp(0.2 * np.arange(60) + 0.004 * np.arange(60) ** 2)
_LADDER = np.r_[-_RUNGS, 0, _RUNGS]
_BLOCK_ELEMENTS = 2**21  # 16 MB of points at a time

_MAX_CANDIDATES = 128  # the highest; several times as many as there may be modes
_MIN_DIP, _RELATIVE_DIP = 0.1, 1e-6  # in log density; the second allows for rounding far out
_MIN_RISE = 1  # above the mode, whose centre may be a little off the top
_GAPS_PER_WIDTH = (
    8  # too narrow a first guess only costs a step, and too wide a one can lose a peak
)

# Rugged lines.
_RIPPLE = 0.5  # in log density: lesser maxima are no sign of higher ones between them
_RUGGED, _VERY_RUGGED = 6, 20  # maxima on a line: to subdivide it, and to search it with another
_CROWDED, _MARGIN = 5, 3  # in points: between two maxima, and how far beyond them to subdivide
_MAX_GAP_RATIO = 5  # to the next gap; subdividing makes ratios of up to 3
_DEPTH = 15  # below the lowest maxima: a prior's tail that holds a millionth of its mass
_MAX_PASSES = 24  # each divides by three, so that this is beyond any budget
_NOISE_TESTS, _MOSTLY_NOISE = 16, 0.5  # gaps tried at each pass, and the share that ends them
_MAX_UNRESOLVED = 0.01  # of the prior; a heavy tail on a frequency can never be finished
_PROFILE_STRIDE = 2  # a profile needs only three or four points to a maximum
_POINTS_PER_CELL = 8  # of the grid that the maxima of two lines span; a peak covers a cell or more
_MAX_ELEMENTS, _MAX_POINTS = 2**28, 2**21  # for one line or pair of lines: a few seconds

# Points far out. The shift is of another coordinate: as a logarithm, 5 orders of magnitude.
_FAR_POINTS, _FARTHEST_LOG, _SHIFT = 256, 690, 12
_ORDERS = 10  # of points about zero, in natural logarithms: from 5e-5 to 2e4
# Points around a mode: from 7 to 1,000 sds away, or up to 20 times larger or smaller.
_LOG_MOVES, _LOG_FACTOR = (2, 7), 3


@dataclass(frozen=True)
class Candidates:
    """Points from which to optimise, highest first. A log density of -inf marks an empty place."""

    x: Array  # (rows, dim, places)
    log_density: Array  # (rows, places)
    width: Array  # (rows, places): a guess at the peak's, as a share of that of the mode scanned

    @classmethod
    def none(cls, n_rows: int, dim: int) -> "Candidates":
        return cls(np.empty((n_rows, dim, 0)), *np.empty((2, n_rows, 0)))

    def joined(self, rows: Array | Sequence[int], more: "Candidates") -> "Candidates":
        """The highest of these and, in the given rows, of `more`."""
        if not more.log_density.size:
            return self
        fields = []
        for own, added, empty in zip(
            vars(self).values(), vars(more).values(), (0.0, -np.inf, 1.0), strict=True
        ):
            extra = np.full((len(own), *added.shape[1:]), empty)
            extra[rows] = added
            fields.append(np.concatenate([own, extra], axis=-1))
        highest = _highest(fields[1])
        return Candidates(*(pick(field, highest) for field in fields))


def scan(
    target: RowDensity,
    centre: Array,
    factor: Array,
    draws: Array,
    cost: int,
    rng: "np.random.Generator",
    closely: Array | bool = True,
    obliquely: bool = True,
) -> tuple[Candidates, Array]:
    """Scan around one mode in each row.

    Args:
        draws: From the prior, `(rows, dim, n)`.
        cost: Of one point, in array elements.
        closely: In which rows to subdivide the lines that are rugged.
        obliquely: Whether to scan the lines of regression, as well as the axes.

    Returns:
        The other maxima that show, and which rows were too rugged to show them all.
    """
    n_rows, dim, _ = centre.shape
    directions, positions = _lines(centre, factor, draws)
    if not obliquely:
        directions, positions = directions[..., :dim], positions[:, :dim]
    values = np.empty(positions.shape)
    for part in blocks(positions.shape[1], n_rows * dim * positions.shape[2], _BLOCK_ELEMENTS):
        x = centre[..., None] + directions[:, :, part, None] * positions[:, None, part]
        values[:, part] = target(x.reshape(n_rows, dim, -1)).reshape(values[:, part].shape)
    maxima, incomplete = _local_maxima(values), np.zeros(n_rows, bool)
    if maxima.sum(axis=-1).max() <= 1 and (np.abs(positions[maxima]) <= 1).all():
        return Candidates.none(n_rows, dim), incomplete

    found = _candidates(target, centre, directions, positions, values)
    on_axes = centre + directions.diagonal(0, 1, 2)[..., None] * positions[:, :dim]
    rugged = (_ripples(values[:, :dim]) & _within(on_axes, draws)).sum(axis=-1) >= _RUGGED
    for row in np.flatnonzero(rugged.any(axis=1) & closely):
        one, axes = slice(row, row + 1), np.flatnonzero(rugged[row])
        lines = centre[one], directions[one], positions[one], draws[one]
        more, complete = _scan_rugged(target.take(one), *lines, axes, cost, rng)
        found, incomplete[row] = found.joined([int(row)], more), not complete
    return found, incomplete


def _scan_rugged(
    target: RowDensity,
    centre: Array,
    directions: Array,
    positions: Array,
    draws: Array,
    axes: Array,
    cost: int,
    rng: "np.random.Generator",
) -> tuple[Candidates, bool]:
    """The maxima along some `axes` of a single row, and whether they all showed."""
    budget, found = min(_MAX_ELEMENTS // cost, _MAX_POINTS), Candidates.none(*centre.shape[:2])
    complete, lines, dim = True, [], centre.shape[1]
    for k in axes.tolist():
        direction = directions[..., k, None]
        prior = (draws[0, k] - centre[0, k]) / direction[0, k]
        t, values, crowded = _subdivide(
            target, centre, direction, positions[0, k], prior, budget, rng
        )
        complete &= crowded[t[1:-1].searchsorted(prior)].mean() <= _MAX_UNRESOLVED
        line = direction, t[None, None], values[None, None]
        found = found.joined([0], _candidates(target, centre, *line))
        others = np.delete(directions[..., :dim], k, axis=-1)
        complete &= t.size * others.shape[-1] <= _PROFILE_STRIDE * budget
        if others.size and complete:
            x = centre + direction * t[::_PROFILE_STRIDE]
            found = found.joined([0], _profile_maxima(target, x, values[::_PROFILE_STRIDE], others))
        lines.append((np.count_nonzero(_ripples(values, reach=_MARGIN)), k, t))

    # A peak may lie where two rugged coordinates are both right, and show on neither line.
    if len(pair := sorted(line for line in lines if line[0] >= _VERY_RUGGED)[-2:]) == 2:
        n, both = int(_POINTS_PER_CELL * pair[0][0] * pair[1][0]), [k for _, k, _ in pair]
        if not (complete and n * (dim - 1) <= budget):
            return found, False
        for part in blocks(n, dim, _BLOCK_ELEMENTS):
            size = part.stop - part.start
            x = centre + sum(directions[..., k, None] * rng.choice(t, size) for _, k, t in pair)
            found = found.joined(
                [0],
                _profile_maxima(
                    target, x, target(x), np.delete(directions[..., :dim], both, axis=-1)
                ),
            )
    return found, bool(complete)


def scatter_far(
    target: RowDensity, centre: Array, lowest: Array, rng: "np.random.Generator"
) -> Candidates:
    """Points above `lowest` that have one coordinate near the limit of a logarithm.

    An improper posterior may diverge there only if another coordinate moves too. A Weibull's
    likelihood levels off in a large scale only where its shape is small.
    """
    dim, column = centre.shape[1], np.arange(_FAR_POINTS)
    x = np.repeat(centre, _FAR_POINTS, axis=-1)
    x[:, rng.integers(dim, size=_FAR_POINTS), column] += rng.uniform(-_SHIFT, _SHIFT, _FAR_POINTS)
    x[:, column // 2 % dim, column] = _FARTHEST_LOG * (-1) ** column
    log_density = target(x)
    log_density[log_density < lowest] = -np.inf
    return Candidates(x, log_density, np.ones(log_density.shape))


def scatter_about_zero(shape: tuple[int, ...], rng: "np.random.Generator") -> Array:
    """Coordinates that owe nothing to the prior: each either a logarithm or a plain magnitude."""
    u = rng.uniform(-_ORDERS, _ORDERS, shape)
    kind = rng.integers(4, size=shape, dtype=np.int8)
    return np.where(kind < 2, u, np.exp(u) * (2 * kind - 5))


def scatter_near(mode: Modes, draws: Array, count: int, rng: "np.random.Generator") -> Array:
    """Points `(rows, dim, count)` around a mode, with each coordinate on a scale of its own.

    A coordinate moves some multiple of its sd, is multiplied by some factor, or is from the prior.
    """
    shape = (*draws.shape[:2], count)
    kind, signs = rng.integers(4, size=shape), rng.choice([-1, 1], shape)
    sd = np.linalg.norm(mode.factor, axis=-1, keepdims=True)
    moved = mode.centre + sd * signs * np.exp(rng.uniform(*_LOG_MOVES, shape))
    scaled = mode.centre * np.exp(rng.uniform(-_LOG_FACTOR, _LOG_FACTOR, shape))
    return np.choose(
        kind, [moved, moved, scaled, draws[..., rng.integers(len(draws.T), size=count)]]
    )


def _lines(centre: Array, factor: Array, draws: Array) -> tuple[Array, Array]:
    """Directions `(rows, dim, lines)`, the axes first; and ascending positions along each."""
    dim = centre.shape[1]
    unit = 1 / np.linalg.norm(invert(factor), axis=-2)[..., None]  # the conditional sds
    directions, offsets = unit * np.eye(dim), (draws - centre) / unit
    if dim > 1:
        sd = np.linalg.norm(factor, axis=-1, keepdims=True)
        directions = np.concatenate([directions, factor @ (factor / sd).swapaxes(1, 2)], axis=-1)
        offsets = np.concatenate([offsets, (draws - centre) / sd], axis=1)
    ladder = np.broadcast_to(_LADDER, (*offsets.shape[:2], _LADDER.size))
    return directions, np.sort(np.concatenate([ladder, offsets], axis=-1), axis=-1)


def _within(x: Array, draws: Array) -> Array:
    """Where the prior goes. Beyond, a rugged line is usually rounding error."""
    return (x >= draws.min(axis=-1, keepdims=True)) & (x <= draws.max(axis=-1, keepdims=True))


def _local_maxima(values: Array) -> Array:
    found, inner = np.zeros(values.shape, bool), values[..., 1:-1]
    found[..., 1:-1] = (inner > values[..., :-2]) & (inner >= values[..., 2:])
    return found


def _ripples(values: Array, reach: int = 1) -> Array:
    """The local maxima that are clearly above a point `reach` places away."""
    lowest = np.minimum(np.roll(values, reach, axis=-1), np.roll(values, -reach, axis=-1))
    clear = values - lowest > _RIPPLE + _RELATIVE_DIP * np.abs(values)
    return _local_maxima(values) & clear & (lowest > -np.inf)


def _candidates(
    target: RowDensity, centre: Array, directions: Array, positions: Array, values: Array
) -> Candidates:
    """The highest local maxima that a dip parts from the mode, or that are clearly above it."""
    onwards, backwards = (
        np.where(side, values, np.inf) for side in (positions >= 0, positions <= 0)
    )
    valley = np.minimum(
        np.minimum.accumulate(onwards, axis=-1),
        np.minimum.accumulate(backwards[..., ::-1], axis=-1)[..., ::-1],
    )
    at_mode = np.take_along_axis(values, np.abs(positions).argmin(axis=-1)[..., None], axis=-1)
    apart = values > np.minimum(valley + _MIN_DIP, at_mode + _MIN_RISE) + _RELATIVE_DIP * abs(
        values
    )
    log_density = np.where(_local_maxima(values) & apart, values, -np.inf).reshape(len(values), -1)
    chosen, flat = _highest(log_density), positions.reshape(len(values), -1)
    x = centre + pick(directions, chosen // values.shape[-1]) * pick(flat, chosen)[:, None]
    before, after = (pick(flat, (chosen + side) % flat.shape[1]) for side in (-1, 1))
    log_density = pick(log_density, chosen)
    if chosen.size:
        log_density[is_noise(target, x)] = -np.inf
    width, order = np.fmin((after - before) / _GAPS_PER_WIDTH, 1), _highest(log_density)
    return Candidates(*(pick(field, order) for field in (x, log_density, width)))


def _highest(log_density: Array) -> Array:
    places = min(np.count_nonzero(log_density > -np.inf, axis=1).max(), _MAX_CANDIDATES)
    return np.argsort(-log_density, axis=1)[:, :places]


def _subdivide(
    target: RowDensity,
    centre: Array,
    direction: Array,
    t: Array,
    prior: Array,
    budget: int,
    rng: "np.random.Generator",
) -> tuple[Array, Array, Array]:
    """More positions on one line, the values at them all, and which gaps are still too wide."""
    values = target(centre + direction * t)[0]
    lowest = values[_ripples(values) & _within(t, prior)].min(initial=np.inf) - _DEPTH
    for _ in range(_MAX_PASSES):
        crowded = _crowded_gaps(values, lowest) | _outsized_gaps(t, values, lowest)
        gaps = np.flatnonzero(crowded)
        if not gaps.size or t.size + 2 * gaps.size > budget:
            break
        some = at_most(gaps, _NOISE_TESTS)
        if is_noise(target, centre + direction * t[some]).mean() > _MOSTLY_NOISE:
            return t, values, np.zeros_like(crowded)  # rounding error is rugged on every scale
        # The new points are uneven, since even ones can keep in step with a wave and miss it.
        shares = np.array([0.2, 0.55]) + 0.25 * rng.random((gaps.size, 2))
        new = (t[gaps, None] + (t[gaps + 1] - t[gaps])[:, None] * shares).ravel()
        places = np.repeat(gaps + 1, 2)
        values = np.insert(values, places, target(centre + direction * new)[0])
        t = np.insert(t, places, new)
    return t, values, crowded


def _profile_maxima(target: RowDensity, x: Array, values: Array, others: Array) -> Candidates:
    """The maxima along a line of points, after each takes a Newton step along the `others` axes.

    The right frequency of a wave is a minimum of the line itself, if its phase is the wrong one.
    """
    moved = x.copy()
    for axis in np.moveaxis(others, -1, 0)[..., None]:
        up, down = target(x + axis) - values, target(x - axis) - values
        moved += axis * np.nan_to_num((up - down) / 2 / np.maximum(np.abs(up + down), 1))
    after = target(moved)
    profile = np.maximum(after, values)
    chosen = _highest(np.where(_local_maxima(profile), profile, -np.inf))
    x, profile = pick(np.where(after > values, moved, x), chosen), pick(profile, chosen)
    return Candidates(x, profile, np.ones(profile.shape))


def _crowded_gaps(values: Array, lowest: float) -> Array:
    """Which gaps between points are near two maxima that are only a few points apart."""
    maxima = np.flatnonzero(_local_maxima(values))
    first, second = maxima[:-1], maxima[1:]
    lower, valley = np.minimum(values[first], values[second]), np.minimum.reduceat(values, maxima)
    close = (second - first <= _CROWDED) & (np.maximum(values[first], values[second]) > lowest)
    close &= lower - valley[:-1] > _RIPPLE + _RELATIVE_DIP * np.abs(lower)
    edges = np.zeros(values.size, int)
    np.add.at(edges, np.maximum(first[close] - _MARGIN, 0), 1)
    np.add.at(edges, np.minimum(second[close] + _MARGIN, values.size - 1), -1)
    return edges.cumsum()[:-1] > 0


def _outsized_gaps(t: Array, values: Array, lowest: float) -> Array:
    """Which gaps are far wider than the next, as are those that only chance left undivided."""
    width = np.diff(t)
    beside = np.minimum(np.r_[width[1:], np.inf], np.r_[np.inf, width[:-1]])
    wide = (width > _MAX_GAP_RATIO * beside) & (beside > 0)
    return np.asarray(wide & (np.maximum(values[1:], values[:-1]) > lowest))
