"""Finding the peaks of each data set's likelihood, and refusing one that has no single maximum."""

from math import prod

import numpy as np

from posterity.core.errors import InputError
from posterity.core.limits import blocks, require_memory
from posterity.core.linked import Array
from posterity.core.streams import Stream
from posterity.distributions.support import Integers
from posterity.likelihood.ascent import Peaks, ascend, joined
from posterity.likelihood.newton import Objective
from posterity.likelihood.surface import LOG_LIMIT, Surface
from posterity.likelihood.sweep import Kind, along, whole_range

_SCOUTS = 16  # the best of this many points from the prior starts each ascent
_CAPS = np.array([[16.0], [19], [22]])
_MAX_LOOKS = 3
_MAX_CASES = 100_000
_SCAN = 1.25 ** np.arange(-2, 30)[:, None]  # in standard errors


def continuous(surface: Surface) -> Array:
    """The numbers of the coordinates that are not whole numbers."""
    parameters = surface.problem.parameters
    return np.flatnonzero([not parameters[surface.owner(k)].integer for k in range(surface.dim)])


def find_peaks(surface: Surface) -> Peaks:
    """The distinct peaks, by data set and highest first. Whole numbers are tried one by one."""
    cases = _whole_number_cases(surface)
    n_sets = surface.problem.n_sets
    require_memory(n_sets * len(cases) * (surface.dim + 2) ** 2, "Trying every whole number")
    rng = Stream.from_rng(0).generator()
    parts = blocks(n_sets, len(cases) * surface.dim * 200, 2**22)
    found = []
    for part in parts:
        found.append(_search(surface, np.r_[part], cases, rng))
        if _cap_plateaus(surface, highest(found[-1])):
            found[-1] = _search(surface, np.r_[part], cases, rng)
    peaks = joined(found)
    _require_maximum(surface, highest(peaks))
    return peaks


def highest(peaks: Peaks) -> Peaks:
    return peaks.take(np.flatnonzero(np.diff(peaks.rows, prepend=-1)))


def _search(surface: Surface, sets: Array, cases: Array, rng: "np.random.Generator") -> Peaks:
    free = continuous(surface)
    repeats = 1 if len(cases) > 1 or len(free) < 2 else _starts(surface)
    rows = np.repeat(sets, len(cases) * repeats)
    f = Objective(surface, rows, surface.limits)
    held = np.tile(cases, (len(sets) * repeats, 1))[:, None]

    def scout(points: Array) -> tuple[Array, Array]:
        points = np.where(np.isnan(held), points, held)
        heights = surface(points, rows, check=True)
        return points[np.arange(len(rows)), heights.argmax(axis=1)], heights.max(axis=1)

    scouts = surface.scatter(rng, rows, _SCOUTS if len(free) else 1)
    spread = 0.1 * np.median(np.abs(np.diff(scouts, axis=1, append=0)), axis=1)
    spread = np.where((spread > 0) & ((spread < 1) | (surface.limits > LOG_LIMIT)), spread, 1)
    z, height = scout(scouts)
    if len(free) and (height == -np.inf).any():  # the prior is far from any possible value
        wide = [rng.choice(whole_range(limit), (len(rows), 64)) for limit in surface.limits]
        z = np.where(height[:, None] > -np.inf, z, scout(np.stack(wide, axis=-1))[0])
    peaks = _distinct(ascend(f, z, (spread[..., None] * np.eye(surface.dim))[..., free], free))
    lookouts = highest(peaks)
    for _ in range(_MAX_LOOKS):
        known = peaks
        peaks = _distinct(joined([known, _other_peaks(surface, lookouts, free)]))
        # Any new peak that rivals the best may hide a higher neighbour, so look from there too.
        rival = peaks.height > highest(peaks).height[peaks.rows - sets[0]] - 3
        names = [x.rows + 1j * np.round(x.height.clip(-1e30, 1e30), 5) for x in (peaks, known)]
        if not len((lookouts := peaks.take(rival & ~np.isin(*names))).z):
            break
    return peaks


def _cap_plateaus(surface: Surface, best: Peaks) -> bool:
    """Stop evaluating far along a plateau that leads to an edge. Returns whether there was one.

    The model's own arithmetic fails there: k / (k + mean) is all rounding error as k nears 1e16.
    """
    f, capped = Objective(surface, best.rows, surface.limits), False
    for k in np.flatnonzero(surface.limits == LOG_LIMIT).tolist():
        size, side = np.abs(best.z[:, k]), np.sign(best.z[:, k])
        if (far := (size > _CAPS) & (size < LOG_LIMIT)).any():
            level = far & (along(f, best.z, k, side * (_CAPS - 1)) > best.height - 1e-4)
            rows = np.flatnonzero(level.any(axis=0))
            caps = side * _CAPS[level.argmax(axis=0), 0]
            surface.caps[1 * (side[rows] > 0), best.rows[rows], k] = caps[rows]
            capped |= bool(rows.size)
    return capped


def _starts(surface: Surface) -> int:
    """Fewer where each is dear: with many observations, stray peaks are rare."""
    return 6 if surface.problem.n_observations < 5000 else 2


