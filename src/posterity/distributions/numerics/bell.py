"""Shortest intervals of bell-shaped relatives of the beta and gamma, by Newton's method.

Both ends move at once, on the logit or log scale, until the density is level between them and the
tails add up. A step costs two tail areas and no quantiles.
"""

from collections.abc import Callable

import numpy as np

from posterity.core.lazy import special
from posterity.core.linked import Array, from_log, from_logit
from posterity.distributions.numerics.gamma import log_poisson
from posterity.distributions.numerics.incomplete import beta_tail, gamma_tail, log_logit_beta


def beta_ends(a: Array, b: Array, powers: tuple[Array, Array], prob: float) -> Array:
    """The logits of two points x, with `prob` of Beta(a, b) between them and equal x^c (1 - x)^d.

    `powers` is (c, d). The result has a first axis of two, and NaN where the search failed.
    """
    flip = powers[0] > powers[1]  # the heights are precise for a peak below one half
    a, b, c, d = (np.where(flip, *pair) for pair in ((b, a), (a, b), powers[::-1], powers))
    ends = np.log(c / d) + _solve(_measure_beta, [a, b, c, d], np.sqrt(1 / a + 1 / b), prob)
    return np.where(flip, -ends[::-1], ends)


def gamma_ends(a: Array, power: Array, prob: float) -> Array:
    """The logs of two points x, with `prob` of Gamma(a) between them and equal x^power exp(-x)."""
    return np.log(power) + _solve(_measure_gamma, [a, power], 1 / np.sqrt(a), prob)


def _measure_beta(offsets: Array, a: Array, b: Array, c: Array, d: Array) -> tuple[Array, ...]:
    z = np.log(c / d) + offsets
    x, y = from_logit(z), from_logit(-z)
    lower, upper = beta_tail(a, b, x[0], y[0]), beta_tail(b, a, y[1], x[1])
    height = c * offsets - (c + d) * np.log1p(c / (c + d) * np.expm1(offsets))
    slope = c * np.asarray(y) - d * np.asarray(x)
    return height, slope, lower + upper, np.exp(log_logit_beta(a, b, x, y))


def _measure_gamma(offsets: Array, a: Array, c: Array) -> tuple[Array, ...]:
    x, growth = from_log(np.log(c) + offsets), np.expm1(offsets)
    tails = gamma_tail(a, x[0], False) + gamma_tail(a, x[1], True)
    return c * (offsets - growth), -c * growth, tails, a * np.exp(log_poisson(a, x))


def _solve(
    measure: Callable[..., tuple[Array, ...]], parameters: list[Array], sd: Array, prob: float
) -> Array:
    """`measure` gives the log heights and their slopes, the mass outside, and the densities."""
    shape = np.broadcast_shapes(*(x.shape for x in parameters))
    sd, *parameters = (np.broadcast_to(x, shape).ravel() for x in (sd, *parameters))
    found = np.full((2, len(sd)), np.nan)
    active = np.flatnonzero(np.min(parameters, axis=0) > 0)
    ends = np.array([[1], [-1]]) * special.ndtri((1 - prob) / 2) * sd[active]
    for _ in range(30):
        if not len(active):
            break
        height, slope, tails, density = measure(ends, *(x[active] for x in parameters))
        uneven, excess = height[0] - height[1], np.log(tails / (1 - prob)) * tails
        steps = uneven * density[::-1] - excess * slope[::-1]
        steps /= slope[1] * density[0] - slope[0] * density[1]
        # Each end keeps to its own side of the peak.
        change = np.clip(steps / ends, -0.75, 10)
        ends = ends * (1 + change)
        moving = (np.abs(change) > 1e-7).any(axis=0)
        found[:, active[~moving]] = ends[:, ~moving]
        active, ends = active[moving], ends[:, moving]
    return found.reshape(2, *shape)
