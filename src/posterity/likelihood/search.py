"""The global maximum of each data set's likelihood, or a refusal if it has no single one.

This is a multistart search: local ascents from the best of many points from the prior, and from
any other local maxima that show along the axes. Several maxima call for more rounds of starts,
and for the closer scans with which the sampler looks for modes.
"""

import numpy as np

from posterity.arrays.sets import place
from posterity.arrays.vectorize import given_values
from posterity.core.errors import InputError
from posterity.core.limits import blocks, require_memory
from posterity.core.streams import Stream
from posterity.core.types import Array
from posterity.likelihood.ascent import BLOCK_ELEMENTS, Maxima, ascend, joined, newton
from posterity.likelihood.coordinate_search import MaximumKind
from posterity.likelihood.discrete import DiscreteGrid
from posterity.likelihood.objective import LOG_LIMIT, Section, range_grid, rounding_unit
from posterity.likelihood.surface import Surface
from posterity.samplers.metropolis.adaptation.scans import scan

# Starting points.
_CANDIDATES = 16  # the best of this many points from the prior starts each ascent
_WIDE_CANDIDATES = 64  # from every scale, if none of those is possible
# Fewer starts where each is dear: with many observations, stray maxima are rare.
_STARTS, _FEW_STARTS, _MANY_OBSERVATIONS = 6, 2, 5000
_INITIAL_SCALE = 0.1  # the first guess at a standard error, as a share of the prior's spread
_POINTS_PER_COORDINATE = 200  # about how many the search holds at once, to size blocks

# Scans along the axes. Offsets are in standard errors, out to about 650.
_SCAN = 1.25 ** np.arange(-2, 30)[:, None]
_MAX_SCANS, _STARTS_PER_AXIS = 3, 4  # these bound the work; restarts find what they leave
_SCANNED_DRAWS = 256  # from the prior, on each line of a closer scan
_ROUGH_DEPTH = 1e3  # so far below its maximum, a numerical integral is too rough to show a peak
_RIVAL_GAP = 3  # a maximum with a twentieth of the best likelihood may have a higher neighbour

# Restarts end after some rounds in a row with no rise. docs/likelihood.md states these.
_MORE_STARTS, _QUIET_ROUNDS, _MAX_RESTARTS = 24, 2, 8

# Telling maxima apart, with margins over the error that an ascent leaves.
_SAME_PLACE = 0.01  # in standard errors
_SAME_DECIMALS, _MAX_KEY = 5, 1e30  # of the log likelihood, which is clipped to stay finite
_RISE, _FALL = 1e-6, 1e-7  # the least that count, in rounding units

# Log coordinates at which a plateau may be cut off: 1e7 to 4e9, where rounding error is small.
_CAPS = np.array([[16.0], [19], [22]])
_PLATEAU_TOLERANCE = 1e-4  # the most that a cap may take off the log likelihood
_PLATEAU_LENGTH = 4  # beyond a cap: a factor of 50 without a change
_BESIDE = 0.01  # in standard errors: just past a wall
_FAR_OUT = 100  # a corner beyond this coordinate may be where exp() overflows


def find_maxima(surface: Surface, grid: DiscreteGrid) -> Maxima:
    """The distinct maxima, by data set and highest first."""
    n_sets, n_points = surface.problem.n_sets, len(grid.points)
    require_memory(n_sets * n_points * (surface.dim + 2) ** 2, "Trying the whole numbers")
    rng = Stream.from_rng(0).generator()
    found = []
    for part in blocks(n_sets, n_points * surface.dim * _POINTS_PER_COORDINATE, BLOCK_ELEMENTS):
        maxima = _search(surface, np.r_[part], grid, rng)
        if _cap_plateaus(surface, highest(maxima)):
            maxima = _search(surface, np.r_[part], grid, rng)
        while not surface.confirm((best := highest(maxima)).z, best.rows):
            maxima = _search(surface, np.r_[part], grid, rng)
        found.append(maxima)
    maxima = joined(found)
    _require_maximum(surface, highest(maxima))
    return maxima


