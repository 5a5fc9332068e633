"""Symmetric families on the whole real line, with a location and a scale."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from posterity.arrays.linked import from_logit
from posterity.core.types import Array
from posterity.distributions.domains import POSITIVE, REAL
from posterity.distributions.scalar.family import REAL_LINE, Scalar, one_of
from posterity.distributions.structure import Shape
from posterity.numerics.gamma import floored, log_gamma_ratio
from posterity.numerics.incomplete import beta_quantile, beta_tail, log_beta_tail
from posterity.numerics.special import (
    LOG_2,
    LOG_ROOT_2PI,
    log1p_square,
    softplus,
    special,
)
from posterity.numerics.sums import (
    is_shared,
    log1p_total,
    redo_overflows,
    squares_total,
    total,
)
from posterity.numerics.variates import normal_variates


class Symmetric(Scalar, ABC):
    """loc + scale * Z, where the subclass describes a Z that is symmetric about 0."""

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE}
    _support = REAL_LINE

    def __init__(self, loc: Any = 0, scale: Any = 1, *, size: Any = None) -> None:
        super().__init__(loc=loc, scale=scale, size=size)

    @property
    def _loc(self) -> Array:
        return np.asarray(self.core.arguments["loc"].raw)

    @property
    def _scale(self) -> Array:
        return self.core.arguments["scale"].raw

    @abstractmethod
    def _standard_logpdf(self, z: Array) -> Array: ...

    @abstractmethod
    def _log_beyond(self, z: Array) -> Array:
        """log P(Z > z), for z >= 0."""

    def _beyond(self, z: Array) -> Array:
        return np.exp(self._log_beyond(z))

    @abstractmethod
    def _distance(self, p: Array) -> Array:
        """The z with P(Z > z) = p, for p <= 1/2."""

    @abstractmethod
    def _standard_sample(self, rng: "np.random.Generator", shape: Shape) -> Array: ...

    def _standardise(self, x: Array) -> Array:
        # A scale that has underflowed still leaves the centre at 0.
        return (np.asarray(x) - self._loc) / np.maximum(self._scale, math.ulp(0.0))

    def _logpdf(self, x: Array) -> Array:
        return self._standard_logpdf(self._standardise(x)) - np.log(self._scale)

    def _tail(self, x: Array, upper: bool) -> Array:
        z = self._standardise(x)
        beyond = self._beyond(np.abs(z))
        return np.where((z > 0) == upper, beyond, 1 - beyond)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        z = self._standardise(x)
        log = self._log_beyond(np.abs(z))
        return np.where((z > 0) == upper, log, np.log1p(-np.exp(log)))

    def _inverse_tail(self, p: Array, upper: bool) -> Array:
        z = np.copysign(self._distance(np.minimum(p, 1 - p)), 0.5 - p if upper else p - 0.5)
        return self._loc + np.asarray(self._scale) * z

    def _interval_(self, prob: float) -> tuple[Array, Array]:
        reach = np.asarray(self._scale) * self._distance(np.array((1 - prob) / 2, ndmin=2))
        return self._loc - reach, self._loc + reach

    _hpd_ = _interval_

    def _mean(self) -> Array:
        return self._loc

    def _mode(self) -> Array:
        return self._loc

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        values = self._standard_sample(rng, shape)
        values *= np.asarray(self._scale)
        values += self._loc
        return values


class Normal(Symmetric):
    """The normal distribution: p(x) = exp(-(x - mean)² / (2 sd²)) / (sd √(2π)).

    Args:
        mean: The centre.
        sd: The standard deviation. Give this, or `var` = sd², or `precision` = 1 / sd².
    """

    domains: ClassVar = {"mean": REAL, "sd": POSITIVE, "var": POSITIVE, "precision": POSITIVE}

    def __init__(
        self, mean: Any, sd: Any = None, *, var: Any = None, precision: Any = None, size: Any = None
    ) -> None:
        spread = one_of(self, (), sd=sd, var=var, precision=precision)
        Scalar.__init__(self, mean=mean, **spread, size=size)

    @property
    def _loc(self) -> Array:
        return np.asarray(self._arrays[0])

    @property
    def _scale(self) -> Array:
        if "sd" in self.core.arguments:
            return self._arrays[1]
        root = np.sqrt(self._arrays[1])
        return root if "var" in self.core.arguments else 1 / root

    @property
    def _canonical_(self) -> dict[str, Array]:
        return {"mean": self._loc, "sd": self._scale}

    def _standard_logpdf(self, z: Array) -> Array:
        return -0.5 * z * z - LOG_ROOT_2PI

    def _summed_logpdf_(self, x: Array) -> Array:
        return summed_normal(np.asarray(x), self._loc, self._scale, self._summed_shape_(x))

    def _log_beyond(self, z: Array) -> Array:
        return special.log_ndtr(-z)

    def _beyond(self, z: Array) -> Array:
        return special.ndtr(-z)

    def _distance(self, p: Array) -> Array:
        return -special.ndtri(p)

    def _var(self) -> Array:
        return self._arrays[1] if "var" in self.core.arguments else np.square(self._scale)

    def _standard_sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return normal_variates(rng, shape)

    def _scipy_(self, stats: Any) -> Any:
        return stats.norm(*self._plain(self._loc, self._scale))


def summed_normal(x: Array, mean: Array, sd: Array, shape: Shape) -> Array:
    """The normal log density, summed over the visible `shape`."""
    scale = np.asarray(sd)
    if is_shared(mean) and is_shared(sd) and x.shape[-1] == 1 and x.size > x.shape[-2]:
        # Repeated observations enter only through their mean and their spread about it.
        centre = x.mean(axis=tuple(range(x.ndim - 2)))
        spread = np.abs(x - centre).max() or 1.0
        within = total(np.square((x - centre) / spread), shape) * np.square(spread / scale)
        squares = total(within, ()) + squares_total(centre - mean, scale, shape)
    else:
        centred = x if mean.size == 1 and mean.item() == 0 else x - mean
        squares = squares_total(centred, scale, shape)
    squares *= -0.5
    return squares - total(np.log(sd) + LOG_ROOT_2PI, shape)


class StudentT(Symmetric):
    """Student's t: p(x) ∝ (1 + z² / df)^(-(df + 1) / 2), where z = (x - loc) / scale.

    The mean needs df > 1, and the variance is infinite for df <= 2.
    """

    domains: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}

    def __init__(self, df: Any, loc: Any = 0, scale: Any = 1, *, size: Any = None) -> None:
        Scalar.__init__(self, df=df, loc=loc, scale=scale, size=size)

    @property
    def _df(self) -> Array:
        return floored(self._arrays[0])[0]

    @property
    def _log_peak(self) -> Array:
        df, less = floored(self._arrays[0])
        return log_gamma_ratio(df / 2, 0.5) - 0.5 * np.log(np.pi * df) + less

    def _standard_logpdf(self, z: Array) -> Array:
        return self._log_peak - (self._df + 1) / 2 * log1p_square(z / np.sqrt(self._df))

    def _summed_logpdf_(self, x: Array) -> Array:
        def careful(x: Array, loc: Array, factor: Array, power: Array) -> Array:
            return total(power * log1p_square((x - loc) * factor), shape)

        x, power, shape = np.asarray(x), (self._df + 1) / 2, self._summed_shape_(x)
        z, factor = x - self._loc, 1 / (np.asarray(self._scale) * np.sqrt(self._df))
        z = np.multiply(z, factor, out=z if np.broadcast(z, factor).shape == z.shape else None)
        kernel = log1p_total(power, np.square(z, out=z), shape)
        kernel = redo_overflows(kernel, careful, x, self._loc, factor, power)
        return total(self._log_peak - np.log(self._scale), shape) - kernel

    def _as_beta(self, z: Array) -> tuple[Any, ...]:
        logit = np.log(self._df) - 2 * np.log(z)
        return self._df / 2, 0.5, from_logit(logit), from_logit(-logit)

    def _log_beyond(self, z: Array) -> Array:
        return log_beta_tail(*self._as_beta(z)) - LOG_2

    def _beyond(self, z: Array) -> Array:
        return beta_tail(*self._as_beta(z)) / 2

    def _distance(self, p: Array) -> Array:
        share = beta_quantile(np.array(0.5), self._df / 2, 2 * p, True)
        return np.sqrt(self._df) * np.exp((np.log(share) - np.log1p(-share)) / 2)

    def _mean(self) -> Array:
        return np.where(self._df > 1, self._loc, np.nan)

    def _var(self) -> Array:
        df = self._df
        return np.where(df > 1, np.square(self._scale) * df / np.maximum(df - 2, 0), np.nan)

    def _standard_sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return rng.standard_t(self._df, shape)

    def _scipy_(self, stats: Any) -> Any:
        return stats.t(*self._plain(*self._arrays))


class Cauchy(Symmetric):
    """The Cauchy distribution: p(x) = 1 / (π scale (1 + z²)), where z = (x - loc) / scale.

    It has no mean and no variance.
    """

    def _standard_logpdf(self, z: Array) -> Array:
        return -np.log(np.pi) - log1p_square(z)

    def _beyond(self, z: Array) -> Array:
        return np.arctan2(1, z) / np.pi

    def _log_beyond(self, z: Array) -> Array:
        return np.log(self._beyond(z))

    def _distance(self, p: Array) -> Array:
        return np.where(p < 0.25, 1 / np.tan(np.pi * p), np.tan(np.pi * (0.5 - p)))

    def _mean(self) -> Array:
        return np.full((1, 1), np.nan)

    _var = _mean

    def _standard_sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return rng.standard_cauchy(shape)

    def _scipy_(self, stats: Any) -> Any:
        return stats.cauchy(*self._plain(*self._arrays))


class Logistic(Symmetric):
    """The logistic distribution: P(X <= x) = 1 / (1 + exp(-(x - loc) / scale))."""

    def _standard_logpdf(self, z: Array) -> Array:
        size = np.abs(z)
        return -size - 2 * np.log1p(np.exp(-size))

    def _log_beyond(self, z: Array) -> Array:
        return -softplus(z)

    def _distance(self, p: Array) -> Array:
        return np.log1p((1 - 2 * p) / p)

    def _var(self) -> Array:
        return np.square(np.pi * self._scale) / 3

    def _standard_sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return rng.logistic(size=shape)

    def _scipy_(self, stats: Any) -> Any:
        return stats.logistic(*self._plain(*self._arrays))


class Laplace(Symmetric):
    """The double exponential: p(x) = exp(-|x - loc| / scale) / (2 scale)."""

    def _standard_logpdf(self, z: Array) -> Array:
        return -LOG_2 - np.abs(z)

    def _log_beyond(self, z: Array) -> Array:
        return -LOG_2 - z

    def _distance(self, p: Array) -> Array:
        return -np.log(2 * p)

    def _var(self) -> Array:
        return 2 * np.square(self._scale)

    def _standard_sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return rng.laplace(size=shape)

    def _scipy_(self, stats: Any) -> Any:
        return stats.laplace(*self._plain(*self._arrays))
