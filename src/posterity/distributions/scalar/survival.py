"""Lifetimes with a simple cumulative hazard: exponential, Weibull, Pareto and Lomax."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from posterity.arrays.hidden import expand
from posterity.arrays.linked import from_log
from posterity.core.types import Array
from posterity.distributions import generic
from posterity.distributions.domains import POSITIVE
from posterity.distributions.scalar.family import ABOVE_ZERO, Decreasing, one_of
from posterity.distributions.scalar.gamma import RateOrScale
from posterity.distributions.structure import Shape
from posterity.distributions.support import Reals
from posterity.numerics.gamma import log_gamma
from posterity.numerics.special import (
    log1mexp,
    patch,
    softplus,
    special,
    times,
)
from posterity.numerics.sums import total, weighted_total

_TINY_HAZARD = 1e-50  # below this the CDF equals the hazard, whose log may outlive its value
_STEEP_SHAPE = 1e3  # a larger Weibull shape magnifies the rounding of log(x) - log(scale)
_SERIES_BELOW = 0.01  # for a smaller 1 / shape, ten terms of the variance's series reach rounding


class Hazard(Decreasing, ABC):
    """A family described by its cumulative hazard H(x) = -log P(X > x)."""

    @abstractmethod
    def _hazard(self, x: Array) -> Array: ...

    @abstractmethod
    def _from_hazard(self, hazard: Array) -> Array: ...

    def _tail(self, x: Array, upper: bool) -> Array:
        hazard = np.asarray(self._hazard(x))
        return np.exp(-hazard) if upper else -np.expm1(-hazard)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        hazard = self._hazard(x)
        log_sf = -np.asarray(hazard)
        return (
            log_sf if upper else np.where(log_sf > -_TINY_HAZARD, np.log(hazard), log1mexp(log_sf))
        )

    def _inverse_tail(self, p: Array, upper: bool) -> Array:
        return self._from_hazard(0.0 - (np.log(p) if upper else np.log1p(-p)))

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return self._from_hazard(rng.standard_exponential(shape))


class Exponential(RateOrScale, Hazard):
    """The exponential distribution: p(x) = rate exp(-rate x), for x >= 0.

    Give `rate` or `scale` = 1 / rate, by name.
    """

    domains: ClassVar = {"rate": POSITIVE, "scale": POSITIVE}

    def __init__(
        self, *unnamed: Any, rate: Any = None, scale: Any = None, size: Any = None
    ) -> None:
        super().__init__(**one_of(self, unnamed, rate=rate, scale=scale), size=size)

    def _logpdf(self, x: Array) -> Array:
        return np.log(self._rate) - np.asarray(self._hazard(x))

    def _summed_logpdf_(self, x: Array) -> Array:
        rate, shape = self._rate, self._summed_shape_(x)
        return total(np.log(rate), shape) - weighted_total(x, rate, shape)

    def _hazard(self, x: Array) -> Array:
        return self._standardise(x)

    def _from_hazard(self, hazard: Array) -> Array:
        return self._rescale(hazard)

    def _mean(self) -> Array:
        return self._scale

    def _var(self) -> Array:
        return np.square(self._scale)

    def _scipy_(self, stats: Any) -> Any:
        return stats.expon(0, *self._plain(self._scale))


class Weibull(Hazard):
    """The Weibull distribution: P(X > x) = exp(-(x / scale)^shape), for x > 0."""

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    _support = ABOVE_ZERO

    def __init__(self, shape: Any, scale: Any, *, size: Any = None) -> None:
        super().__init__(shape=shape, scale=scale, size=size)

    def _log_ratio(self, x: Array) -> Array:
        def from_gap(x: Array, scale: Array, log: Array) -> Array:
            gap = (x - scale) / scale
            return np.where(np.abs(gap) < 0.5, np.log1p(gap), log)

        shape, scale = self._arrays
        log = np.log(x) - np.log(scale)
        if not (steep := np.asarray(shape) > _STEEP_SHAPE).any():
            return log
        log, x, scale = expand(log, np.broadcast(log, steep).shape), *map(np.asarray, (x, scale))
        return patch(log, steep, from_gap, x, scale, log)

    def _logpdf(self, x: Array) -> Array:
        (k, scale), log = self._arrays, self._log_ratio(x)
        return np.log(k) - np.log(scale) + times(k - 1, log) - np.exp(k * log)

    def _summed_logpdf_(self, x: Array) -> Array:
        (k, scale), log, shape = self._arrays, self._log_ratio(x), self._summed_shape_(x)
        power = np.asarray(k) * log
        hazard = total(np.exp(power, out=power), shape)
        return total(np.log(k) - np.log(scale), shape) + weighted_total(k - 1, log, shape) - hazard

    def _hazard(self, x: Array) -> Array:
        return from_log(self._arrays[0] * self._log_ratio(x))

    def _from_hazard(self, hazard: Array) -> Array:
        k, scale = self._arrays
        return scale * from_log(np.log(hazard) / k)

    def _mean(self) -> Array:
        k, scale = self._arrays
        return scale * np.exp(log_gamma(1 + 1 / k))

    def _var(self) -> Array:
        # log(Γ(1 + 2t) / Γ(1 + t)²) cancels for small t, where its Taylor series does not.
        t, n = 1 / self._arrays[0], np.arange(2, 12)
        coefficients = (-1.0) ** n * special.zeta(n) * (2.0**n - 2) / n
        series = t * t * np.polyval(coefficients[::-1], t)
        excess = np.where(t < _SERIES_BELOW, series, log_gamma(1 + 2 * t) - 2 * log_gamma(1 + t))
        return np.square(self._mean()) * np.expm1(excess)

    def _mode(self) -> Array:
        return self._from_hazard(np.maximum(1 - 1 / self._arrays[0], 0))

    def _hpd_(self, prob: float) -> tuple[Array, Array]:
        return generic.shortest_interval(self, prob)

    def _scipy_(self, stats: Any) -> Any:
        k, scale = self._plain(*self._arrays)
        return stats.weibull_min(k, scale=scale)


class PowerTail(Hazard):
    """A shifted Pareto distribution, whose arguments are its shape and its scale."""

    def _logpdf(self, x: Array) -> Array:
        a, scale = self._arrays
        return np.log(a) - np.log(scale) - (a + 1) * self._log_growth(x)

    def _log_growth(self, x: Array) -> Array:
        """log(1 + (x - the lower limit) / scale)."""
        scale = self._arrays[1]
        log = np.log1p((np.asarray(x) - self._support.low) / np.asarray(scale))
        return np.where(log < np.inf, log, softplus(np.log(x) - np.log(scale)))

    def _hazard(self, x: Array) -> Array:
        return self._arrays[0] * self._log_growth(x)

    def _mean(self) -> Array:
        a, scale = self._arrays
        return self._support.low + scale / np.maximum(a - 1, 0)

    def _var(self) -> Array:
        a, scale = self._arrays
        return np.square(scale / (a - 1)) * a / np.maximum(a - 2, 0)


class Pareto(PowerTail):
    """The Pareto distribution: P(X > x) = (minimum / x)^shape, for x >= minimum.

    The mean is infinite for shape <= 1, and the variance for shape <= 2.
    """

    domains: ClassVar = {"shape": POSITIVE, "minimum": POSITIVE}

    def __init__(self, shape: Any, minimum: Any, *, size: Any = None) -> None:
        super().__init__(shape=shape, minimum=minimum, size=size)

    @property
    def _support(self) -> Reals:
        return Reals(np.asarray(self._arrays[1]), least=0)

    def _from_hazard(self, hazard: Array) -> Array:
        a, minimum = self._arrays
        return minimum * from_log(hazard / a)

    def _scipy_(self, stats: Any) -> Any:
        a, minimum = self._plain(*self._arrays)
        return stats.pareto(a, scale=minimum)


class Lomax(PowerTail):
    """The Lomax distribution: P(X > x) = (1 + x / scale)^-shape, for x >= 0.

    It is an exponential whose rate is Gamma(shape, rate=scale). The mean is infinite for
    shape <= 1, and the variance for shape <= 2.
    """

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}

    def __init__(self, shape: Any, scale: Any, *, size: Any = None) -> None:
        super().__init__(shape=shape, scale=scale, size=size)

    def _from_hazard(self, hazard: Array) -> Array:
        a, scale = self._arrays
        growth = hazard / a
        return scale * from_log(growth + log1mexp(-growth))

    def _scipy_(self, stats: Any) -> Any:
        a, scale = self._plain(*self._arrays)
        return stats.lomax(a, scale=scale)