def highest(maxima: Maxima) -> Maxima:
    return maxima.take(np.flatnonzero(np.diff(maxima.rows, prepend=-1)))


def merged(*parts: Maxima) -> Maxima:
    """The distinct maxima, by data set and highest first."""
    maxima = joined(list(parts))
    maxima = maxima.take(np.lexsort((-maxima.loglik, maxima.rows)))
    near = np.abs(np.diff(maxima.z, axis=0)) <= _SAME_PLACE * np.abs(maxima.basis[1:]).sum(axis=2)
    return maxima.take(np.r_[True, (np.diff(maxima.rows) > 0) | ~near.all(axis=1)])


def _search(
    surface: Surface, sets: Array, grid: DiscreteGrid, rng: "np.random.Generator"
) -> Maxima:
    varied, held = surface.continuous, grid.points
    repeats = _STARTS if surface.elements < _MANY_OBSERVATIONS else _FEW_STARTS
    repeats = 1 if len(held) > 1 or len(varied) < 2 else repeats
    rows = np.repeat(sets, len(held) * repeats)
    candidates = surface.starting_points(rng, rows, _CANDIDATES if len(varied) else 1)
    held_by_row = np.tile(held, (len(sets) * repeats, 1))
    z, _, basis = _best_candidate(surface, rows, candidates, held_by_row, rng)
    maxima = merged(_ascend_all(surface, rows, z, basis, -np.inf))
    if grid.coarse:
        _require_fall(surface, maxima, grid)
        while len((closer := grid.between(maxima, highest(maxima))).z):
            maxima = merged(maxima, closer)
    maxima = _scan_axes(surface, maxima, highest(maxima))
    if not len(varied):
        return maxima
    if len(held) > 1:
        return _scan_closely(surface, maxima, highest(maxima), rng)
    return _restart(surface, maxima, held, rng)


def _best_candidate(
    surface: Surface, rows: Array, candidates: Array, held: Array, rng: "np.random.Generator"
) -> tuple[Array, Array, Array]:
    """Each row's best candidate, its log likelihood and a basis. `held` is NaN where it varies."""
    varied = surface.continuous

    def best_of(points: Array) -> tuple[Array, Array]:
        points = np.where(np.isnan(held[:, None]), points, held[:, None])
        logliks = surface(points, rows, check=True)
        return points[np.arange(len(rows)), logliks.argmax(axis=1)], logliks.max(axis=1)

    spread = _INITIAL_SCALE * np.median(np.abs(np.diff(candidates, axis=1, append=0)), axis=1)
    spread = np.where((spread > 0) & ((spread < 1) | (surface.limits > LOG_LIMIT)), spread, 1)
    z, loglik = best_of(candidates)
    lost = loglik == -np.inf  # the prior is far from any possible value
    if len(varied) and lost.any():
        shape = len(rows), _WIDE_CANDIDATES
        wide = [rng.choice(range_grid(limit), shape) for limit in surface.limits]
        z[lost], loglik[lost] = (x[lost] for x in best_of(np.stack(wide, axis=-1)))
    return z, loglik, (spread[..., None] * np.eye(surface.dim))[..., varied]


def _scan_axes(surface: Surface, maxima: Maxima, origins: Maxima) -> Maxima:
    """`maxima`, and those that show along the axes from `origins`."""
    for _ in range(_MAX_SCANS):
        known = maxima
        maxima = merged(known, _other_maxima(surface, origins))
        rival = maxima.loglik > _best_loglik(maxima, maxima.rows) - _RIVAL_GAP
        if not len((origins := maxima.take(rival & ~np.isin(_keys(maxima), _keys(known)))).z):
            break
    return maxima


