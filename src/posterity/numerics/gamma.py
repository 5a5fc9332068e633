"""Logarithms of gamma functions, and of the densities made from them, without cancellation.

log Γ(1e12) is 3e13, so a difference of two is wrong in the third decimal. Past `LARGE`, the terms
of size n log n are therefore cancelled on paper, which leaves deviances and Stirling remainders
(Loader, 2000). Counts may be any real numbers from 0. Call these with NumPy's warnings off.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from posterity.arrays.linked import Linked
from posterity.core.types import Array
from posterity.numerics.special import LOG_ROOT_2PI, patch, special, times

LARGE = 1e3  # up to here, the plain formulas are good to 2e-12
_TINY = 1e-300  # below this, Γ(x) = 1 / x, and x may be known only by its logarithm
_FLOOR = 1e-150  # the product of two shapes this small is still a float
_FEW = 1024  # so many calls of math.lgamma cost a thousandth of importing SciPy
_LISTED = 2**14  # log factorials below this are looked up; their differences keep ten digits
_MIN_LOOKUP = 16  # for fewer values, testing for integers costs more than the table saves
_LGAMMA_OVERFLOW = 1e305  # math.lgamma raises a little past here
_STIRLING_FROM = 15  # from here, five terms of the series are good to 2e-16
_SERIES_RATIO = 1e-3  # below this, r - log1p(r) cancels, and five terms of its series are enough
_MIN_RATIO, _MAX_RATIO = -0.9, 1e300  # outside these, 1 + r has lost digits or is near overflow


def log_gamma(x: Any) -> Array:
    """log Γ(x), for x >= 0."""
    if isinstance(x, Linked):
        return np.where(np.asarray(x) < _TINY, -np.log(x), log_gamma(np.asarray(x)))
    x = np.asarray(x)
    if x.size > _MIN_LOOKUP and 1 <= x.min() <= x.max() <= _FEW and (np.floor(x) == x).all():
        return _log_factorials()[x.astype(np.intp) - 1]
    if x.size > _FEW:
        return special.gammaln(x)
    values = [
        math.inf if v <= 0 or v > _LGAMMA_OVERFLOW else math.lgamma(v) for v in x.ravel().tolist()
    ]
    return np.array(values).reshape(x.shape)


@cache
def _log_factorials(count: int = _FEW) -> Array:
    return np.array([math.lgamma(n + 1) for n in range(count)])


def stirling_remainder(k: Any) -> Array:
    """log k! - (k log k - k): 0 at 0, and near log(2πk) / 2 for large k."""
    k = np.asarray(k, dtype=float)
    s = 1 / (k * k)
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / k
    large = LOG_ROOT_2PI + 0.5 * np.log(k) + series
    return patch(large, k < _STIRLING_FROM, lambda k: log_gamma(k + 1) - times(k, np.log(k)) + k, k)


def deviance(k: Any, mean: Any, excess: Any = None) -> Array:
    """k log(k / mean) + mean - k. Pass `excess` if mean - k is known better than by subtraction."""
    excess = mean - k if excess is None else excess
    ratio = excess / k
    far = times(k, np.log(k) - np.log(mean)) + excess
    series = (
        ratio * ratio * (1 / 2 - ratio * (1 / 3 - ratio * (1 / 4 - ratio * (1 / 5 - ratio / 6))))
    )
    near = k * np.where(np.abs(ratio) < _SERIES_RATIO, series, ratio - np.log1p(ratio))
    result = np.where((ratio > _MIN_RATIO) & (ratio < _MAX_RATIO), near, far)
    return np.where(k == 0, mean, np.where(excess == np.inf, np.inf, result))


def floored(shape: Any) -> tuple[Array, Any]:
    """A shape raised to where floats still hold it, and the log of the factor that undoes that.

    So far down, a density is proportional to a power of its shape.
    """
    plain = np.asarray(shape)
    if not has_underflowed(shape):
        return plain, 0.0
    return np.maximum(plain, _FLOOR), np.minimum(np.log(shape) - math.log(_FLOOR), 0)


def has_underflowed(*shapes: Any) -> bool:
    return any(isinstance(x, Linked) and (np.asarray(x) < _FLOOR).any() for x in shapes)


def log_gamma_ratio(a: Any, d: Any) -> Array:
    """log Γ(a + d) - log Γ(a), to full relative accuracy when a dwarfs d."""

    def stable(a: Array, d: Array) -> Array:
        remainders = stirling_remainder(a + d) - stirling_remainder(a)
        return remainders + (a - 1) * np.log1p(d / a) + d * (np.log(a + d) - 1)

    return patch(log_gamma(a + d) - log_gamma(a), a > LARGE, stable, a, d)


def log_beta(a: Any, b: Any) -> Array:
    """log B(a, b), to full relative accuracy."""
    small, large = np.minimum(a, b), np.maximum(a, b)
    plain = log_gamma(small) - log_gamma_ratio(large, small)
    return patch(plain, small < _TINY, lambda a, b: np.logaddexp(-np.log(a), -np.log(b)), a, b)


def log_choose(n: Any, k: Any) -> Array:
    """The log of the binomial coefficient, for 0 <= k <= n."""
    if np.size(k) and np.min(k) >= 0 and np.min(rest := n - k) >= 0 and np.max(n) < _LISTED:
        table = _log_factorials(max(_FEW, 2 ** int(np.max(n)).bit_length()))
        whole, part, left = (table[np.asarray(x).astype(np.intp)] for x in (n, k, rest))
        return np.asarray(whole - np.maximum(part, left) - np.minimum(part, left))
    small = np.minimum(k, n - k)
    return log_gamma_ratio(n - small + 1, small) - log_gamma(small + 1)


def log_poisson(k: Any, mean: Any) -> Array:
    """log(mean^k exp(-mean) / k!)."""
    plain = times(k, np.log(mean)) - mean - log_gamma(k + 1)
    return patch(
        plain,
        (k > LARGE) | (mean == np.inf),
        lambda k, mean: -deviance(k, mean) - stirling_remainder(k),
        k,
        mean,
    )


def log_binomial(k: Any, j: Any, p: Any, q: Any) -> Array:
    """log((k + j)! / (k! j!) p^k q^j), where q = 1 - p is given in its own right."""

    def stable(k: Array, j: Array, p: Array, q: Array) -> Array:
        excess = j * np.asarray(p) - k * np.asarray(q)
        deviances = deviance(k, (k + j) * p, excess) + deviance(j, (k + j) * q, -excess)
        return _choose_remainder(k, j) - deviances

    log_p, log_q = log_pair(p, q)
    ways = log_gamma(k + j + 1) - log_gamma(k + 1) - log_gamma(j + 1)
    return patch(ways + times(k, log_p) + times(j, log_q), k + j > LARGE, stable, k, j, p, q)


def log_pair(p: Any, q: Any) -> tuple[Array, Array]:
    """log p and log q for p + q = 1, each taken from the smaller, which is the more precise."""
    p_small = np.asarray(p) < 0.5
    return (
        np.where(p_small, np.log(p), np.log1p(-np.asarray(q))),
        np.where(p_small, np.log1p(-np.asarray(p)), np.log(q)),
    )


def log_beta_binomial(k: Any, j: Any, a: Any, b: Any) -> Array:
    """log((k + j)! / (k! j!) B(a + k, b + j) / B(a, b)): k successes and j failures."""

    def stable(k: Array, j: Array, a: Array, b: Array) -> Array:
        remainders = _choose_remainder(k, j) + _choose_remainder(a, b)
        remainders -= _choose_remainder(a + k, b + j)
        ratios = np.log(a / (a + k)) + np.log(b / (b + j)) + np.log1p((k + j) / (a + b))
        return remainders + ratios - _table_deviance(k, j, a, b)

    if has_underflowed(a, b):
        (plain_a, less_a), (plain_b, less_b) = floored(a), floored(b)
        less_size = np.logaddexp(np.log(a), np.log(b)) - np.log(plain_a + plain_b)
        factors = (k > 0) * less_a + (j > 0) * less_b - (k + j > 0) * less_size
        return log_beta_binomial(k, j, plain_a, plain_b) + factors
    n, size = k + j, a + b
    ways = log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(j + 1)
    prior = log_gamma(size) - log_gamma(a) - log_gamma(b)
    plain = log_gamma(a + k) + log_gamma(b + j) - log_gamma(size + n) + ways + prior
    return patch(plain, size + n > LARGE, stable, k, j, a, b)


def log_hypergeometric(k: Any, j: Any, a: Any, b: Any) -> Array:
    """The log chance of drawing k successes and j failures, and so leaving a and b of them."""
    remainders = _choose_remainder(k, j) + _choose_remainder(a, b) - _choose_remainder(a + k, b + j)
    return remainders - _table_deviance(k, j, a, b)


def _choose_remainder(k: Array, j: Array) -> Array:
    return stirling_remainder(k + j) - stirling_remainder(k) - stirling_remainder(j)


def _table_deviance(k: Array, j: Array, a: Array, b: Array) -> Array:
    """The deviance from independence of the table [[k, j], [a, b]]."""
    size = np.maximum(k + j + a + b, _TINY)
    p, q, excess = (k + a) / size, (j + b) / size, j * (a / size) - k * (b / size)
    first = deviance(k, (k + j) * p, excess) + deviance(j, (k + j) * q, -excess)
    return first + deviance(a, (a + b) * p, -excess) + deviance(b, (a + b) * q, excess)
