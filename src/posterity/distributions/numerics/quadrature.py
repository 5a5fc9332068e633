"""Adaptive integrals and sums of whole arrays of functions, in logs so that nothing underflows.

Panels lie along the first axis. Every function has the same number of them, but its own edges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from posterity.core.limits import blocks, require_memory
from posterity.core.linked import Array
from posterity.distributions.numerics.elementary import log_sum_exp
from posterity.distributions.numerics.roots import along_first

NODES = 16


@dataclass(frozen=True)
class Integrand:
    """The log of a function of t. If `whole`, a panel is the whole numbers with low <= t < high."""

    log: Callable[[Array], Array]
    whole: bool

    def over(self, lows: Array, highs: Array) -> Array:
        """The log integral over each panel, by one rule of 16 nodes."""
        lows, highs = np.broadcast_arrays(lows, highs)
        parts = blocks(len(lows), NODES * lows[0].size)
        return np.concatenate([self._rule(lows[part], highs[part]) for part in parts])

    def refine(self, edges: Array) -> tuple[Array, Array, Array]:
        """Panels between sorted `edges`, halved until accurate: lows, highs and log integrals."""
        lows, highs = _without_empty(edges[:-1], edges[1:])
        require_memory(12 * lows.size, "Integrating so many distributions", "Do it in parts")
        logs = errors = self.over(lows, highs)
        floor = log_sum_exp(logs) + np.log(1e-24)
        for turn in range(50):
            # The tolerances ease, so that jumps and rounding noise are not chased for ever.
            rough = (errors > logs + np.log(1e-9) + 0.3 * turn) & (errors > floor + 0.6 * turn)
            rough &= highs - lows > (NODES if self.whole else 0)
            if not (count := min(rough.sum(axis=0).max(initial=0), 256 if turn == 0 else 24)):
                break
            order = np.argsort(np.where(rough, -errors, np.inf), axis=0)
            panels = [np.take_along_axis(x, order, 0) for x in (lows, highs, logs, errors)]
            halves = self._halve(*(x[:count] for x in panels[:3]))
            lows, highs, logs, errors = (
                np.concatenate([new, old[count:]]) for new, old in zip(halves, panels, strict=True)
            )
            floor = log_sum_exp(logs) + np.log(1e-24)
        return lows, highs, logs

    def total(self, edges: Array) -> Array:
        """The log integral from the first of the sorted `edges` to the last."""
        return log_sum_exp(self.refine(edges)[2])

    def _halve(self, lows: Array, highs: Array, logs: Array) -> tuple[Array, ...]:
        middles = np.floor(lows / 2 + highs / 2) if self.whole else lows / 2 + highs / 2
        lows, highs = np.concatenate([lows, middles]), np.concatenate([middles, highs])
        halves = self.over(lows, highs)
        both = np.logaddexp(*np.split(halves, 2))
        error = np.maximum(both, logs) + np.log(-np.expm1(-np.abs(both - logs)))
        return lows, highs, halves, np.concatenate([error, error])

    def _rule(self, lows: Array, highs: Array) -> Array:
        widths = highs - lows
        if self.whole:
            lengths, which = np.unique(np.nan_to_num(widths), return_inverse=True)
            offsets, weights = (x[:, which] for x in _whole_rule(lengths))
        else:
            offsets, weights = (along_first(x, widths.ndim) * widths for x in _gauss_legendre())
        # An empty panel is evaluated at its edge, which may lie just outside the support.
        logs = np.where(weights == 0, -np.inf, self.log(lows + offsets))
        top = logs.max(axis=0)
        top = np.where(np.isfinite(top), top, 0)
        return np.log(np.maximum((np.exp(logs - top) * weights).sum(axis=0), 0)) + top


@cache
def _gauss_legendre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    return (nodes + 1) / 2, weights / 2


def _whole_rule(lengths: Array) -> tuple[Array, Array]:
    """Whole nodes, and weights that sum any polynomial of degree 15 over 0, ..., length - 1."""
    steps = np.arange(NODES, dtype=float)[:, None]
    n = np.maximum(lengths, NODES + 1)
    left = np.maximum(np.floor(_gauss_legendre()[0][: NODES // 2, None] * n), steps[: NODES // 2])
    # Every Gram polynomial but the first sums to 0, and the odd ones do so by symmetry.
    t = (2 * left + 1) / n - 1
    gram = [np.ones_like(t), 2 * t]
    for m in range(1, NODES - 2):
        gram.append(2 * t * gram[-1] - 4 * m * m * (1 - (m / n) ** 2) / (4 * m * m - 1) * gram[-2])
    halves = (
        np.linalg.solve(np.moveaxis(np.array(gram[::2]), -1, 0), np.eye(NODES // 2)[0]).T * n / 2
    )
    short = lengths <= NODES
    return (
        np.where(short, np.minimum(steps, lengths - 1), np.concatenate([left, n - 1 - left])),
        np.where(short, steps < lengths, np.concatenate([halves, halves])),
    )


def _without_empty(lows: Array, highs: Array) -> tuple[Array, Array]:
    empty = ~(highs > lows)
    kept = np.argsort(empty, axis=0, kind="stable")[: (~empty).sum(axis=0).max(initial=1)]
    return np.take_along_axis(lows, kept, 0), np.take_along_axis(highs, kept, 0)
