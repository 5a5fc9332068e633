"""Models of one or two parameters, drawn at random, each stated twice: for posterity and by hand.

A model's number fixes its family, its data and its priors. The data have awkward locations, scales
and sizes, and sometimes outliers. The priors take no notice of the data, so they often conflict.
The statement by hand is for the oracle. It takes a positive parameter as its logarithm and a
probability as its logit, so it keeps its digits however far out a vague prior goes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy import exp, log
from scipy import special, stats
from scipy.special import betaln, gammaln, log_expit, log_ndtr

import posterity as po

REAL, POSITIVE, UNIT = "real", "positive", "unit"
COORDINATES = {REAL: lambda x: x, POSITIVE: log, UNIT: lambda x: log(x) - np.log1p(-x)}

_SET_SIZE = 1_000_000  # each million numbers has its own families and priors
_DISTINCT = 12  # larger data sets repeat this many rows, which keeps the oracle quick


@dataclass
class Prior:
    distribution: po.Distribution
    log_density: Callable  # of the coordinate
    landmarks: list  # (centre, width) of each of its features


@dataclass
class Likelihood:
    function: Callable
    data: np.ndarray
    log_terms: Callable  # of the coordinates, which have a last axis of length 1
    truth: dict  # by parameter: its kind, and the value that made the data
    copies: int = 1
    nodes: dict = field(default_factory=dict)  # by parameter: more places for the oracle to start
    priors: dict = field(default_factory=dict)  # those that are not drawn at random
    integrated: dict = field(default_factory=dict)  # the priors of what `log_terms` integrates out


@dataclass
class RandomModel:
    family: str
    likelihood: Likelihood
    priors: dict

    @classmethod
    def numbered(cls, number):
        rng = np.random.default_rng(number)
        families, priors = SETS[number // _SET_SIZE]
        family = families[number % len(families)]
        likelihood = family(rng)
        chosen = {
            name: likelihood.priors.get(name) or _one_of(rng, priors[kind])(rng)
            for name, (kind, _) in likelihood.truth.items()
        }
        return cls(family.__name__, likelihood, chosen)

    @property
    def model(self):
        priors = {name: prior.distribution for name, prior in self.priors.items()}
        return po.Model(self.likelihood.function, **priors, **self.likelihood.integrated)

    def log_density(self, *u):
        terms = self.likelihood.log_terms(*(x[..., None] for x in u))
        priors = (prior.log_density(x) for prior, x in zip(self.priors.values(), u, strict=True))
        return self.likelihood.copies * terms.sum(axis=-1) + sum(priors)

    def nodes(self):
        """For each coordinate, points on every scale around the truth and the prior's features."""
        result = []
        for name, (kind, truth) in self.likelihood.truth.items():
            around = np.r_[0, 4.0 ** np.arange(-2, 24 if kind == REAL else 9)]
            parts = [COORDINATES[kind](truth) + np.r_[around, -around]]
            parts += [c + w * np.arange(-6, 7, 1.5) for c, w in self.priors[name].landmarks]
            result.append(np.unique(np.concatenate([*parts, self.likelihood.nodes.get(name, [])])))
        return result

    def __str__(self):
        priors = ", ".join(f"{name}={prior.distribution!r}" for name, prior in self.priors.items())
        return f"{self.family}, {self.likelihood.data.size} observations, {priors}"


def _one_of(rng, choices):
    return choices[rng.integers(len(choices))]


def _magnitude(rng, low, high):
    return 10 ** rng.uniform(low, high)


def _size(rng):
    """How many distinct rows, and how many copies of each."""
    n = _one_of(rng, [3, 5, 8, _DISTINCT, _DISTINCT])
    return n, _one_of(rng, [1, 4, 16]) if n == _DISTINCT else 1


