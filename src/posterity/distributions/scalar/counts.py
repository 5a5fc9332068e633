"""Counts of events, and of successes or failures in independent trials."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.arrays.batch import BATCH
from posterity.arrays.inverse_links import exponent_of
from posterity.arrays.linked import Linked, from_log, from_logit
from posterity.core.types import Array
from posterity.distributions.domains import (
    COUNT,
    LIMIT,
    LOGARITHM,
    NON_NEGATIVE,
    NONZERO_PROBABILITY,
    POSITIVE,
    PROBABILITY,
)
from posterity.distributions.float_limits import HUGE
from posterity.distributions.scalar.family import COUNTS, Scalar, cancels, one_of
from posterity.distributions.structure import Shape
from posterity.distributions.support import Integers
from posterity.numerics.gamma import (
    floored,
    has_underflowed,
    log_binomial,
    log_choose,
    log_gamma,
    log_poisson,
)
from posterity.numerics.incomplete import (
    beta_tail,
    gamma_tail,
    log_beta_tail,
    log_gamma_tail,
)
from posterity.numerics.special import special
from posterity.numerics.sums import (
    log_gamma_ratio_total,
    log_odds_total,
    total,
    weighted_total,
)
from posterity.numerics.variates import (
    as_integers,
    binomial_variates,
    gamma_variates,
    poisson_variates,
)

_LISTED_SDS = 10  # a list of values reaches this many standard deviations, plus as many values
_LONGEST_REACH = 500  # past this many values each side of the mean, a search is quicker
_LISTED_MASS_ERROR = 1e-10  # a list that misses more mass than this is not used
_NEAR_TIE = 1e-9  # ten times that: a level so close to a step of the CDF needs the exact search
_LEAST_LISTED_TAIL = 1e-8  # and so does a tail that is not well above it
_POISSON_LIMIT = 1e100  # a larger r changes no digit of a tail, and overflows in SciPy's formula


class Count(Scalar):
    """A family of whole numbers with formulas for its moments."""

    discrete = True

    def _rough_quantile_(self, p: Array, upper: bool) -> Array:
        reach = np.sqrt(self._var()) * special.ndtri(p)
        return self._mean() + (-reach if upper else reach)

    def _inverse_tail(self, p: Array, upper: bool) -> Array:
        if self._listed is not None:
            values, cdf = self._listed
            level = 1 - p if upper else p
            first, second = cdf.searchsorted(level - _NEAR_TIE), cdf.searchsorted(level + _NEAR_TIE)
            central = (p > _LEAST_LISTED_TAIL) & (p < 1 - _LEAST_LISTED_TAIL)
            if (first == second).all() and central.all():
                return values[first]
        return super()._inverse_tail(p, upper)

    @cached_property
    def _listed(self) -> tuple[Array, Array] | None:
        """The values and their CDF, for one narrow distribution: far quicker than a search."""
        if any(raw.size > 1 for raw in self._arrays) or self.core.batch_shape:
            return None
        mean, reach = self._mean().item(), _LISTED_SDS * np.sqrt(self._var().item()) + _LISTED_SDS
        if not reach < _LONGEST_REACH or mean > 2**52:
            return None
        support = self.core.scalar_support
        low, high = np.maximum(support.low, mean - reach), np.minimum(support.high, mean + reach)
        values = np.arange(np.floor(low.item()), np.ceil(high.item()) + 1)
        cdf = np.exp(self._logpdf(values[None])[0]).cumsum()
        return (values, cdf) if abs(cdf[-1] - 1) < _LISTED_MASS_ERROR else None


class Poisson(Count):
    """The Poisson distribution: P(k) = mean^k exp(-mean) / k!.

    Give `mean`, which may be 0, or `log_mean`.
    """

    domains: ClassVar = {"mean": NON_NEGATIVE, "log_mean": LOGARITHM}
    _support = COUNTS

    def __init__(self, mean: Any = None, *, log_mean: Any = None, size: Any = None) -> None:
        super().__init__(**one_of(self, (), mean=mean, log_mean=log_mean), size=size)

    @property
    def _canonical_(self) -> dict[str, Array]:
        return {"mean": self._mean()}

    def _logpdf(self, x: Array) -> Array:
        return log_poisson(x, self._mean())

    def _summed_logpdf_(self, x: Array) -> Array:
        if cancels(x):
            return super()._summed_logpdf_(x)
        given, shape = self._arrays[0], self._summed_shape_(x)
        is_log = "log_mean" in self.core.arguments
        log_mean = given if is_log else exponent_of(self.core.arguments["mean"]._form)
        mean = np.exp(given) if is_log else given
        log_mean = np.log(given) if log_mean is None else log_mean
        kernel = weighted_total(x, log_mean, shape) - total(mean, shape)
        return kernel - total(log_gamma(x + 1), shape)

    def _tail(self, x: Array, upper: bool) -> Array:
        return gamma_tail(x + 1, self._mean(), not upper)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return log_gamma_tail(x + 1, self._mean(), not upper)

    def _mean(self) -> Array:
        given = self._arrays[0]
        return from_log(np.asarray(given)) if "log_mean" in self.core.arguments else given

    _var = _mean

    def _mode(self) -> Array:
        return first_peak(self._mean())

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return poisson_variates(rng, self._mean(), shape)

    def _scipy_(self, stats: Any) -> Any:
        return stats.poisson(*self._plain(self._mean()))


class Trials(Count, ABC):
    """A count in independent trials, whose last argument is `p` or `log_odds`."""

    @property
    def _chances(self) -> tuple[Array, Array]:
        """p and 1 - p."""
        given = self._arrays[-1]
        if "p" in self.core.arguments:
            return given, 1 - given
        return from_logit(np.asarray(given)), from_logit(-np.asarray(given))

    @abstractmethod
    def _cdf_as_beta(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """The arguments of the `beta_tail` that equals P(X <= x)."""

    def _as_beta(self, x: Array, upper: bool) -> tuple[Array, Array, Array, Array]:
        a, b, share, rest = self._cdf_as_beta(x)
        return (b, a, rest, share) if upper else (a, b, share, rest)

    def _tail(self, x: Array, upper: bool) -> Array:
        return beta_tail(*self._as_beta(x, upper))

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return log_beta_tail(*self._as_beta(x, upper))

    def _summed_chances(self, successes: Array, failures: Array, shape: Shape) -> Array:
        """The total of successes log p + failures log(1 - p)."""
        given = self._arrays[-1]
        if "p" not in self.core.arguments:
            return log_odds_total(successes, failures, np.asarray(given), shape)
        rising = weighted_total(successes, np.log(given), shape)
        return rising + weighted_total(failures, np.log1p(-given), shape)


class Successes(Trials):
    """The number of successes in a fixed number of trials."""

    domains: ClassVar = {"n": COUNT, "p": PROBABILITY, "log_odds": LIMIT}

    @property
    def _n(self) -> Array:
        return self._arrays[0] if "n" in self.core.arguments else np.ones((1, 1))

    @property
    def _canonical_(self) -> dict[str, Array]:
        return dict(zip("npq", (self._n, *self._chances), strict=True))

    @property
    def _support(self) -> Integers:
        return Integers(0, self._n)

    def _logpdf(self, x: Array) -> Array:
        return log_binomial(x, self._n - x, *self._chances)

    def _summed_logpdf_(self, x: Array) -> Array:
        n, shape = self._n, self._summed_shape_(x)
        if cancels(n):
            return super()._summed_logpdf_(x)
        summed = self._summed_chances(x, n - x, shape)
        return summed + total(log_choose(n, x), shape) if "n" in self.core.arguments else summed

    def _cdf_as_beta(self, x: Array) -> tuple[Array, Array, Array, Array]:
        p, q = self._chances
        return self._n - x, x + 1, q, p

    def _mean(self) -> Array:
        return self._n * self._chances[0]

    def _var(self) -> Array:
        return self._mean() * self._chances[1]

    def _mode(self) -> Array:
        return first_peak((self._n + 1) * self._chances[0])

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return binomial_variates(rng, self._n, *self._chances, shape)


class Bernoulli(Successes):
    """1 with probability `p`, else 0. Give `p`, or `log_odds` = log(p / (1 - p))."""

    def __init__(self, p: Any = None, *, log_odds: Any = None, size: Any = None) -> None:
        super().__init__(**one_of(self, (), p=p, log_odds=log_odds), size=size)

    def _scipy_(self, stats: Any) -> Any:
        return stats.bernoulli(*self._plain(self._chances[0]))


class Binomial(Successes):
    """Successes in `n` trials: P(k) = C(n, k) p^k (1 - p)^(n - k).

    Give `p`, or `log_odds` = log(p / (1 - p)).
    """

    def __init__(self, n: Any, p: Any = None, *, log_odds: Any = None, size: Any = None) -> None:
        super().__init__(n=n, **one_of(self, (), p=p, log_odds=log_odds), size=size)

    def _scipy_(self, stats: Any) -> Any:
        return stats.binom(*self._plain(as_integers(self._n), self._chances[0]))


class Failures(Trials):
    """The number of failures before a fixed number of successes."""

    domains: ClassVar = {"r": POSITIVE, "p": NONZERO_PROBABILITY}
    _support = COUNTS

    @property
    def _r(self) -> Array:
        return np.asarray(self._arrays[0]) if "r" in self.core.arguments else np.ones((1, 1))

    def _logpdf(self, x: Array) -> Array:
        r, less = floored(self._arrays[0]) if "r" in self.core.arguments else (self._r, 0.0)
        result = log_binomial(r, x, *self._chances) - np.log1p(x / r) + (x > 0) * less
        if (r > HUGE).any():  # the Poisson limit, from logarithms that outlast an overflow
            log_mean = np.log(self._arrays[0]) + np.log(self._chances[1])
            result = np.where(r > HUGE, x * log_mean - np.exp(log_mean) - log_gamma(x + 1), result)
        return result

    def _summed_logpdf_(self, x: Array) -> Array:
        r, shape = self._r, self._summed_shape_(x)
        if cancels(x) or has_underflowed(self._arrays[0]) or (r > HUGE).any():
            return super()._summed_logpdf_(x)
        ways = log_gamma_ratio_total(r, x, shape) - total(log_gamma(x + 1), shape)
        return self._summed_chances(r, x, shape) + ways

    def _cdf_as_beta(self, x: Array) -> tuple[Array, Array, Array, Array]:
        return self._r, x + 1, *self._chances

    @property
    def _odds_against(self) -> Array:
        p, q = self._chances
        return q / p

    def _mean(self) -> Array:
        return self._r * self._odds_against

    def _var(self) -> Array:
        return self._mean() / self._chances[0]

    def _mode(self) -> Array:
        return first_peak((self._r - 1) * self._odds_against)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return poisson_variates(
            rng, gamma_variates(rng, self._r, shape) * self._odds_against, shape
        )

    def _scipy_(self, stats: Any) -> Any:
        return stats.nbinom(*self._plain(self._r, self._chances[0]))


class NegativeBinomial(Failures):
    """Failures before the `r`th success: P(k) = Γ(r + k) / (Γ(r) k!) p^r (1 - p)^k.

    `r` may be any positive number. Give `p`, or the `mean`, which is r (1 - p) / p. The variance is
    mean + mean² / r, so a large `r` is nearly Poisson.
    """

    domains: ClassVar = {**Failures.domains, "mean": NON_NEGATIVE}

    def __init__(self, r: Any, p: Any = None, *, mean: Any = None, size: Any = None) -> None:
        super().__init__(r=r, **one_of(self, (), p=p, mean=mean), size=size)

    @property
    def _by_mean(self) -> bool:
        return "mean" in self.core.arguments

    @property
    def _canonical_(self) -> dict[str, Array]:
        return {"r": self._arrays[0], "p": self._chances[0], "mean": self._mean()}

    @property
    def _log_odds_against(self) -> Array:
        return np.log(self._arrays[1]) - np.log(self._arrays[0])

    @property
    def _chances(self) -> tuple[Array, Array]:
        if not self._by_mean:
            return super()._chances
        r, mean = map(np.asarray, self._arrays)
        log_odds = self._log_odds_against
        p, q = from_logit(-log_odds), from_logit(log_odds)
        if isinstance(p, Linked) or isinstance(q, Linked) or np.isinf(r + mean).any():
            return p, q
        return r / (r + mean), mean / (r + mean)  # a few times more precise

    def _cdf_as_beta(self, x: Array) -> tuple[Array, Array, Array, Array]:
        if not self._by_mean or not (self._r > _POISSON_LIMIT).any():
            return super()._cdf_as_beta(x)
        r = BATCH.wrap(np.minimum(self._r, _POISSON_LIMIT))
        return NegativeBinomial(r, mean=BATCH.wrap(self._arrays[1]))._cdf_as_beta(x)

    def _summed_chances(self, successes: Array, failures: Array, shape: Shape) -> Array:
        if not self._by_mean:
            return super()._summed_chances(successes, failures, shape)
        # In this order, no term grows with r.
        return log_odds_total(failures, successes, self._log_odds_against, shape)

    @property
    def _odds_against(self) -> Array:
        return self._arrays[1] / self._arrays[0] if self._by_mean else super()._odds_against

    def _mean(self) -> Array:
        return self._arrays[1] if self._by_mean else super()._mean()


class Geometric(Failures):
    """Failures before the first success: P(k) = p (1 - p)^k, for k from 0."""

    def __init__(self, p: Any, *, size: Any = None) -> None:
        super().__init__(p=p, size=size)


def first_peak(threshold: Array) -> Array:
    """The mode of a mass that rises into every k below `threshold`."""
    return np.maximum(np.ceil(np.asarray(threshold)) - 1, 0)
