"""Shares of a whole, and the categories and counts drawn from them."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.core.lazy import special
from posterity.core.linked import Array
from posterity.distributions.base import Distribution, Shape
from posterity.distributions.domains import COUNT
from posterity.distributions.multivariate.spaces import (
    POSITIVE_VECTOR,
    SHARES,
    Counts,
    Simplex,
    shares_from_logs,
    sums_from_the_end,
)
from posterity.distributions.support import Integers, Support


class Dirichlet(Distribution):
    """Shares that sum to 1, with density proportional to prod(x ** (alpha - 1))."""

    domains: ClassVar = {"alpha": POSITIVE_VECTOR}
    _support = Simplex()

    def __init__(self, alpha: Any, *, size: Any = None) -> None:
        super().__init__(size=size, alpha=alpha)

    @property
    def _event_shape(self) -> Shape:
        return self._arrays[0].shape[-3:-2]

    def _logpdf(self, x: Array) -> Array:
        (alpha,) = self._arrays
        terms = np.where(alpha == 1, 0, (alpha - 1) * np.log(x)) - special.gammaln(alpha)
        return terms.sum(axis=-3) + special.gammaln(alpha.sum(axis=-3))

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return _sample_shares(rng, self._arrays[0], shape)


class Categorical(Distribution):
    """One of the categories 0, 1, ..., len(p) - 1, where category k has probability p[k]."""

    domains: ClassVar = {"p": SHARES}
    discrete = True

    def __init__(self, p: Any, *, size: Any = None) -> None:
        super().__init__(size=size, p=p)

    @cached_property
    def _support(self) -> Support:
        return Integers(0, self._arrays[0].shape[-3] - 1)

    def _logpdf(self, x: Array) -> Array:
        return pick(np.log(self._arrays[0]), x)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return choose(rng, self._arrays[0], shape)


class Multinomial(Distribution):
    """The counts in each category after n trials: n! prod(p ** x / x!)."""

    domains: ClassVar = {"n": COUNT, "p": SHARES}
    discrete = True

    def __init__(self, n: Any, p: Any, *, size: Any = None) -> None:
        super().__init__(size=size, n=n, p=p)

    @property
    def _event_shape(self) -> Shape:
        return self._arrays[1].shape[-3:-2]

    @cached_property
    def _support(self) -> Support:
        return Counts(self._arrays[0])

    def _logpdf(self, x: Array) -> Array:
        n, p = self._arrays
        terms = np.where(x == 0, 0 * p, x * np.log(p)) - special.gammaln(x + 1)
        return terms.sum(axis=-3) + special.gammaln(n + 1)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return _sample_counts(rng, *self._arrays, shape)


class DirichletMultinomial(Multinomial):
    """Multinomial counts whose probabilities are drawn from Dirichlet(alpha)."""

    domains: ClassVar = {"n": COUNT, "alpha": POSITIVE_VECTOR}

    def __init__(self, n: Any, alpha: Any, *, size: Any = None) -> None:
        Distribution.__init__(self, size=size, n=n, alpha=alpha)

    def _logpdf(self, x: Array) -> Array:
        n, alpha = self._arrays
        g, a = special.gammaln, alpha.sum(axis=-3)
        return (g(x + alpha) - g(alpha) - g(x + 1)).sum(axis=-3) + g(n + 1) + g(a) - g(n + a)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        n, alpha = self._arrays
        return _sample_counts(rng, n, _sample_shares(rng, alpha, shape), shape)


def pick(table: Array, index: Array) -> Array:
    """The entry of each vector in `table` at `index`, which is clipped to fit."""
    rows = np.clip(np.nan_to_num(index), 0, table.shape[-3] - 1).astype(np.intp)[..., None, :, :]
    ndim = max(table.ndim, rows.ndim)
    table, rows = (x[(None,) * (ndim - x.ndim)] for x in (table, rows))
    return np.where(np.isnan(index), np.nan, np.take_along_axis(table, rows, -3)[..., 0, :, :])


def choose(rng: "np.random.Generator", shares: Array, shape: Shape) -> Array:
    """Random categories for a raw `shape`."""
    edges = np.cumsum(np.asarray(shares), axis=-3)
    uniform = rng.random(shape) * edges[..., -1, :, :]
    chosen = np.zeros(shape, np.int64)
    for edge in np.moveaxis(edges, -3, 0)[:-1]:
        chosen += uniform >= edge
    return chosen


def _sample_shares(rng: "np.random.Generator", alpha: Array, shape: Shape) -> Array:
    full = (*shape[:-2], alpha.shape[-3], *shape[-2:])
    logs = np.log(rng.standard_gamma(alpha + 1, full)) - rng.standard_exponential(full) / alpha
    logs -= logs.max(axis=-3, keepdims=True)
    return shares_from_logs(logs - np.log(np.exp(logs).sum(axis=-3, keepdims=True)))


def _sample_counts(rng: "np.random.Generator", n: Array, p: Array, shape: Shape) -> Array:
    invalid = np.isnan(n) | np.isnan(p).any(axis=-3)
    left, counts = np.broadcast_to(np.nan_to_num(n).astype(np.int64), shape), []
    for chance in np.moveaxis(np.nan_to_num(np.asarray(p) / sums_from_the_end(p)), -3, 0)[:-1]:
        counts.append(rng.binomial(left, chance))
        left = left - counts[-1]
    drawn = np.stack([*counts, left], axis=-3)
    return np.where(invalid[..., None, :, :], np.nan, drawn) if invalid.any() else drawn
