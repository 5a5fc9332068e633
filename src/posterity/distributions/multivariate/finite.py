"""Distributions on a list of values, whose probabilities are a vector."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.core.errors import InputError
from posterity.core.types import Array
from posterity.distributions.base import Distribution, Shape, total
from posterity.distributions.domains import REAL, is_whole, keep_valid
from posterity.distributions.multivariate.joint import per_element
from posterity.distributions.multivariate.supports import (
    ASCENDING_VECTOR,
    LOG_WEIGHTS,
    PROBABILITY_VECTOR,
    REAL_VECTOR,
    normalised,
)
from posterity.distributions.scalar.family import one_of
from posterity.distributions.support import Integers, Reals
from posterity.numerics.special import log1mexp, softplus
from posterity.numerics.sums import weighted_total
from posterity.summaries.intervals import count_up_to, pick

_LOG_ROUNDING = 1e-14  # keeps rounding from pushing quantile(cdf(k)) on to the next value
_MOST_COMPARED = 32  # with more categories, a binary search beats comparing with each


class _Listed(Distribution):
    """Its tables run along a last axis, behind the hidden ones."""

    discrete = True

    @property
    def _listing(self) -> tuple[Array, Array]:
        """The values in ascending order, and their log probabilities."""
        raise NotImplementedError

    @cached_property
    def _tails(self) -> tuple[Array, Array]:
        """The log mass of the first k values, and of the rest, for k from 0."""
        logs = self._listing[1]
        none = np.full((*logs.shape[:-1], 1), -np.inf)
        below = np.logaddexp.accumulate(np.concatenate([none, logs], -1), -1)
        above = np.logaddexp.accumulate(np.concatenate([none, logs[..., ::-1]], -1), -1)[..., ::-1]
        return (
            np.where(below < above, below, log1mexp(above)),
            np.where(below < above, log1mexp(below), above),
        )

    def _rank(self, x: Array) -> Array:
        """How many values lie at or below `x`."""
        return count_up_to(self._listing[0], np.asarray(x)[..., None])

    def _logpdf(self, x: Array) -> Array:
        value, log = (pick(t, np.maximum(self._rank(x) - 1, 0))[..., 0] for t in self._listing)
        return np.where(value == x, log, -np.inf + 0 * np.exp(log + value * 0))

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return pick(self._tails[upper], self._rank(x))[..., 0]

    def _inverse_tail(self, p: Array, upper: bool) -> Array:
        # Rounding must not push quantile(cdf(k)) on to the next value.
        target = np.log(np.asarray(p))[..., None] + (_LOG_ROUNDING if upper else -_LOG_ROUNDING)
        sign, values = -1 if upper else 1, self._listing[0]
        rank = count_up_to(sign * self._tails[upper][..., 1:], sign * target)
        found = pick(values, np.minimum(rank, values.shape[-1] - 1))[..., 0]
        return found + 0 * self._tails[0][..., -1]

    def _mean(self) -> Array:
        values, logs = self._listing
        return (values * np.exp(logs)).sum(axis=-1)

    def _var(self) -> Array:
        values, logs = self._listing
        return (np.square(values - self._mean()[..., None]) * np.exp(logs)).sum(axis=-1)

    def _mode(self) -> Array:
        values, logs = self._listing
        return pick(values, logs.argmax(axis=-1, keepdims=True))[..., 0]

    def _listed_values_(self, tail: float) -> Array:
        values = self._listing[0]
        return np.moveaxis(np.broadcast_to(values, (*self.core.raw_shape, values.shape[-1])), -1, 0)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        values, logs = self._listing
        found = pick(values, random_positions(rng, np.exp(logs), shape)[..., None])[..., 0]
        return self._as_values_(found + 0 * np.exp(logs[..., 0]))

    def _scipy_(self, stats: Any) -> Any:
        if self.shape or self.core.frame.sets:
            raise InputError(f"SciPy holds one {type(self).__name__} at a time. Pick one.")
        values, logs = (table.ravel() for table in self._listing)
        return stats.rv_discrete(values=(values, np.exp(logs)))()


class _Numbered(_Listed):
    """A distribution on 0, 1, 2, ..., whose log probabilities are `_log_p`."""

    @property
    def _log_p(self) -> Array:
        """With the categories along the last visible axis."""
        raise NotImplementedError

    @cached_property
    def _listing(self) -> tuple[Array, Array]:
        logs = np.moveaxis(self._log_p, -3, -1)
        return np.arange(float(logs.shape[-1]))[None, None], logs

    def _rank(self, x: Array) -> Array:
        rank = np.clip(np.nan_to_num(np.asarray(x)) + 1, 0, self.core.scalar_support.high + 1)
        return rank.astype(np.intp)[..., None]

    def _summed_logpdf_(self, x: Array) -> Array:
        shape, length = self._summed_shape_(x), self.core.scalar_support.high + 1
        is_shared = all(
            leaf.ndim == self.domains[k].ndim for k, leaf in self.core.arguments.items()
        )
        if not is_shared or x.shape[-1] > 1 or x.shape[:-2] != shape:
            return super()._summed_logpdf_(x)
        sets = x.shape[-2]
        cells = (self._rank(x)[..., 0, 0] - 1) * sets + np.arange(sets)
        counts = np.bincount(cells.ravel(), minlength=length * sets).reshape(length, sets, 1)
        return weighted_total(1.0 * counts, self._log_p, (length,))


class Categorical(_Numbered):
    """One of the categories 0, 1, ..., len(p) - 1, where category k has probability p[k].

    Give `p`, or `log_weights`, which are log p plus any constant.

    Examples:
        >>> po.Categorical([0.2, 0.5, 0.3]).cdf(1)
        0.7
        >>> po.Categorical(log_weights=[0, 1000]).logpmf(0)
        -1000.0
    """

    domains: ClassVar = {"p": PROBABILITY_VECTOR, "log_weights": LOG_WEIGHTS}

    def __init__(self, p: Any = None, *, log_weights: Any = None, size: Any = None) -> None:
        super().__init__(size=size, **one_of(self, (), p=p, log_weights=log_weights))

    @cached_property
    def _support(self) -> Reals:
        return Integers(0, self._arrays[0].shape[-3] - 1)

    @property
    def _log_p(self) -> Array:
        return (np.log if "p" in self.core.arguments else normalised)(self._arrays[0])

    @property
    def _canonical_(self) -> dict[str, Array]:
        return {"p": self._arrays[0] if "p" in self.core.arguments else np.exp(self._log_p)}

    def _logpdf(self, x: Array) -> Array:
        return _of_category(self._log_p, x) + 0 * x


class OrderedLogistic(_Numbered):
    """One of the classes 0, 1, ..., len(cutpoints), with P(X <= k) = expit(cutpoints[k] -
    predictor): the proportional-odds model (McCullagh 1980).

    The cutpoints must ascend, so give them an `Ordered` prior. They stand in for an intercept.

    Examples:
        >>> po.OrderedLogistic(0, [-1, 1]).pmf([0, 1, 2])
        array([0.26894142, 0.46211716, 0.26894142])
    """

    domains: ClassVar = {"predictor": REAL, "cutpoints": ASCENDING_VECTOR}

    def __init__(self, predictor: Any, cutpoints: Any, *, size: Any = None) -> None:
        super().__init__(size=size, predictor=predictor, cutpoints=cutpoints)

    @cached_property
    def _support(self) -> Reals:
        return Integers(0, self._arrays[1].shape[-3])

    @cached_property
    def _bounds(self) -> tuple[Array, Array, Array]:
        """For each class: the cutpoints below and above it, and log(1 - exp(-their gap))."""
        cutpoints = np.asarray(self._arrays[1])
        end = np.full(cutpoints[..., :1, :, :].shape, np.inf)
        low, high = np.concatenate([-end, cutpoints], -3), np.concatenate([cutpoints, end], -3)
        return low, high, log1mexp(low - high)

    @property
    def _log_p(self) -> Array:
        return _log_between(per_element(self._arrays[0]), *self._bounds)

    def _logpdf(self, x: Array) -> Array:
        low, high, log_gap = (_of_category(part, x) for part in self._bounds)
        return _log_between(self._arrays[0], low, high, log_gap + 0 * x)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        predictor, cutpoints = map(np.asarray, self._arrays)
        if np.isnan(predictor).any() or np.isnan(cutpoints).any():
            return super()._sample(rng, shape)
        latent, classes = predictor + rng.logistic(size=shape), np.zeros(shape, np.int64)
        for cutpoint in np.moveaxis(cutpoints, -3, 0):
            classes += latent > cutpoint
        return classes


class Finite(_Listed):
    """One of the distinct `values`, where values[k] has probability p[k]. They default to equal.

    Examples:
        >>> po.Finite([0.25, 0.5, 0.75], [0.2, 0.6, 0.2]).mean()
        0.5
    """

    domains: ClassVar = {"values": REAL_VECTOR, "p": PROBABILITY_VECTOR}

    def __init__(self, values: Any, p: Any = None, *, size: Any = None) -> None:
        length = REAL_VECTOR.admit(values, "Finite's values").shape[-1]
        super().__init__(
            size=size, values=values, p=np.full(length, 1 / length) if p is None else p
        )
        values, p = self.core.arguments.values()
        if p.shape[-1] != length:
            raise InputError(f"Finite has {length} values, but p has {p.shape[-1]} entries.")
        ordered = np.sort(np.asarray(values.raw), axis=-3)
        if (repeated := np.diff(ordered, axis=-3, prepend=-np.inf) == 0).any():
            complaint = "is a repeat. List each value once, with its total probability"
            ordered = values.frame.wrap(ordered)
            kept = keep_valid(~repeated, ordered, "Finite's sorted values", complaint)
            self.core.arguments["p"] = p + 0 * np.sum(kept, axis=-1, keepdims=True)

    @cached_property
    def _support(self) -> Reals:
        values = np.asarray(self._arrays[0])
        kind = Integers if values.shape[-1] == 1 and is_whole(values).all() else Reals
        return kind(values.min(axis=-3), values.max(axis=-3))

    @cached_property
    def _listing(self) -> tuple[Array, Array]:
        values, p = self._arrays
        values, logs = np.moveaxis(np.asarray(values), -3, -1), np.moveaxis(np.log(p), -3, -1)
        order = values.argsort(axis=-1)
        return pick(values, order), pick(logs, order)

    @property
    def _positions(self) -> Integers:
        """A sampler moves along the list, since there may be wide gaps between the values."""
        return Integers(0, self._arrays[0].shape[-3] - 1)

    def _from_unconstrained_(self, z: Array) -> tuple[Array, Array]:
        position, log_jacobian = self._positions.from_unconstrained(z)
        position = np.nan_to_num(position).astype(np.intp)[..., None]
        values, logs = (pick(table, position)[..., 0] for table in self._listing)
        return values, total(logs + log_jacobian, self.core.batch_shape)

    def _to_unconstrained_(self, x: Array, rng: "np.random.Generator | None" = None) -> Array:
        return self._positions.to_unconstrained(self._rank(x)[..., 0] - 1.0, rng)


def random_positions(rng: "np.random.Generator", weights: Array, shape: Shape) -> Array:
    """Positions along the last axis of `weights`, whose other axes broadcast to `shape`."""
    edges = np.cumsum(weights, axis=-1)
    uniform = rng.random(shape) * edges[..., -1]
    if edges.shape[-1] > _MOST_COMPARED:
        return count_up_to(edges[..., :-1], uniform[..., None])[..., 0]
    positions = np.zeros(shape, np.intp)
    for edge in np.moveaxis(edges, -1, 0)[:-1]:
        positions += uniform >= edge
    return positions


def _of_category(vector: Array, x: Array) -> Array:
    """The element of each vector at the position `x`, or at some other if there is none."""
    index = np.nan_to_num(np.asarray(x)).clip(0, vector.shape[-3] - 1).astype(np.intp)
    rows = np.broadcast_shapes(vector.shape[:-3], index.shape[:-2])
    if index.shape[-2:] == (1, 1):  # as for data: whole runs of samples are copied at once
        vector = np.broadcast_to(vector, (*rows, *vector.shape[-3:]))
        return vector[(*np.indices(rows, sparse=True), index[..., 0, 0])]
    return pick(np.moveaxis(vector, -3, -1), index[..., None])[..., 0]


def _log_between(predictor: Array, low: Array, high: Array, log_gap: Array) -> Array:
    """log(expit(high - predictor) - expit(low - predictor)), as a product that cannot cancel."""
    predictor = np.asarray(predictor)
    return log_gap - softplus(low - predictor) - softplus(predictor - high)
