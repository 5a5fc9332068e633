"""Adaptive integrals over the real line, of whole arrays of functions at once and in logs."""

from collections.abc import Callable
from functools import cache

import numpy as np

from posterity.core.linked import Array

TOLERANCE = 1e-8  # bounds the coarser of two rules; the finer one is usually far closer

_BASE_KNOTS = np.array([-100, -3.2, -1.8, -0.9, 0, 0.9, 1.8, 3.2, 100])
_MAX_ROUNDS = 60
_MAX_SPLITS = 32


def log_integral(
    log_f: Callable[[Array], Array],
    centre: Array,
    width: Array,
    knots: Array,
    floor: float = -np.inf,
) -> tuple[Array, Array]:
    """log ∫ exp(`log_f`), and a bound on its error. Call it with NumPy's warnings off.

    Points lie along the last axis, and the other axes hold separate functions. The line is mapped
    by sinh, so that tails of any weight are reached, and the worst panels are then halved.

    Args:
        log_f: The log of the integrand. NaN counts as -inf.
        centre: Roughly where the mass is.
        width: Roughly how far it spreads.
        knots: Points at any narrow peaks or jumps.
        floor: The log of an absolute error that does not matter.
    """
    own = np.nan_to_num(np.arcsinh((knots - centre) / width)).clip(*_BASE_KNOTS[[0, -1]])
    base = np.broadcast_to(_BASE_KNOTS, (*own.shape[:-1], len(_BASE_KNOTS)))
    edges = np.sort(np.concatenate([base, own], axis=-1), axis=-1)

    def measure(left: Array, right: Array) -> Array:
        """Panels as their two ends, their log integrals and their log errors."""
        nodes, fine, coarse = _rules()
        half = (right - left) / 2
        t = ((left + half)[..., None] + half[..., None] * nodes).reshape(*half.shape[:-1], -1)
        logs = log_f(centre + width * np.sinh(t)) + np.log(width * np.cosh(t))
        logs = np.where(logs < np.inf, logs, -np.inf).reshape(*half.shape, len(nodes))
        top = np.maximum(logs.max(axis=-1), -1e300)
        scaled = np.exp(logs - top[..., None])
        value, error = half * (scaled @ fine), half * np.abs(scaled @ (fine - coarse))
        return np.stack([left, right, top + np.log(value), top + np.log(error)])

    panels = measure(edges[..., :-1], edges[..., 1:])
    total: Array = np.array(-np.inf)
    for _ in range(_MAX_ROUNDS):
        before, total = total, np.logaddexp.reduce(panels[2], axis=-1, keepdims=True)
        # While the total still leaps, the peak has not been found, and it may be above the floor.
        excess = panels[3] > np.maximum(
            total + np.log(TOLERANCE), np.where(total > before + 5, -np.inf, floor)
        )
        if not (count := min(excess.sum(axis=-1).max(initial=0), _MAX_SPLITS)):
            break
        panels = np.take_along_axis(panels, np.argsort(-panels[3], axis=-1)[None], axis=-1)
        left, right = panels[:2, ..., :count]
        middle = (left + right) / 2
        halves = measure(np.concatenate([left, middle], -1), np.concatenate([middle, right], -1))
        panels = np.concatenate([halves, panels[..., count:]], axis=-1)
    total, error = np.logaddexp.reduce(panels[2:], axis=-1, keepdims=True)
    return total, np.where(total > -np.inf, np.exp(error - total), 0.0)


@cache
def _rules() -> tuple[Array, Array, Array]:
    """Clenshaw-Curtis nodes, with the weights of all 17 and of every other one.

    With nodes at its ends, a panel notices a peak that its neighbour only touches. They are moved a
    hair inside, so that a jump exactly at a knot belongs to neither side.
    """
    nodes = np.cos(np.linspace(np.pi, 0, 17))

    def weights(x: Array) -> Array:
        return np.linalg.solve(
            np.polynomial.legendre.legvander(x, len(x) - 1).T, 2 * np.eye(len(x))[0]
        )

    coarse = np.zeros(len(nodes))
    coarse[::2] = weights(nodes[::2])
    return nodes.clip(-1 + 1e-10, 1 - 1e-10), weights(nodes), coarse
