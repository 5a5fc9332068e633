"""Moments of draws, which lie along the last axis, and the error of their mean."""

import numpy as np

from posterity.core.ess import ess
from posterity.core.linked import Array

# A tail whose Pareto shape passes 1/2 has no variance, and its mean no standard error.
_HEAVIEST_SHAPE = 0.5


def mean(x: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return x.mean(axis=-1, keepdims=True)


def std(x: Array) -> Array:
    with np.errstate(all="ignore"):
        deviations = x - x.mean(axis=-1, keepdims=True)
        result = _root_mean_square(deviations)
        if not np.all((result > 1e-140) & (result < 1e140)):  # squares may have left the floats
            scale = np.abs(deviations).max(axis=-1, keepdims=True)
            result = np.where(scale == 0, 0, scale * _root_mean_square(deviations / scale))
    return np.where(np.isnan(result), np.inf, result)


def mcse(x: Array, ordered: Array, chains: int, sd: Array | None = None) -> Array:
    sd = std(x) if sd is None else sd
    with np.errstate(all="ignore"):
        scaled = (x - ordered[..., x.shape[-1] // 2, None]) / np.where(sd > 0, sd, 1)
        by_chain = scaled.reshape(*x.shape[:-1], chains, x.shape[-1] // chains)
        error = sd / np.sqrt(ess(by_chain))[..., None]
        heavy = np.fmax(tail_shape(ordered), tail_shape(-ordered[..., ::-1])) > _HEAVIEST_SHAPE
    return np.where(heavy[..., None] | np.isinf(sd) | (x.shape[-1] < 2), np.inf, error)


def tail_shape(ordered: Array) -> Array:
    """The generalised Pareto shape of the upper tail; NaN where there is no tail to measure.

    This is the moment estimator of Dekkers, Einmahl and de Haan (1989), measured from the median.
    """
    count = ordered.shape[-1]
    length = int(min(count / 5, 3 * np.sqrt(count)))
    if length < 20:
        return np.full(ordered.shape[:-1], np.nan)
    tail = ordered[..., -length - 1 :].astype(float) - ordered[..., count // 2, None]
    logs = np.log(tail[..., 1:] / tail[..., :1])
    first, second = logs.mean(axis=-1), (logs**2).mean(axis=-1)
    # A small, distant mode looks like a heavy tail, except that its last few draws lie together.
    last_spread = (logs[..., -19:] - logs[..., -20, None]).mean(axis=-1)
    return np.minimum(first + 1 - 0.5 / (1 - first**2 / second), 2 * last_spread)


def _root_mean_square(deviations: Array) -> Array:
    squares = np.einsum("...i,...i->...", deviations, deviations)[..., None]
    return np.asarray(np.sqrt(squares / max(deviations.shape[-1] - 1, 1)))