def _restart(surface: Surface, maxima: Maxima, held: Array, rng: "np.random.Generator") -> Maxima:
    """Where there are several maxima, search on until some rounds have brought nothing higher."""
    first, best = np.unique(_keys(maxima), return_index=True)[1], highest(maxima)
    sets, counts = np.unique(maxima.rows[first], return_counts=True)
    sets = sets[(counts > 1) | ~best.converged | (best.kinds >= MaximumKind.FLAT).any(axis=1)]
    quiet = np.zeros(len(sets), int)
    for turn in range(_MAX_RESTARTS):
        if not sets.size:
            break
        maxima = _without_singularities(maxima)
        before, rows = _best_loglik(maxima, sets), np.repeat(sets, _MORE_STARTS)
        candidates = surface.starting_points(rng, rows, _CANDIDATES)
        candidates[::2] = _perturbed(surface, maxima.take(maxima.rows.searchsorted(rows[::2])), rng)
        starts = _best_candidate(surface, rows, candidates, held, rng)
        maxima = _with_rivals(surface, maxima, rows, *starts)
        higher = before + _RISE * rounding_unit(before)
        risen = _best_loglik(maxima, sets) > higher
        best = highest(maxima)
        origins = best.take(np.isin(best.rows, sets[risen] if turn else sets))
        maxima = _scan_closely(surface, maxima, origins, rng)
        quiet = np.where(_best_loglik(maxima, sets) > higher, 0, quiet + 1)
        sets, quiet = sets[quiet < _QUIET_ROUNDS], quiet[quiet < _QUIET_ROUNDS]
    return maxima


def _with_rivals(
    surface: Surface, maxima: Maxima, rows: Array, z: Array, loglik: Array, basis: Array
) -> Maxima:
    """`maxima`, and those reached from some starts that come close to the highest."""
    f = surface.objective(rows)
    z, loglik, basis, _ = newton(f, z, loglik, basis)
    close = np.flatnonzero(loglik > _best_loglik(maxima, rows) - _RIVAL_GAP)
    found = ascend(f.take(close), z[close], basis[close], surface.continuous)
    return _without_singularities(merged(maxima, found))


def _scan_closely(
    surface: Surface, maxima: Maxima, origins: Maxima, rng: "np.random.Generator"
) -> Maxima:
    """`maxima`, and any rivals along lines through `origins`, however rugged those are."""
    varied = surface.continuous
    if not len((origins := origins.take(np.isfinite(origins.loglik))).z):
        return maxima
    section = Section(surface.objective(origins.rows), origins.z, varied)
    draws = surface.starting_points(rng, origins.rows, _SCANNED_DRAWS)[..., varied].swapaxes(1, 2)
    lines = origins.z[:, varied, None], origins.basis[:, varied], draws
    found, incomplete = scan(section, *lines, surface.cost, rng)
    if incomplete.any():
        raise InputError(
            f"The likelihood{place(surface.problem.sets, origins.rows[incomplete][0])} has too "
            f"many local maxima to be sure of the highest. Narrow the ranges of "
            f"{', '.join(surface.parameters)}, as with po.Uniform(low, high)."
        )
    row, column = np.nonzero(found.log_density[:, :_MORE_STARTS] > -np.inf)
    z = origins.z[row]
    z[:, varied] = found.x[row, :, column]
    basis = origins.basis[row] * found.width[row, column, None, None]
    z, loglik = z.clip(-surface.limits, surface.limits), found.log_density[row, column]
    return _with_rivals(surface, maxima, origins.rows[row], z, loglik, basis)


def _perturbed(surface: Surface, maxima: Maxima, rng: "np.random.Generator") -> Array:
    """Candidates around some maxima, as widely spread as one observation would leave them.

    Some coordinates borrow from another of their kind, which revives an idle part of a mixture.
    """
    shape, limits = (len(maxima.z), _CANDIDATES, surface.dim), surface.limits
    reach = np.linalg.norm(maxima.basis, axis=2) * np.sqrt(max(surface.problem.total_weight, 1))
    z = np.where((limits == LOG_LIMIT) & (np.abs(maxima.z) > _CAPS[0]), 0, maxima.z)
    reach = np.where(limits == LOG_LIMIT, np.minimum(reach, 1), reach)
    donors = rng.integers(surface.dim, size=shape)
    donors = np.where(limits[donors] == limits, donors, np.arange(surface.dim))
    centre, reach = (np.take_along_axis(x[:, None], donors, 2) for x in (z, reach))
    return np.clip(centre + reach * rng.standard_normal(shape), -limits / 2, limits / 2)