def _other_peaks(surface: Surface, best: Peaks, free: Array) -> Peaks:
    """Look along each axis through some peaks, and climb the hills that show there."""
    f = Objective(surface, best.rows, surface.limits)
    starts, rows = [best.z[:0]], [np.empty(0, int)]
    for k in free:
        centre, far = best.z[:, k], whole_range(surface.limits[k])
        offsets = np.concatenate([-_SCAN, [[0]], _SCAN]) * np.abs(best.basis[:, k]).max(axis=1)
        positions = np.concatenate([centre + offsets, np.tile(far[:, None], len(centre))])
        positions = np.sort(np.clip(positions, far[0], far[-1]), axis=0)
        heights = along(f, best.z, k, positions)
        padded = np.pad(heights, ((1, 1), (0, 0)), mode="edge")
        margin = 1e-6 * (1 + np.abs(heights))
        hill = (heights >= padded[2:]) & (heights > padded[:-2] + margin)
        hill |= (heights >= padded[:-2]) & (heights > padded[2:] + margin)
        # A hill counts if a valley parts it from the peak, or if it is higher.
        left = np.minimum.accumulate(np.where(positions <= centre, heights, np.inf)[::-1])[::-1]
        right = np.minimum.accumulate(np.where(positions >= centre, heights, np.inf))
        hill &= (np.minimum(left, right) < heights - margin) | (heights > best.height + margin)
        for _ in range(4):
            found = np.flatnonzero(hill.any(axis=0))
            top = np.where(hill[:, found], heights[:, found], -np.inf).argmax(axis=0)
            hill[top, found] = False
            starts.append(best.z[found])
            starts[-1][:, k] = positions[top, found]
            rows.append(found)
    chosen = np.concatenate(rows)
    return ascend(f.take(chosen), np.concatenate(starts), best.basis[chosen], free)


def _distinct(peaks: Peaks) -> Peaks:
    peaks = peaks.take(np.lexsort((-peaks.height, peaks.rows)))
    near = np.abs(np.diff(peaks.z, axis=0)) <= 0.01 * np.abs(peaks.basis[1:]).sum(axis=2)
    return peaks.take(np.r_[True, (np.diff(peaks.rows) > 0) | ~near.all(axis=1)])


def _whole_number_cases(surface: Surface) -> Array:
    """Coordinates for every combination of the whole-number parameters; NaN for the others."""
    axes = []
    for name, place in surface.slices.items():
        prior, count = surface.priors[name], place.stop - place.start
        if not (prior.discrete and count):
            axes += [np.array([np.nan])] * count
            continue
        support = prior._support
        if isinstance(support, Integers) and np.ptp(support.low) == np.ptp(support.high) == 0:
            low, high = np.min(support.low), np.min(support.high)
            if prod(map(len, axes)) * float(high - low + 1) ** count <= _MAX_CASES:
                axes += [Integers(low, high).to_free(np.arange(low, high + 1))] * count
                continue
        raise InputError(
            f"{name} is discrete, so each of its values must be tried, and at most {_MAX_CASES:,} "
            "can be. Give it a fixed range, such as po.DiscreteUniform(1, 1000)."
        )
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes)) if axes else np.empty((1, 0))


def _require_maximum(surface: Surface, best: Peaks) -> None:
    flat = best.kinds == Kind.FLAT
    for k in np.flatnonzero(flat.any(axis=0)):
        # Once one share of a simplex is 1, the coordinates that split the rest mean nothing.
        moved, name = best.z + np.eye(surface.dim)[k], surface.owner(int(k))
        here, there = (surface.reported(name, z, best.rows) for z in (best.z, moved))
        flat[:, k] &= (here != there).any(axis=0)
    unbounded, walled = (
        best.kinds == Kind.UNBOUNDED,
        (best.kinds == Kind.CORNER) & (np.abs(best.z) > 100),
    )
    if walled.any():  # as in exp(z)
        unbounded |= walled & surface.overflows(best.z, best.rows)[:, None]
    whole = np.ones(surface.dim, bool)
    faults = {
        "No values of {} were found that make the data{} possible. Check the priors' ranges.": (
            (best.height == -np.inf)[:, None] & whole
        ),
        "The likelihood has no maximum: it grows without bound in {}{}, as when a spread is "
        "fitted to identical values. Bound the parameter, or use model.fit.": unbounded,
        "At its maximum the likelihood does not depend on {}{}, so there is no estimate. "
        "Data may be lacking, or classes separated. Use po.Fixed for it, or model.fit.": flat,
        "The likelihood has no single, clear maximum in {}{}. The data may not tell them apart, "
        "it may rise for ever (as with separated classes or an exact fit), or its peak may be "
        "a slanted corner. Fix or restate a parameter, or use model.fit.": (
            ~best.settled[:, None] & whole
        ),
    }
    for message, found in faults.items():
        if found.any():
            row = int(found.any(axis=1).argmax())
            names = dict.fromkeys(surface.owner(int(k)) for k in np.flatnonzero(found[row]))
            sets = surface.problem.sets
            raise InputError(
                message.format(", ".join(names), f" in {sets.name(row)}" if sets else "")
            )
