"""From a starting point to a Laplace approximation, by Newton's method without derivatives.

The step is that of `numerics.newton`, whose differences span one standard deviation. So kinks or
steps smaller than the posterior go unnoticed. The line search and the stopping rule are here.

The highest point is not always where the mass is: a funnel's lies far down its neck. The result is
therefore the point of the path whose approximation held the most mass.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from posterity.core.types import Array
from posterity.numerics.newton import MAX_BASIS, central_differences, newton_step, stencil
from posterity.samplers.metropolis.points import apply_matrices, invert, squared_length

# Multiples of the Newton step, all tried in one call: far from a mode it can be wrong either way.
_LINE_SEARCH = np.array([1 / 4096, 1 / 256, 1 / 32, 1 / 8, 0.3, 0.6, 1, 1.6, 4, 16, 128])
_MIN_GAIN = 0.05  # in log density or log mass; less makes no difference to a proposal
_PATIENCE = 4  # steps without such a gain, before giving up
# A basis far wider than a spike only halves at each step, so such steps count for less.
_NARROWING, _NARROWING_STALL = 4, 1 / 4
_LOG_CURVATURE_TOLERANCE = 0.5  # the basis is then right to within 30%, which pilots will refine
_SAME_MODE_GAP = 1  # in log density: a maximum farther above the point of most mass is elsewhere
_RELATIVE_ROUNDING = 1e-13  # of a log density that is a sum of many terms
_FALL_OUTSIDE = -8  # stands in where both sides are outside the support, and quarters that axis
# A point is a mode's own within this squared distance, unless it is this far above its normal.
_OWN_DISTANCE, _EXCESS = 9, 1
MINOR = 10.0  # in log mass below the largest mode: no reason to go on searching
FAR_WIDER = 10.0  # the ratio of standard deviations at which one normal does not cover another
_LOWEST = -1e308  # finite, since -inf marks an empty place


class RowDensity(Protocol):
    """A log density for each row, such as a TransformedDensity."""

    def take(self, rows: Array | slice) -> Self: ...

    def __call__(self, x: Array) -> Array: ...


@dataclass(frozen=True)
class Modes:
    """Laplace approximations. Every array starts with the same axes."""

    centre: Array  # (..., dim, 1)
    factor: Array  # (..., dim, dim)
    log_density: Array  # the log density at the centre
    log_mass: Array  # roughly the log of the mass nearby; -inf marks an empty place
    is_maximum: Array  # whether the centre is a local maximum

    def take(self, key: Any) -> "Modes":
        return Modes(*(field[key] for field in vars(self).values()))

    def explain(self, x: Array, log_density: Array | float) -> Array:
        """Whether points `(..., dim, n)` are near each mode, and no higher than its normal."""
        distance = squared_length(apply_matrices(invert(self.factor), x - self.centre))
        own = (distance < _OWN_DISTANCE) & (self.log_mass[..., None] > -np.inf)
        return np.asarray(
            own & (log_density < self.log_density[..., None] - distance / 2 + _EXCESS)
        )

    def supersede(self, others: "Modes") -> Array:
        """Whether each of `others` has less mass and, unless it is minor, is nowhere far wider."""
        fall = self.log_mass - others.log_mass
        widening = np.abs(invert(self.factor) @ others.factor).max(axis=(-2, -1))
        return np.asarray((fall > MINOR) | (fall > 0) & (widening < FAR_WIDER))


def maximise(
    target: RowDensity,
    x: Array,
    log_density: Array,
    basis: Array,
    steps: int,
    known: Modes | None = None,
) -> Modes:
    """Maximise from one point `(rows, dim, 1)` in each row of `target`.

    A path that comes to its row's `known` maximum, having passed no other mass, ends there.
    """
    n, dim = x.shape[:2]
    best = Modes(x.copy(), basis.copy(), log_density.copy(), np.full(n, _LOWEST), np.zeros(n, bool))
    rows, stalled = np.arange(n), np.zeros(n)
    for left in range(steps, 0, -1):
        active = target.take(rows)
        around = x + basis @ stencil(dim)
        around_density = active(around)
        gradient, curvature = _differences(around_density - log_density[:, None], log_density, dim)

        drop = np.abs(np.diagonal(curvature, axis1=1, axis2=2)).sum(axis=1) / 2
        log_mass = log_density + np.linalg.slogdet(basis)[1] - drop
        worthwhile = _MIN_GAIN
        if known is not None:  # at a slower rate, the steps would run out below the known mode
            worthwhile = np.fmax(_MIN_GAIN, (known.log_density[rows] - log_density) / left)
        advanced = log_mass > best.log_mass[rows] + worthwhile
        better = log_mass > best.log_mass[rows]
        for record, value in zip(
            vars(best).values(), (x, basis, log_density, log_mass), strict=False
        ):
            record[rows[better]] = value[better]

        step = newton_step(basis, gradient, curvature)
        basis, line = step.basis, x + step.direction * _LINE_SEARCH

        tried = np.concatenate([x, line, around], axis=2)
        densities = np.concatenate([log_density[:, None], active(line), around_density], axis=1)
        each, top = np.arange(len(rows)), densities.argmax(axis=1)
        gain = densities[each, top] - log_density
        x, log_density = tried[each, :, top, None], densities[each, top]

        settled = (gain < _MIN_GAIN) & (
            np.abs(np.log(step.curvatures)).max(axis=1) < _LOG_CURVATURE_TOLERANCE
        )
        narrowing = step.curvatures.max(axis=1) > _NARROWING
        idle = (gain < worthwhile) & ~advanced
        stalled = np.where(idle, stalled + np.where(narrowing, _NARROWING_STALL, 1), 0)
        at_maximum = settled & (log_density < best.log_density[rows] + _SAME_MODE_GAP)
        best.is_maximum[rows], found = at_maximum, rows[at_maximum]
        best.factor[found], best.centre[found] = basis[at_maximum], x[at_maximum]
        going = ~settled & (stalled < _PATIENCE) & (np.abs(basis).max(axis=(1, 2)) < MAX_BASIS)
        if known is not None:
            near = known.take(rows)
            arrived = near.explain(x, log_density[:, None])[:, 0] & near.is_maximum & going
            arrived &= near.supersede(best.take(rows))
            for record, value in zip(vars(best).values(), vars(near).values(), strict=True):
                record[rows[arrived]] = value[arrived]
            going &= ~arrived
        if not going.all():
            rows, x, basis, stalled = (a[going] for a in (rows, x, basis, stalled))
            log_density = log_density[going]
            if not rows.size:
                break
    return best


def _differences(rise: Array, log_density: Array, dim: int) -> tuple[Array, Array]:
    """The gradient and minus the Hessian in the basis, from the rise to each stencil point."""
    # Far from the mass the log density is so large that a difference of 1 is lost in rounding.
    rise = rise / np.maximum(1, _RELATIVE_ROUNDING * np.abs(log_density))[:, None]
    half = rise.shape[1] // 2
    up, down = rise[:, :half], rise[:, half:]
    inside = np.isfinite(up + down)
    if not inside.all():
        # Beside a hard edge, mirror the side that is inside; with neither inside, shrink.
        mirrored = np.nan_to_num(-np.abs(np.maximum(up, down)), neginf=_FALL_OUTSIDE)
        up, down = np.where(np.isfinite(up), up, mirrored), np.where(down > -np.inf, down, mirrored)
    return central_differences(up, down, dim, usable=inside)