def _without_singularities(maxima: Maxima) -> Maxima:
    """A mixture's component can shrink onto one observation. Prefer a smooth maximum to that."""
    smooth = (maxima.kinds == MaximumKind.SMOOTH).all(axis=1)
    ordinary = smooth & maxima.converged & np.isfinite(maxima.loglik)
    singular = (maxima.kinds == MaximumKind.UNBOUNDED).any(axis=1)
    return maxima.take(~(singular & np.isin(maxima.rows, maxima.rows[ordinary])))


def _best_loglik(maxima: Maxima, sets: Array) -> Array:
    return maxima.loglik[maxima.rows.searchsorted(sets)]


def _keys(maxima: Maxima) -> Array:
    """Equal for maxima of one data set and one log likelihood."""
    return maxima.rows + 1j * np.round(maxima.loglik.clip(-_MAX_KEY, _MAX_KEY), _SAME_DECIMALS)


def _require_fall(surface: Surface, maxima: Maxima, grid: DiscreteGrid) -> None:
    ends = maxima.take(grid.at_infinity(maxima) & (maxima.loglik > -np.inf))
    level = ends.loglik > _best_loglik(maxima, ends.rows) - _FALL * rounding_unit(ends.loglik)
    if level.any():
        where = place(surface.problem.sets, ends.rows[level][0])
        raise InputError(
            f"The likelihood{where} has no maximum: it never falls, however far {grid.coarse} "
            "goes. Give it a fixed range, or use model.fit."
        )


def _cap_plateaus(surface: Surface, best: Maxima) -> bool:
    """Stop evaluating far along a plateau that leads to a boundary. Returns whether any did.

    The model's own arithmetic fails there: k / (k + mean) is all rounding error as k nears 1e16.
    """
    f, capped = surface.objective(best.rows), False
    for k in surface.continuous[surface.limits[surface.continuous] == LOG_LIMIT].tolist():
        size, side = np.abs(best.z[:, k]), np.sign(best.z[:, k])
        if (far := (size > _CAPS) & (size < LOG_LIMIT)).any():
            inner = f.along(best.z, k, side * (_CAPS - 1))
            # A rough maximum may be made by rounding, and so be higher than the plateau before it.
            rise = np.abs(f.along(best.z, k, side * (_CAPS + _PLATEAU_LENGTH)) - inner)
            rough = ~best.converged | (best.kinds[:, k] != MaximumKind.SMOOTH)
            level = (inner > best.loglik - _PLATEAU_TOLERANCE) | (
                rough & (rise < _PLATEAU_TOLERANCE)
            )
            level &= far
            rows = np.flatnonzero(level.any(axis=0))
            caps = side * _CAPS[level.argmax(axis=0), 0]
            surface.caps[1 * (side[rows] > 0), best.rows[rows], k] = caps[rows]
            capped |= bool(rows.size)
    return capped


def _other_maxima(surface: Surface, best: Maxima) -> Maxima:
    """Scan each axis through some maxima, and ascend from any others that show there."""
    f, varied = surface.objective(best.rows), surface.continuous
    starts, rows = [best.z[:0]], [np.empty(0, int)]
    for k in varied.tolist():
        centre, far = best.z[:, k], range_grid(surface.limits[k])
        offsets = np.concatenate([-_SCAN, [[0]], _SCAN]) * np.abs(best.basis[:, k]).max(axis=1)
        positions = np.concatenate([centre + offsets, np.tile(far[:, None], len(centre))])
        positions = np.sort(np.clip(positions, far[0], far[-1]), axis=0)
        logliks = f.along(best.z, k, positions)
        padded = np.pad(logliks, ((1, 1), (0, 0)), mode="edge")
        margin = _RISE * (1 + np.abs(logliks))
        local = (logliks >= padded[2:]) & (logliks > padded[:-2] + margin)
        local |= (logliks >= padded[:-2]) & (logliks > padded[2:] + margin)
        # One counts if a dip parts it from the known maximum, or if it is higher.
        left = np.minimum.accumulate(np.where(positions <= centre, logliks, np.inf)[::-1])[::-1]
        right = np.minimum.accumulate(np.where(positions >= centre, logliks, np.inf))
        local &= (np.minimum(left, right) < logliks - margin) | (logliks > best.loglik + margin)
        if surface.is_numerical:
            local &= logliks > best.loglik - _ROUGH_DEPTH
        for _ in range(_STARTS_PER_AXIS):
            found = np.flatnonzero(local.any(axis=0))
            top = np.where(local[:, found], logliks[:, found], -np.inf).argmax(axis=0)
            local[top, found] = False
            starts.append(best.z[found])
            starts[-1][:, k] = positions[top, found]
            rows.append(found)
    chosen = np.concatenate(rows)
    z = np.concatenate(starts)
    return _ascend_all(surface, best.rows[chosen], z, best.basis[chosen], best.loglik[chosen])