def _outlying(rng, noise):
    """One time in three, some of the noise is many times too large."""
    if rng.random() < 1 / 3:
        count = _one_of(rng, [1, 1, len(noise) // 2])
        noise[:count] += _one_of(rng, [-1, 1]) * _magnitude(rng, 0.7, 3)
    return noise


def _likelihood(function, y, copies, log_terms, truth, **more):
    return Likelihood(function, np.tile(y, (copies, 1)), log_terms, truth, copies, **more)


# Priors.


def _log_normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - log(sd) - 0.5 * log(2 * np.pi)


def _log_t(x, df):
    return -betaln(df / 2, 0.5) - 0.5 * log(df) - (df + 1) / 2 * np.log1p(x * x / df)


def _log_gamma_of_log(u, shape, log_rate):
    return shape * (u + log_rate) - exp(u + log_rate) - gammaln(shape)


def normal_prior(rng):
    sd = _one_of(rng, [1, 1, 10, 100, 1e3, 1e5])
    return Prior(po.Normal(0, sd), lambda u: _log_normal(u, 0, sd), [(0, sd)])


def student_prior(rng):
    df, centre, s = _one_of(rng, [1, 3, 7]), _one_of(rng, [0, 0, 20]), _one_of(rng, [0.1, 2.5, 10])
    return Prior(
        po.StudentT(df, centre, s), lambda u: _log_t((u - centre) / s, df) - log(s), [(centre, s)]
    )


def flat_prior(rng):
    return Prior(po.Flat(), np.zeros_like, [])


def spike_prior(rng):
    centre, narrow = _one_of(rng, [0, 0, 1]), _magnitude(rng, -6, -1)
    weight, wide = _one_of(rng, [0.5, 0.1, 1e-4]), _one_of(rng, [1, 10, 1000])
    return Prior(
        po.Mixture([po.Normal(centre, narrow), po.Normal(0, wide)], [weight, 1 - weight]),
        lambda u: np.logaddexp(
            log(weight) + _log_normal(u, centre, narrow), log(1 - weight) + _log_normal(u, 0, wide)
        ),
        [(centre, narrow), (0, wide)],
    )


def gamma_prior(rng):
    shape, rate = _one_of(rng, [(0.001, 0.001), (0.001, 0.001), (0.01, 0.01), (1, 1), (2, 0.1)])
    return Prior(
        po.Gamma(shape, rate=rate),
        lambda u: _log_gamma_of_log(u, shape, log(rate)),
        [(-log(rate), 1)],
    )


def inverse_gamma_prior(rng):
    shape, scale = _one_of(rng, [(0.1, 0.1), (1, 1), (3, 2)])
    return Prior(
        po.InverseGamma(shape, scale=scale),
        lambda u: _log_gamma_of_log(-u, shape, log(scale)),
        [(log(scale), 1)],
    )


def half_normal_prior(rng):
    s = _one_of(rng, [1, 10, 100])
    return Prior(po.HalfNormal(s), lambda u: log(2) + _log_normal(exp(u), 0, s) + u, [(log(s), 1)])


def half_cauchy_prior(rng):
    s = _one_of(rng, [1, 5, 25])
    return Prior(
        po.HalfCauchy(s),
        lambda u: log(2 / np.pi) - np.logaddexp(u - log(s), log(s) - u),
        [(log(s), 1)],
    )


def log_normal_prior(rng):
    sd = _one_of(rng, [0.3, 1, 3])
    return Prior(po.LogNormal(0, sd), lambda u: _log_normal(u, 0, sd), [(0, sd)])


def flat_positive_prior(rng):
    return Prior(po.Flat(low=0), lambda u: u, [(690, 3)])


def beta_prior(rng):
    a, b = _one_of(rng, [(1, 1), (0.5, 0.5), (0.01, 0.01), (2, 200), (50, 5)])
    return Prior(
        po.Beta(a, b), lambda u: a * log_expit(u) + b * log_expit(-u) - betaln(a, b), [(0, 1)]
    )


def _uniform_prior(low, high):
    return Prior(
        po.Uniform(low, high),
        lambda u: np.where((u >= low) & (u <= high), -log(high - low), -np.inf),
        [],
    )


PRIORS = {
    REAL: [*[normal_prior] * 4, *[student_prior] * 2, flat_prior, spike_prior],
    POSITIVE: [
        *[gamma_prior] * 3,
        inverse_gamma_prior,
        half_normal_prior,
        half_cauchy_prior,
        log_normal_prior,
        flat_positive_prior,
    ],
    UNIT: [beta_prior],
}


# Families of a location and a scale.


def _located(rng, noise):
    """Data, with their number of copies, location and scale."""
    (n, copies), scale = _size(rng), _magnitude(rng, -2, 2.5)
    location = _one_of(rng, [0, 1, 1, -1]) * _magnitude(rng, 0, 3.5)
    return location + scale * _outlying(rng, noise(n)), copies, location, scale


def _location_scale(rng, family, log_standard, noise):
    y, copies, location, scale = _located(rng, noise)
    return _likelihood(
        lambda s, mu: family(mu, s),
        y,
        copies,
        lambda s, mu: log_standard((y - mu) * exp(-s)) - s,
        {"s": (POSITIVE, scale), "mu": (REAL, location)},
        nodes={"mu": y + 1e-3 * scale, "s": log(y.std()) + np.arange(-8, 3.0)},
    )


def normal(rng):
    return _location_scale(rng, po.Normal, _log_normal, rng.standard_normal)


def student(rng):
    return _location_scale(
        rng, lambda *args: po.StudentT(4, *args), lambda x: _log_t(x, 4), rng.standard_normal
    )


def cauchy(rng):
    return _location_scale(rng, po.Cauchy, lambda x: _log_t(x, 1), rng.standard_cauchy)


def logistic(rng):
    return _location_scale(
        rng, po.Logistic, lambda x: -abs(x) - 2 * np.log1p(exp(-abs(x))), rng.standard_normal
    )


def laplace(rng):
    return _location_scale(rng, po.Laplace, lambda x: -abs(x) - log(2), rng.standard_normal)


def cauchy_location(rng):
    y, copies, location, s = _located(rng, rng.standard_cauchy)
    return _likelihood(
        lambda mu: po.Cauchy(mu, s),
        y,
        copies,
        lambda mu: _log_t((y - mu) / s, 1) - log(s),
        {"mu": (REAL, location)},
        nodes={"mu": y},
    )


def degrees_of_freedom(rng):
    y, copies, location, s = _located(rng, lambda n: rng.standard_t(3, n))

    def log_terms(df, mu):
        return _log_t((y - mu) / s, exp(df.clip(-600, 40))) - log(s) + np.minimum(df + 600, 0)

    truth = {"df": (POSITIVE, 3), "mu": (REAL, location)}
    return _likelihood(
        lambda df, mu: po.StudentT(df, mu, s), y, copies, log_terms, truth, nodes={"mu": y}
    )


# Families of positive data, of shares and of counts.


def _positive(rng, noise):
    (n, copies), scale = _size(rng), _magnitude(rng, -3, 4)
    y = scale * noise(n)
    y[0] *= _one_of(rng, [1, 1, 1, 30, 1e-3])
    return y, copies, scale


def gamma(rng):
    shape = _magnitude(rng, -0.5, 2)
    y, copies, scale = _positive(rng, lambda n: rng.gamma(shape, size=n))
    return _likelihood(
        lambda a, rate: po.Gamma(a, rate=rate),
        y,
        copies,
        lambda a, rate: _log_gamma_of_log(log(y), exp(a), rate) - log(y),
        {"a": (POSITIVE, shape), "rate": (POSITIVE, 1 / scale)},
    )


def weibull(rng):
    shape = _magnitude(rng, -0.4, 1.2)
    y, copies, scale = _positive(rng, lambda n: rng.weibull(shape, n))

    def log_terms(k, s):
        power = exp(k) * (log(y) - s)
        return k - log(y) + power - exp(power)

    truth = {"k": (POSITIVE, shape), "s": (POSITIVE, scale)}
    return _likelihood(lambda k, s: po.Weibull(k, s), y, copies, log_terms, truth)


def log_normal(rng):
    sigma = _magnitude(rng, -1.5, 0.5)
    y, copies, scale = _positive(rng, lambda n: rng.lognormal(0, sigma, n))
    return _likelihood(
        lambda s, mu: po.LogNormal(mu, s),
        y,
        copies,
        lambda s, mu: _log_normal((log(y) - mu) * exp(-s)) - s - log(y),
        {"s": (POSITIVE, sigma), "mu": (REAL, log(scale))},
    )


def exponential(rng):
    y, copies, scale = _positive(rng, rng.standard_exponential)
    return _likelihood(
        lambda s: po.Exponential(scale=s),
        y,
        copies,
        lambda s: -s - y * exp(-s),
        {"s": (POSITIVE, scale)},
    )


def upper_limit(rng):
    y, copies, _ = _positive(rng, rng.random)
    return _likelihood(
        lambda top: po.Uniform(0, top),
        y,
        copies,
        lambda top: np.where(top >= log(y), -top, -np.inf),
        {"top": (POSITIVE, y.max())},
    )


def beta(rng):
    (n, copies), a, b = _size(rng), _magnitude(rng, -0.3, 2), _magnitude(rng, -0.3, 3)
    y = rng.beta(a, b, n)

    def log_terms(a, b):
        return (exp(a) - 1) * log(y) + (exp(b) - 1) * np.log1p(-y) - betaln(exp(a), exp(b))

    truth = {"a": (POSITIVE, a), "b": (POSITIVE, b)}
    return _likelihood(lambda a, b: po.Beta(a, b), y, copies, log_terms, truth)


def _log_poisson(y, log_mean):
    return y * log_mean - exp(log_mean) - gammaln(y + 1)


def _log_binomial(y, n, log_p, log_q):
    ways = -betaln(y + 1, n - y + 1) - log(n + 1)
    return ways + np.where(y > 0, y * log_p, 0) + np.where(y < n, (n - y) * log_q, 0)


def poisson(rng):
    (n, copies), mean = _size(rng), _magnitude(rng, -2, 6)
    y = rng.poisson(mean, n)
    return _likelihood(
        lambda m: po.Poisson(m), y, copies, lambda m: _log_poisson(y, m), {"m": (POSITIVE, mean)}
    )


def binomial(rng):
    (n, copies), trials = _size(rng), _one_of(rng, [1, 10, 1000, 10**6])
    p = special.expit(rng.normal(0, 4))
    y = rng.binomial(trials, p, n)
    return _likelihood(
        lambda p: po.Binomial(trials, p),
        y,
        copies,
        lambda p: _log_binomial(y, trials, log_expit(p), log_expit(-p)),
        {"p": (UNIT, p)},
    )


def negative_binomial(rng):
    (n, copies), mean, a = _size(rng), _magnitude(rng, 0, 3), _magnitude(rng, -1.5, 0.5)
    y = rng.negative_binomial(1 / a, 1 / (1 + a * mean), n)

    def log_terms(a, m):
        a = np.maximum(a, -60)  # already a Poisson, to every digit
        r = exp(-a)
        return y * log_expit(a + m) + r * log_expit(-a - m) - betaln(r, y + 1) - log(r + y)

    truth = {"a": (POSITIVE, a), "m": (POSITIVE, mean)}
    return _likelihood(
        lambda a, m: po.NegativeBinomial(1 / a, 1 / (1 + a * m)), y, copies, log_terms, truth
    )


# Regressions.


def _covariate(rng):
    """A covariate, perhaps far from centred; its copies; and a line through its middle."""
    (n, copies), spread = _size(rng), _magnitude(rng, -1, 2)
    centre, slope = spread * _one_of(rng, [0, 0, 3, 30]), rng.normal() / spread
    x = centre + spread * rng.standard_normal(n)
    return x, copies, {"b": (REAL, slope), "a": (REAL, rng.normal() - slope * centre)}


def _line(truth, x):
    return truth["a"][1] + truth["b"][1] * x


def _binary_regression(rng, family, log_p, log_q):
    x, copies, truth = _covariate(rng)
    trials = np.full(len(x), _one_of(rng, [1, 5, 50, 1000]))
    y = rng.binomial(trials, exp(log_p(_line(truth, x))))
    if rng.random() < 1 / 3:  # one observation far out, on the wrong side
        x[0], trials[0] = x.mean() + x.std() * _one_of(rng, [-40, -10, 10, 40]), 1
        y[0] = _line(truth, x[0]) < 0

    def log_terms(b, a):
        return _log_binomial(y, trials, log_p(a + b * x), log_q(a + b * x))

    return _likelihood(lambda b, a: family(trials, a + b * x), y, copies, log_terms, truth)


def logit_link(rng):
    family = _one_of(
        rng,
        [
            lambda n, eta: po.Binomial(n, log_odds=eta),
            lambda n, eta: po.Binomial(n, po.expit(eta)),
            lambda n, eta: po.Binomial(n, 1 / (1 + exp(-eta))),
            lambda n, eta: po.Binomial(n, exp(eta) / (1 + exp(eta))),
        ],
    )
    return _binary_regression(rng, family, log_expit, lambda eta: log_expit(-eta))


def probit_link(rng):
    cdf = _one_of(rng, [po.Normal(0, 1).cdf, special.ndtr])
    return _binary_regression(
        rng, lambda n, eta: po.Binomial(n, cdf(eta)), log_ndtr, lambda eta: log_ndtr(-eta)
    )


def log_log_link(rng):
    return _binary_regression(
        rng,
        lambda n, eta: po.Binomial(n, 1 - exp(-exp(eta))),
        lambda eta: np.where(eta < -40, eta, log(-np.expm1(-exp(eta)))),
        lambda eta: -exp(eta),
    )


def log_link(rng):
    x, copies, truth = _covariate(rng)
    y = rng.poisson(exp(_line(truth, x)) * _magnitude(rng, 0, 3))
    return _likelihood(
        lambda b, a: po.Poisson(exp(a + b * x)),
        y,
        copies,
        lambda b, a: _log_poisson(y, a + b * x),
        truth,
    )


def robust_line(rng):
    x, copies, truth = _covariate(rng)
    s = _magnitude(rng, -2, 0.5)
    y = _line(truth, x) + s * _outlying(rng, rng.standard_normal(len(x)))
    return _likelihood(
        lambda b, a: po.StudentT(4, a + b * x, s),
        y,
        copies,
        lambda b, a: _log_t((y - a - b * x) / s, 4) - log(s),
        truth,
    )


def wave(rng):
    """A period and two normal amplitudes, which the oracle integrates out by formula."""
    span, longest, period = _magnitude(rng, 1.5, 3), 100, _magnitude(rng, 0.1, 1.7)
    t = rng.uniform(0, span, 40)
    y = rng.uniform(1.5, 4) * np.sin(2 * np.pi * t / period + rng.uniform(0, 7))
    y += rng.standard_normal(40)

    def function(period, a, b):
        angle = 2 * np.pi * t / period
        return po.Normal(a * np.sin(angle) + b * np.cos(angle), 1)

    def log_terms(period):
        angle = 2 * np.pi * t / period
        X = 5 * np.stack([np.sin(angle), np.cos(angle)], axis=-2)
        precision, shift = X @ X.swapaxes(-1, -2) + np.eye(2), (X @ y)[..., None]
        gain = (shift * np.linalg.solve(precision, shift)).sum(axis=(-2, -1))
        return (_log_normal(y).sum() + (gain - np.linalg.slogdet(precision)[1]) / 2)[..., None]

    return Likelihood(
        function,
        y,
        log_terms,
        {"period": (REAL, period)},
        nodes={"period": 1 / np.linspace(1 / longest, 1, int(10 * span))},
        priors={"period": _uniform_prior(1, longest)},
        integrated={"a": po.Normal(0, 5), "b": po.Normal(0, 5)},
    )


FAMILIES = [
    *(normal, student, cauchy, logistic, laplace, cauchy_location, degrees_of_freedom),
    *(gamma, weibull, log_normal, exponential, upper_limit, beta),
    *(poisson, binomial, negative_binomial),
    *(logit_link, probit_link, log_log_link, log_link, robust_line, wave),
]


# The second set.


def laplace_prior(rng):
    s = _magnitude(rng, -1, 3)
    return Prior(po.Laplace(0, s), lambda u: -abs(u) / s - log(2 * s), [(0, s)])


def logistic_prior(rng):
    centre, s = rng.normal(0, 5), _magnitude(rng, -0.5, 2)
    return Prior(
        po.Logistic(centre, s),
        lambda u: log_expit((u - centre) / s) + log_expit((centre - u) / s) - log(s),
        [(centre, 2 * s)],
    )


def rival_opinions_prior(rng):
    centres, sds, weights = rng.normal(0, 30, 3), 10 ** rng.uniform(-3, 2, 3), [0.9, 0.099, 0.001]
    return Prior(
        po.Mixture([po.Normal(c, s) for c, s in zip(centres, sds, strict=True)], weights),
        lambda u: np.logaddexp.reduce(_log_normal(u[..., None], centres, sds) + log(weights), -1),
        list(zip(centres, sds, strict=True)),
    )


def exponential_prior(rng):
    log_rate = log(_magnitude(rng, -3, 1))
    return Prior(
        po.Exponential(rate=exp(log_rate)),
        lambda u: _log_gamma_of_log(u, 1, log_rate),
        [(-log_rate, 1)],
    )


def lomax_prior(rng):
    shape, s = _one_of(rng, [0.3, 1, 4]), _magnitude(rng, -1, 2)
    return Prior(
        po.Lomax(shape, s),
        lambda u: log(shape) + log_expit(u - log(s)) + shape * log_expit(log(s) - u),
        [(log(s), 2)],
    )


def weibull_prior(rng):
    shape, s = _one_of(rng, [0.05, 0.5, 2]), _magnitude(rng, -1, 2)
    return Prior(
        po.Weibull(shape, s),
        lambda u: log(shape) + _log_gamma_of_log(shape * (u - log(s)), 1, 0),
        [(log(s), 1 / shape)],
    )


def half_student_prior(rng):
    s = _one_of(rng, [0.5, 2.5, 50])
    return Prior(
        po.Truncated(po.StudentT(3, 0, s), low=0),
        lambda u: log(2 / s) + _log_t(exp(u) / s, 3) + u,
        [(log(s), 1)],
    )


def logit_normal_prior(rng):
    mean, sd = rng.normal(0, 2), _one_of(rng, [0.3, 1.5, 30])
    return Prior(po.LogitNormal(mean, sd), lambda u: _log_normal(u, mean, sd), [(mean, sd)])


SECOND_PRIORS = {
    REAL: [laplace_prior, logistic_prior, rival_opinions_prior],
    POSITIVE: [exponential_prior, lomax_prior, weibull_prior, half_student_prior],
    UNIT: [logit_normal_prior],
}


def contaminated_normal(rng):
    def log_standard(x):
        return np.logaddexp(log(0.9) + _log_normal(x), log(0.1) + _log_normal(x, 0, 10))

    def family(mu, s):
        return po.Mixture([po.Normal(mu, s), po.Normal(mu, 10 * s)], [0.9, 0.1])

    return _location_scale(rng, family, log_standard, rng.standard_normal)


def inverse_gamma(rng):
    shape = _magnitude(rng, 0, 1.5)
    y, copies, scale = _positive(rng, lambda n: 1 / rng.gamma(shape, size=n))
    return _likelihood(
        lambda a, s: po.InverseGamma(a, scale=s),
        y,
        copies,
        lambda a, s: _log_gamma_of_log(-log(y), exp(a), s) - log(y),
        {"a": (POSITIVE, shape), "s": (POSITIVE, scale)},
    )


def lomax(rng):
    shape = _magnitude(rng, -0.3, 1)
    y, copies, scale = _positive(rng, lambda n: rng.pareto(shape, n))
    return _likelihood(
        lambda a, s: po.Lomax(a, s),
        y,
        copies,
        lambda a, s: a - s + (exp(a) + 1) * log_expit(s - log(y)),
        {"a": (POSITIVE, shape), "s": (POSITIVE, scale)},
    )


def half_cauchy(rng):
    y, copies, scale = _positive(rng, lambda n: abs(rng.standard_cauchy(n)))
    return _likelihood(
        lambda s: po.HalfCauchy(s),
        y,
        copies,
        lambda s: log(2 / np.pi / y) - np.logaddexp(s - log(y), log(y) - s),
        {"s": (POSITIVE, scale)},
    )


def censored_exponential(rng):
    y, copies, scale = _positive(rng, rng.standard_exponential)
    end = scale * _magnitude(rng, -1, 0.5)
    y = np.minimum(y, end)
    return _likelihood(
        lambda rate: po.Censored(po.Exponential(rate=rate), high=end),
        y,
        copies,
        lambda rate: (y < end) * rate - y * exp(rate),
        {"rate": (POSITIVE, 1 / scale)},
    )


def logit_normal(rng):
    (n, copies), mean, sd = _size(rng), rng.normal(0, 4), _magnitude(rng, -2, 0.4)
    y = special.expit(rng.normal(mean, sd, n))
    return _likelihood(
        lambda s, mu: po.LogitNormal(mu, s),
        y,
        copies,
        lambda s, mu: _log_normal((special.logit(y) - mu) * exp(-s)) - s - log(y * (1 - y)),
        {"s": (POSITIVE, sd), "mu": (REAL, mean)},
    )


def geometric(rng):
    (n, copies), p = _size(rng), _magnitude(rng, -6, 0)
    y = rng.geometric(p, n) - 1
    return _likelihood(
        lambda p: po.Geometric(p),
        y,
        copies,
        lambda p: log_expit(p) + y * log_expit(-p),
        {"p": (UNIT, p)},
    )


def zero_inflated_poisson(rng):
    (n, copies), mean, p = _size(rng), _magnitude(rng, -0.5, 3), rng.uniform(0.05, 0.9)
    y = rng.poisson(mean, n) * (rng.random(n) > p)
    return _likelihood(
        lambda p, m: po.Mixture([po.Fixed(0), po.Poisson(m)], [p, 1 - p]),
        y,
        copies,
        lambda p, m: np.logaddexp(log(y == 0) + log_expit(p), log_expit(-p) + _log_poisson(y, m)),
        {"p": (UNIT, p), "m": (POSITIVE, mean)},
    )


def cauchit_link(rng):
    def log_p(eta):
        return log(np.arctan2(1, -eta) / np.pi)

    return _binary_regression(
        rng, lambda n, eta: po.Binomial(n, po.Cauchy(0, 1).cdf(eta)), log_p, lambda eta: log_p(-eta)
    )


def _curve(rng, curve):
    """A height, and a constant with the units of x, seen through noise of a known size."""
    (n, copies), height, constant = _size(rng), _magnitude(rng, -1, 3), _magnitude(rng, -2, 3)
    x, s = constant * rng.lognormal(rng.normal(0, 1.5), 1, n), height * _magnitude(rng, -2, -0.5)
    y = height * curve(x / constant) + s * _outlying(rng, rng.standard_normal(n))
    return _likelihood(
        lambda k, top: po.StudentT(7, top * curve(x / k), s),
        y,
        copies,
        lambda k, top: _log_t((y - top * curve(x * exp(-k.clip(-600, 600)))) / s, 7) - log(s),
        {"k": (POSITIVE, constant), "top": (REAL, height)},
    )


def michaelis_menten(rng):
    return _curve(rng, lambda x: x / (1 + x))


def decay(rng):
    return _curve(rng, lambda x: exp(-x))


SECOND_FAMILIES = [
    *(contaminated_normal, inverse_gamma, lomax, half_cauchy, censored_exponential, logit_normal),
    *(geometric, zero_inflated_poisson, cauchit_link, michaelis_menten, decay),
]


# The third set.


def two_sided_prior(rng):
    centre, s = _magnitude(rng, -1, 2), _magnitude(rng, -2, 1)
    return Prior(
        po.Mixture([po.Cauchy(-centre, s), po.Cauchy(centre, s)]),
        lambda u: np.logaddexp(*(_log_t((u + c) / s, 1) for c in (centre, -centre))) - log(2 * s),
        [(-centre, s), (centre, s)],
    )


def informative_prior(rng):
    centre, sd = rng.normal(0, 10), _magnitude(rng, -1.5, 0.5)
    return Prior(po.Normal(centre, sd), lambda u: _log_normal(u, centre, sd), [(centre, sd)])


def beta_prime_prior(rng):
    a, b = _one_of(rng, [0.1, 0.5, 3]), _one_of(rng, [0.2, 0.5, 3])
    return Prior(
        po.BetaPrime(a, b), lambda u: a * log_expit(u) + b * log_expit(-u) - betaln(a, b), [(0, 2)]
    )


def inverse_chi_squared_prior(rng):
    df, var = _one_of(rng, [0.5, 2, 10]), _magnitude(rng, -2, 2)
    return Prior(
        po.ScaledInverseChiSquared(df, var=var),
        lambda u: _log_gamma_of_log(-u, df / 2, log(df * var / 2)),
        [(log(var), 1)],
    )


def two_scales_prior(rng):
    far, sd = rng.normal(0, 6), _magnitude(rng, -3, 0)
    return Prior(
        po.Mixture([po.LogNormal(0, 1), po.LogNormal(far, sd)], [0.99, 0.01]),
        lambda u: np.logaddexp(log(0.99) + _log_normal(u), log(0.01) + _log_normal(u, far, sd)),
        [(0, 1), (far, sd)],
    )


THIRD_PRIORS = {
    REAL: [two_sided_prior, informative_prior],
    POSITIVE: [beta_prime_prior, inverse_chi_squared_prior, two_scales_prior],
}


def half_normal(rng):
    y, copies, scale = _positive(rng, lambda n: abs(rng.standard_normal(n)))
    return _likelihood(
        lambda s: po.HalfNormal(s),
        y,
        copies,
        lambda s: log(2) + _log_normal(y * exp(-s)) - s,
        {"s": (POSITIVE, scale)},
    )


def pareto(rng):
    shape = _magnitude(rng, -0.5, 1.5)
    y, copies, _ = _positive(rng, lambda n: 1 + rng.pareto(shape, n))
    least = y.min() / 2
    return _likelihood(
        lambda a: po.Pareto(a, least),
        y,
        copies,
        lambda a: a + exp(a) * log(least / y) - log(y),
        {"a": (POSITIVE, shape)},
    )


def beta_prime(rng):
    (n, copies), a, b = _size(rng), _magnitude(rng, -0.3, 2), _magnitude(rng, -0.3, 2)
    y = rng.gamma(a, size=n) / rng.gamma(b, size=n)

    def log_terms(a, b):
        return (exp(a) - 1) * log(y) - (exp(a) + exp(b)) * np.log1p(y) - betaln(exp(a), exp(b))

    truth = {"a": (POSITIVE, a), "b": (POSITIVE, b)}
    return _likelihood(lambda a, b: po.BetaPrime(a, b), y, copies, log_terms, truth)


def squared_mean(rng):
    (n, copies), root, s = _size(rng), _magnitude(rng, -1, 2), _magnitude(rng, -2, 1)
    y = root**2 + s * _outlying(rng, rng.standard_normal(n))
    return _likelihood(
        lambda r: po.Logistic(r**2, s),
        y,
        copies,
        lambda r: log_expit((y - r**2) / s) + log_expit((r**2 - y) / s) - log(s),
        {"r": (REAL, root)},
        nodes={"r": np.r_[abs(y) ** 0.5, -(abs(y) ** 0.5), -root]},
    )


def gamma_regression(rng):
    x, copies, truth = _covariate(rng)
    y = rng.gamma(3, exp(_line(truth, x)))
    return _likelihood(
        lambda b, a: po.Gamma(3, scale=exp(a + b * x)),
        y,
        copies,
        lambda b, a: _log_gamma_of_log(log(y), 3, -a - b * x) - log(y),
        truth,
    )


def saturation(rng):
    return _curve(rng, np.tanh)


THIRD_FAMILIES = [half_normal, pareto, beta_prime, squared_mean, gamma_regression, saturation]


# The fourth set.


def gumbel_prior(rng):
    centre, s = rng.normal(0, 5), _magnitude(rng, -0.5, 2.5)
    return Prior(
        po.as_distribution(stats.gumbel_r(centre, s)),
        lambda u: _log_gamma_of_log((centre - u) / s, 1, 0) - log(s),
        [(centre, s)],
    )


def robustified_prior(rng):
    centre, s = rng.normal(0, 3), _magnitude(rng, -2, 0)
    return Prior(
        po.Mixture([po.Laplace(centre, s), po.StudentT(2, 0, 30)], [0.8, 0.2]),
        lambda u: np.logaddexp(
            log(0.4 / s) - abs(u - centre) / s, log(0.2 / 30) + _log_t(u / 30, 2)
        ),
        [(centre, s), (0, 30)],
    )


def log_logistic_prior(rng):
    centre, s = rng.normal(0, 2), _one_of(rng, [0.2, 1, 3])
    return Prior(
        po.Logistic(centre, s).transform(exp),
        lambda u: log_expit((u - centre) / s) + log_expit((centre - u) / s) - log(s),
        [(centre, s)],
    )


def two_gammas_prior(rng):
    a, b = log(_magnitude(rng, -3, 0)), log(_magnitude(rng, 1, 4))
    return Prior(
        po.Mixture([po.Gamma(0.5, rate=exp(a)), po.Gamma(50, rate=exp(b))]),
        lambda u: np.logaddexp(_log_gamma_of_log(u, 0.5, a), _log_gamma_of_log(u, 50, b)) - log(2),
        [(-a, 2), (log(50) - b, 0.15)],
    )


FOURTH_PRIORS = {
    REAL: [gumbel_prior, robustified_prior],
    POSITIVE: [log_logistic_prior, two_gammas_prior],
}


def hyperbolic_secant(rng):
    def log_standard(x):
        return log(2 / np.pi) - np.logaddexp(x, -x)

    return _location_scale(
        rng, lambda mu, s: stats.hypsecant(mu, s), log_standard, rng.standard_normal
    )


def rayleigh(rng):
    y, copies, scale = _positive(rng, lambda n: rng.rayleigh(size=n))
    return _likelihood(
        lambda s: stats.rayleigh(scale=s),
        y,
        copies,
        lambda s: log(y) - 2 * s - y * y * exp(-2 * s) / 2,
        {"s": (POSITIVE, scale)},
    )


def truncated_poisson(rng):
    (n, copies), mean = _size(rng), _magnitude(rng, -1, 3)
    y = np.maximum(rng.poisson(mean, n), 1)
    return _likelihood(
        lambda m: po.Truncated(po.Poisson(m), low=1),
        y,
        copies,
        lambda m: _log_poisson(y, m) - np.where(m < -30, m, log(-np.expm1(-exp(m)))),
        {"m": (POSITIVE, mean)},
    )


def scipy_probit_link(rng):
    return _binary_regression(
        rng, lambda n, eta: stats.binom(n, stats.norm.cdf(eta)), log_ndtr, lambda x: log_ndtr(-x)
    )


def spreading_noise(rng):
    x, copies, truth = _covariate(rng)
    y = exp(_line(truth, x)) * _outlying(rng, rng.standard_normal(len(x)))
    return _likelihood(
        lambda b, a: po.Laplace(0, exp(a + b * x)),
        y,
        copies,
        lambda b, a: _log_gamma_of_log(log(abs(y)), 1, -a - b * x) - log(2 * abs(y)),
        truth,
    )


def bump(rng):
    return _curve(rng, lambda x: 1 / (1 + log(x) ** 2))


def damped_growth(rng):
    return _curve(rng, np.log1p)


FOURTH_FAMILIES = [
    *(hyperbolic_secant, rayleigh, truncated_poisson, scipy_probit_link, spreading_noise),
    *(bump, damped_growth),
]


# The fifth set.


def distant_prior(rng):
    centre, s = _magnitude(rng, 0, 3) * _one_of(rng, [-1, 1]), _magnitude(rng, -1, 2)
    return Prior(
        po.as_distribution(stats.hypsecant(centre, s)),
        lambda u: log(2 / np.pi / s) - np.logaddexp((u - centre) / s, (centre - u) / s),
        [(centre, s)],
    )


def three_opinions_prior(rng):
    centres, s = rng.normal(0, 8, 3), _magnitude(rng, -1, 1)
    return Prior(
        po.Mixture([po.StudentT(5, c, s) for c in centres]),
        lambda u: np.logaddexp.reduce(_log_t((u[..., None] - centres) / s, 5), -1) - log(3 * s),
        [(c, s) for c in centres],
    )


def log_student_prior(rng):
    centre, s = rng.normal(0, 2), _one_of(rng, [0.3, 1, 2])
    return Prior(
        po.StudentT(10, centre, s).transform(exp),
        lambda u: _log_t((u - centre) / s, 10) - log(s),
        [(centre, s)],
    )


def frechet_prior(rng):
    shape, s = _one_of(rng, [0.5, 1, 3]), _magnitude(rng, -2, 1)
    return Prior(
        po.as_distribution(stats.invweibull(shape, scale=s)),
        lambda u: log(shape) + _log_gamma_of_log(shape * (log(s) - u), 1, 0),
        [(log(s), 1 / shape)],
    )


FIFTH_PRIORS = {
    REAL: [distant_prior, three_opinions_prior],
    POSITIVE: [log_student_prior, frechet_prior],
}


def twin_peaks(rng):
    def family(mu, s):
        return po.Mixture([po.Logistic(mu - 4 * s, s), po.Logistic(mu + 4 * s, s)])

    def log_standard(x):
        return np.logaddexp(*(log_expit(z) + log_expit(-z) for z in (x + 4, x - 4))) - log(2)

    return _location_scale(rng, family, log_standard, lambda n: rng.normal(rng.choice([-4, 4], n)))


def log_logistic(rng):
    y, copies, scale = _positive(rng, lambda n: exp(rng.logistic(size=n) / 3))
    return _likelihood(
        lambda c, s: po.Logistic(log(s), 1 / c).transform(exp),
        y,
        copies,
        lambda c, s: c - log(y) + sum(log_expit(k * exp(c) * (log(y) - s)) for k in (1, -1)),
        {"c": (POSITIVE, 3), "s": (POSITIVE, scale)},
    )


def maxwell(rng):
    y, copies, scale = _positive(rng, lambda n: rng.chisquare(3, n) ** 0.5)
    return _likelihood(
        lambda s: stats.maxwell(scale=s),
        y,
        copies,
        lambda s: _log_gamma_of_log(2 * log(y), 1.5, -2 * s - log(2)) + log(2 / y),
        {"s": (POSITIVE, scale)},
    )


def guessing_link(rng):
    return _binary_regression(
        rng,
        lambda n, eta: po.Binomial(n, 0.25 + 0.75 * po.expit(eta)),
        lambda eta: np.logaddexp(log(0.25), log(0.75) + log_expit(eta)),
        lambda eta: log(0.75) + log_expit(-eta),
    )


def waiting_times(rng):
    x, copies, truth = _covariate(rng)
    y = rng.geometric(special.expit(_line(truth, x))) - 1
    return _likelihood(
        lambda b, a: po.Geometric(po.expit(a + b * x)),
        y,
        copies,
        lambda b, a: log_expit(a + b * x) + np.where(y > 0, y * log_expit(-a - b * x), 0),
        truth,
    )


def pulse(rng):
    return _curve(rng, lambda x: x * exp(-x))


def hill(rng):
    return _curve(rng, lambda x: 1 / (1 + x**-3.0))


FIFTH_FAMILIES = [twin_peaks, log_logistic, maxwell, guessing_link, waiting_times, pulse, hill]


# The sixth set.


def skewed_prior(rng):
    centre, s = rng.normal(0, 10), _magnitude(rng, -0.5, 2.5)
    return Prior(
        po.as_distribution(stats.skewnorm(3, centre, s)),
        lambda u: log(2) + _log_normal(u, centre, s) + log_ndtr(3 * (u - centre) / s),
        [(centre, s)],
    )


def cusped_prior(rng):
    s = _magnitude(rng, -1.5, 1.5)
    return Prior(
        po.as_distribution(stats.gennorm(0.5, 0, s)),
        lambda u: -np.sqrt(abs(u) / s) - log(4 * s),
        [(0, s)],
    )


def chi_prior(rng):
    df, s = _one_of(rng, [0.5, 2, 6]), _magnitude(rng, -1, 2)
    return Prior(
        po.as_distribution(stats.chi(df, scale=s)),
        lambda u: log(2) + _log_gamma_of_log(2 * u, df / 2, -log(2 * s * s)),
        [(log(s), 1)],
    )


def log_laplace_prior(rng):
    centre, s = rng.normal(0, 3), _one_of(rng, [0.2, 1, 3])
    return Prior(
        po.Laplace(centre, s).transform(exp),
        lambda u: -abs(u - centre) / s - log(2 * s),
        [(centre, s)],
    )


SIXTH_PRIORS = {REAL: [skewed_prior, cusped_prior], POSITIVE: [chi_prior, log_laplace_prior]}


def skew_normal(rng):
    def log_standard(x):
        return log(2) + _log_normal(x) + log_ndtr(2 * x)

    return _location_scale(
        rng, lambda mu, s: stats.skewnorm(2, mu, s), log_standard, rng.standard_normal
    )


def inverse_gaussian(rng):
    y, copies, scale = _positive(rng, lambda n: rng.wald(1, 1, n))
    return _likelihood(
        lambda s: stats.invgauss(1, scale=s),
        y,
        copies,
        lambda s: (s - log(2 * np.pi * y**3)) / 2 + 1 - np.cosh(log(y) - s),
        {"s": (POSITIVE, scale)},
    )


def lapsing_link(rng):
    def log_p(eta):
        return np.logaddexp(log(0.05), log(0.9) + log_ndtr(eta))

    return _binary_regression(
        rng,
        lambda n, eta: po.Binomial(n, 0.05 + 0.9 * special.ndtr(eta)),
        log_p,
        lambda eta: log_p(-eta),
    )


def background_counts(rng):
    x, copies, truth = _covariate(rng)
    y = rng.poisson(2 + 10 * exp(_line(truth, x)))
    return _likelihood(
        lambda b, a: po.Poisson(2 + 10 * exp(a + b * x)),
        y,
        copies,
        lambda b, a: _log_poisson(y, np.logaddexp(log(2), log(10) + a + b * x)),
        truth,
    )


def overdispersed_counts(rng):
    x, copies, truth = _covariate(rng)
    y = rng.poisson(rng.gamma(2, exp(_line(truth, x)) / 2))

    def log_terms(b, a):
        return log(y + 1) + 2 * log_expit(log(2) - a - b * x) + y * log_expit(a + b * x - log(2))

    return _likelihood(
        lambda b, a: po.NegativeBinomial(2, mean=exp(a + b * x)), y, copies, log_terms, truth
    )


def power_decay(rng):
    return _curve(rng, lambda x: 1 / np.sqrt(1 + x))


def arc(rng):
    return _curve(rng, np.arctan)


SIXTH_FAMILIES = [
    *(skew_normal, inverse_gaussian, lapsing_link, background_counts, overdispersed_counts),
    *(power_decay, arc),
]


# The seventh set.


def johnson_prior(rng):
    centre, s = rng.normal(0, 5), _magnitude(rng, -1, 2)

    def log_density(u):
        z = (u - centre) / s
        return _log_normal(np.arcsinh(z)) - log(np.hypot(1, z)) - log(s)

    return Prior(po.as_distribution(stats.johnsonsu(0, 1, centre, s)), log_density, [(centre, s)])


def lopsided_prior(rng):
    s = _magnitude(rng, -0.5, 2)
    return Prior(
        po.as_distribution(stats.laplace_asymmetric(2, 0, s)),
        lambda u: -np.maximum(2 * u, -u / 2) / s - log(2.5 * s),
        [(0, s)],
    )


def half_logistic_prior(rng):
    s = _magnitude(rng, -1, 2)
    return Prior(
        po.Truncated(po.Logistic(0, s), low=0),
        lambda u: log(2 / s) + log_expit(exp(u) / s) + log_expit(-exp(u) / s) + u,
        [(log(s), 1)],
    )


def squared_gamma_prior(rng):
    shape, log_rate = _one_of(rng, [0.3, 1, 5]), rng.normal(0, 1.5)
    return Prior(
        po.Gamma(shape, rate=exp(log_rate)).transform(np.square, inverse=np.sqrt),
        lambda u: _log_gamma_of_log(u / 2, shape, log_rate) - log(2),
        [(-2 * log_rate, 2)],
    )


SEVENTH_PRIORS = {
    REAL: [johnson_prior, lopsided_prior],
    POSITIVE: [half_logistic_prior, squared_gamma_prior],
}


def moyal(rng):
    def log_standard(x):
        return -(x + exp(-x) + log(2 * np.pi)) / 2

    return _location_scale(rng, lambda mu, s: stats.moyal(mu, s), log_standard, rng.standard_normal)


def levy(rng):
    y, copies, scale = _positive(rng, lambda n: rng.standard_normal(n) ** -2)
    return _likelihood(
        lambda s: stats.levy(scale=s),
        y,
        copies,
        lambda s: _log_gamma_of_log(-log(y), 0.5, s - log(2)) - log(y),
        {"s": (POSITIVE, scale)},
    )


def robit_link(rng):
    def log_p(eta):
        root = np.hypot(2**0.5, eta)
        return np.where(eta < 0, -log(root) - log(root + abs(eta)), log((1 + abs(eta) / root) / 2))

    return _binary_regression(
        rng, lambda n, eta: po.Binomial(n, po.StudentT(2).cdf(eta)), log_p, lambda x: log_p(-x)
    )


def lifetimes(rng):
    x, copies, truth = _covariate(rng)
    y = rng.weibull(2, len(x)) * exp(_line(truth, x))
    return _likelihood(
        lambda b, a: po.Weibull(2, exp(a + b * x)),
        y,
        copies,
        lambda b, a: log(2 / y) + _log_gamma_of_log(2 * (log(y) - a - b * x), 1, 0),
        truth,
    )


def gaussian_decay(rng):
    return _curve(rng, lambda x: exp(-x * x))


def gompertz(rng):
    return _curve(rng, lambda x: exp(-3 * exp(-x)))


SEVENTH_FAMILIES = [moyal, levy, robit_link, lifetimes, gaussian_decay, gompertz]


# The eighth set.


def sinh_prior(rng):
    s = _magnitude(rng, -0.3, 0.7)
    return Prior(
        po.Logistic(0, s).transform(np.sinh, inverse=np.arcsinh),
        lambda u: sum(log_expit(k * np.arcsinh(u) / s) for k in (1, -1)) - log(s * np.hypot(1, u)),
        [(0, s)],
    )


def nested_normals_prior(rng):
    centre, sds = rng.normal(0, 4), _magnitude(rng, -1, 0.5) * np.array([1, 5, 25])
    return Prior(
        po.Mixture([po.Normal(centre, s) for s in sds]),
        lambda u: np.logaddexp.reduce(_log_normal(u[..., None], centre, sds), -1) - log(3),
        [(centre, s) for s in sds],
    )


def f_prior(rng):
    a, s = _one_of(rng, [1, 4]), _magnitude(rng, -1, 2)
    return Prior(
        po.as_distribution(stats.f(2 * a, 2 * a, scale=s)),
        lambda u: a * (log_expit(u - log(s)) + log_expit(log(s) - u)) - betaln(a, a),
        [(log(s), 2)],
    )


def rayleigh_prior(rng):
    s = _magnitude(rng, -1, 2)
    return Prior(
        po.as_distribution(stats.rayleigh(scale=s)),
        lambda u: log(2) + _log_gamma_of_log(2 * u, 1, -log(2 * s * s)),
        [(log(s), 1)],
    )


EIGHTH_PRIORS = {REAL: [sinh_prior, nested_normals_prior], POSITIVE: [f_prior, rayleigh_prior]}


def flat_topped(rng):
    def log_standard(x):
        return -(x**4) - log(2) - gammaln(1.25)

    return _location_scale(rng, lambda mu, s: stats.gennorm(4, mu, s), log_standard, rng.random)


def half_logistic(rng):
    y, copies, scale = _positive(rng, lambda n: abs(rng.logistic(size=n)))
    return _likelihood(
        lambda s: stats.halflogistic(scale=s),
        y,
        copies,
        lambda s: log(2) + log_expit(y * exp(-s)) + log_expit(-y * exp(-s)) - s,
        {"s": (POSITIVE, scale)},
    )


def laplace_link(rng):
    def log_p(eta):
        return np.where(eta < 0, eta - log(2), np.log1p(-exp(-abs(eta)) / 2))

    return _binary_regression(
        rng, lambda n, eta: po.Binomial(n, po.Laplace(0, 1).cdf(eta)), log_p, lambda x: log_p(-x)
    )


def heavy_lifetimes(rng):
    x, copies, truth = _covariate(rng)
    y = rng.pareto(2, len(x)) * exp(_line(truth, x))
    return _likelihood(
        lambda b, a: po.Lomax(2, exp(a + b * x)),
        y,
        copies,
        lambda b, a: log(2) - a - b * x + 3 * log_expit(a + b * x - log(y)),
        truth,
    )


def recovery(rng):
    return _curve(rng, lambda x: -np.expm1(-x))


def resonance(rng):
    return _curve(rng, lambda x: 1 / (x + 1 / x))


EIGHTH_FAMILIES = [flat_topped, half_logistic, laplace_link, heavy_lifetimes, recovery, resonance]
SETS = [
    (FAMILIES, PRIORS),
    (SECOND_FAMILIES, SECOND_PRIORS),
    (THIRD_FAMILIES, THIRD_PRIORS),
    (FOURTH_FAMILIES, FOURTH_PRIORS),
    (FIFTH_FAMILIES, FIFTH_PRIORS),
    (SIXTH_FAMILIES, SIXTH_PRIORS),
    (SEVENTH_FAMILIES, SEVENTH_PRIORS),
    (EIGHTH_FAMILIES, EIGHTH_PRIORS),
]
