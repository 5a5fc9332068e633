"""The log likelihood of a few parameters, interpolated between a few hundred integrations.

An inner box holds the posterior, and is accurate. An outer one serves the search for modes and the
proposals' tails, where the fall need only be right to a few per cent, so it interpolates a
logarithm of the fall. A point at which neither is accurate enough is integrated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posterity.core.types import Array
from posterity.samplers.collapsed.numerical.interpolation import interpolate
from posterity.samplers.collapsed.numerical.likelihood import NEGLIGIBLE_DEPTH, Values, at_points
from posterity.samplers.collapsed.numerical.tuned import DEEP, INTEGRATION_SHARE, TunedLikelihood

MAX_DIMENSION = 3  # the points needed grow with the power of this
_MIN_COST = 80  # array elements: a cheaper likelihood costs about what a polynomial does
# Of the tolerance. The outer box has less, as its error is an average over very unlike places.
_INTERPOLATION_SHARE, _OUTER_SHARE = 0.5, 0.25

# In standard deviations: the ends that the inner box may have, and the distance from which nodes
# spread out. They do so along an axis that is this many times as long as a normal's would be.
_REACHES, _UNIT, _LONG_AXIS = np.array([1.5, 3, 4.5, 6, 7.5, 10, 12, 15, 20, 30]), 4.0, 1.6


class _BoxPlan(NamedTuple):
    inner_fall: float  # along each axis, at the ends of the inner box
    inner_degree: int
    outer_degree: int
    outer_tolerance: float


# Thousands of groups make each point costly, but the posterior nearly normal. A wide inner box of
# low degree then leaves the outer one only points that are far down, where it may be rough.
_USUAL_PLAN, _COSTLY_PLAN = _BoxPlan(NEGLIGIBLE_DEPTH + 2, 7, 10, 0.05), _BoxPlan(65, 6, 6, 0.3)
_COSTLY = 20_000  # array elements

_OUTER_OFFSET = 8.0  # added to the fall, before its logarithm is taken
_MAX_OUTER_POINTS = 1400
_MIN_OUTER_REACH = 8  # times that of the inner box
_MAX_OUTER_MOVE = 30.0  # in any coordinate: a vague prior's range is too wide to interpolate
# If the outer box leaves out no more of the prior than this, such a fall at its edge is continued.
_MOST_UNCOVERED, _CONTINUED_FALL = 0.05, 25.0


def repays_interpolation(tuned: TunedLikelihood) -> bool:
    target = tuned.target
    continuous = not any(parameter.integer for parameter in target.parameters.values())
    return continuous and target.dim <= MAX_DIMENSION and tuned.likelihood.cost >= _MIN_COST


class _Box:
    """`function` interpolated against asinh(t / `unit`).

    Args:
        reach: How far the box extends below zero and above it, `(2, sets, dim, 1)`.
        settings: The tolerance, the most points and the first degree.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        reach: Array,
        unit: Array,
        settings: tuple[float, int, int],
    ) -> None:
        below, above = np.arcsinh(reach / unit)
        self._unit, self._middle, self._half = unit, (above - below) / 2, (above + below) / 2
        self._interpolant = interpolate(
            lambda u: function(unit * np.sinh(self._middle + self._half * u)),
            unit.shape[1],
            *settings,
        )

    def __call__(self, t: Array, sets: Array) -> tuple[Array, Array, Array]:
        """At the points of the box nearest to `t`: the values, their error, and the distances."""
        u = (np.arcsinh(t / self._unit[sets]) - self._middle[sets]) / self._half[sets]
        distance = np.maximum(np.abs(u) - 1, 0).sum(axis=1)
        return self._interpolant(u.clip(-1, 1), sets), self._interpolant.error[sets, None], distance