def _ascend_all(
    surface: Surface, rows: Array, z: Array, basis: Array, known: Array | float
) -> Maxima:
    """From every start. On a costly surface, only rivals of the best go past Newton's method."""
    f = surface.objective(rows)
    if surface.is_numerical and len(rows):
        z, loglik, basis, _ = newton(f, z, f(z[:, None])[:, 0], basis)
        best = np.full(surface.problem.n_sets, -np.inf)
        np.maximum.at(best, rows, np.maximum(loglik, known))
        close = np.flatnonzero(loglik >= best[rows] - _RIVAL_GAP)
        f, z, basis = f.take(close), z[close], basis[close]
    return ascend(f, z, basis, surface.continuous)


def _require_maximum(surface: Surface, best: Maxima) -> None:
    # An exception is a wall to the search. Beside the estimate, it is the user's to see.
    beside = best.take((best.kinds == MaximumKind.CORNER).any(axis=1) | (best.loglik == -np.inf))
    steps = _BESIDE * np.concatenate([beside.basis, -beside.basis], axis=2).swapaxes(1, 2)
    with given_values():
        surface(beside.z[:, None] + steps, beside.rows)

    flat = best.kinds == MaximumKind.FLAT
    for k in np.flatnonzero(flat.any(axis=0)):
        # Once one share of a simplex is 1, the coordinates that split the rest mean nothing.
        moved, name = best.z + np.eye(surface.dim)[k], surface.parameter_of(int(k))
        here, there = (surface.reported(name, z, best.rows) for z in (best.z, moved))
        flat[:, k] &= (here != there).any(axis=0)
    unbounded = best.kinds == MaximumKind.UNBOUNDED
    far_corner = (best.kinds == MaximumKind.CORNER) & (np.abs(best.z) > _FAR_OUT)
    if far_corner.any():
        unbounded |= far_corner & surface.overflows(best.z, best.rows)[:, None]
    every = np.ones(surface.dim, bool)
    faults = {
        "No values of {} were found that make the data{} possible. Check the priors' ranges.": (
            (best.loglik == -np.inf)[:, None] & every
        ),
        "The likelihood has no maximum: it grows without bound in {}{}, as when a spread is "
        "fitted to identical values. Bound the parameter, or use model.fit.": unbounded,
        "At its maximum the likelihood does not depend on {}{}, so there is no estimate. "
        "Data may be lacking, or classes separated. Use po.Fixed for it, or model.fit.": flat,
        "The likelihood has no single, clear maximum in {}{}. The data may not tell them apart, "
        "it may rise for ever (as with separated classes or an exact fit), or its peak may be "
        "a slanted corner. Fix or restate a parameter, or use model.fit.": (
            ~best.converged[:, None] & every
        ),
    }
    for message, found in faults.items():
        if found.any():
            row = int(found.any(axis=1).argmax())
            names = dict.fromkeys(surface.parameter_of(int(k)) for k in np.flatnonzero(found[row]))
            raise InputError(message.format(", ".join(names), place(surface.problem.sets, row)))