class Surrogate:
    """Stands in for `tuned.quick`. The inner box has at most `max_points`.

    Attributes:
        missed: The share of the prior at which it has to integrate.
    """

    def __init__(self, tuned: TunedLikelihood, max_points: int) -> None:
        self._tuned, sets, dim = tuned, tuned.sets, tuned.target.dim

        def log_likelihood(t: Array) -> Array:
            values, log_prior = tuned.constrain(tuned.centre + tuned.basis @ t, sets)
            value = tuned.likelihood.evaluate(values, sets, INTEGRATION_SHARE * tuned.tolerance)[0]
            depth = np.fmin(tuned.top - log_prior - value, DEEP)
            return np.stack([value, tuned.allowed(depth)])

        def fall(t: Array) -> Array:
            return tuned.top - tuned.rough_log_density(tuned.centre + tuned.basis @ t, sets)

        def log_fall(t: Array) -> Array:
            value = np.log(_OUTER_OFFSET + fall(t))
            return np.stack([value, np.ones(value.shape)])

        plan = _COSTLY_PLAN if tuned.likelihood.cost > _COSTLY else _USUAL_PLAN
        rays = np.kron(np.c_[-np.eye(dim), np.eye(dim)], _REACHES)
        falls = np.sqrt(fall(rays).reshape(-1, 2, dim, len(_REACHES)).clip(0, DEEP**2))
        # Each step along a ray counts in full while it is above the level, and in part at it.
        before = np.concatenate([0 * falls[..., :1], falls[..., :-1]], axis=-1)
        shares = ((np.sqrt(plan.inner_fall) - before) / np.fmax(falls - before, 0)).clip(0, 1)
        shares *= np.maximum.accumulate(before, axis=-1) < np.sqrt(plan.inner_fall)
        near = (np.nan_to_num(shares) @ np.diff(_REACHES, prepend=0)).swapaxes(0, 1)[..., None]

        t = tuned.standardised(tuned.from_prior, sets)
        limit = _MAX_OUTER_MOVE / np.abs(tuned.basis).max(axis=1)[..., None]
        far = np.stack([-t, t]).max(axis=-1, keepdims=True)
        self._outer = _Box(
            log_fall,
            far.clip(_MIN_OUTER_REACH * near, limit).clip(near),
            np.full(near.shape[1:], _UNIT),
            (plan.outer_tolerance, _MAX_OUTER_POINTS, plan.outer_degree),
        )

        near = np.maximum(near, self._extent(plan.inner_fall))
        is_long = near.max(axis=0) > _LONG_AXIS * np.sqrt(2 * plan.inner_fall)
        unit = np.where(is_long, _UNIT, _REACHES[-1] ** 2)
        tolerance = _INTERPOLATION_SHARE * tuned.tolerance
        self._inner = _Box(log_likelihood, near, unit, (tolerance, max_points, plan.inner_degree))

        uncovered = np.mean(self._outer(t, sets)[2] > 0)
        self._covers_prior = tuned.target.problem.proper and uncovered < _MOST_UNCOVERED
        self._at_top = tuned.top - tuned.constrain(tuned.centre, sets)[1]
        level = tuned.top - tuned.constrain(tuned.from_prior, sets)[1]
        self.missed = 1 - self._interpolated(t, level, sets)[1].mean()

    def __call__(self, values: Values, sets: Array) -> Array:
        value, accurate = self._interpolated(*self._tuned.place(values, sets), sets)
        if not accurate.all():
            value[~accurate] = at_points(self._tuned.quick, values, sets, ~accurate)
        return value

    def _extent(self, fall: float) -> Array:
        """How far the outer box stays above a `fall`. A funnel's mouth is wider than its axis."""
        sets, dim = self._tuned.sets, self._tuned.target.dim
        grid = np.stack(np.meshgrid(*[np.r_[-_REACHES, _REACHES]] * dim)).reshape(dim, -1)
        points = np.broadcast_to(grid, (len(sets), *grid.shape))
        log_fall, error, distance = self._outer(points, sets)
        above = (log_fall + error < np.log(_OUTER_OFFSET + fall)) & (distance == 0)
        return (np.stack([-grid, grid])[:, None] * above[:, None]).max(axis=-1, keepdims=True)

    def _interpolated(self, t: Array, level: Array, sets: Array) -> tuple[Array, Array]:
        """The log likelihood from the inner box or else the outer, and where either will do."""
        allowed = self._tuned.allowed
        value, error, distance = self._inner(t, sets)
        accurate = (distance == 0) & (error <= allowed(level - value - error, _INTERPOLATION_SHARE))
        if (rest := np.flatnonzero(~accurate.all(axis=0))).size:
            log_fall, error, distance = self._outer(t[..., rest], sets)
            fall, error = np.exp(log_fall) - _OUTER_OFFSET, np.exp(log_fall) * np.expm1(error)
            better = (error <= _OUTER_SHARE * allowed(fall - error)) | (fall - error > DEEP)
            better &= ~accurate[:, rest]
            better &= (distance == 0) | self._covers_prior & (fall > _CONTINUED_FALL)
            # Outside, the prior may fall faster still, and the likelihood must not rise to match.
            outer = level[:, rest] - fall * (1 + distance)
            outer = np.where(distance > 0, np.minimum(outer, self._at_top[sets]), outer)
            value[:, rest] = np.where(better, outer, value[:, rest])
            accurate[:, rest] |= better
        return value, accurate & np.isfinite(value)
