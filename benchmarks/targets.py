"""Benchmark posteriors, each as a user's Model and as the log density that the peers are handed.

A log density takes an array namespace and one unconstrained point, and drops its constants.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import posterity as po


@dataclass
class Target:
    model: po.Model
    data: np.ndarray
    known: dict
    dim: int
    log_density: Callable
    tuning: dict = field(default_factory=dict)  # for BlackJAX, where the mode would mislead it


rng = np.random.default_rng(20270102)
DOSE, DEATHS = np.array([-0.86, -0.30, -0.05, 0.73]), np.array([0, 1, 3, 5])  # Racine et al. 1986
EFFECT = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])  # Rubin 1981
EFFECT_SD = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
IQ = rng.normal(100, 15, 434)
SCORE = 26 + 0.6 * IQ + 15 * rng.standard_t(4, 434)
DESIGN = np.c_[np.ones(532), rng.normal(size=(532, 7)) + 0.6 * rng.normal(size=(532, 1))]
OUTCOME = (rng.random(532) < po.expit(DESIGN @ rng.normal(0, 0.6, 8))).astype(int)
READS = np.ceil(rng.lognormal(4, 1.2, 4844)).astype(int)
HITS = rng.binomial(READS, rng.beta(12, 12, 4844))


def softplus(xp, x):
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


def normal(x, sd):
    return -0.5 * ((x / sd) ** 2).sum()


def proportion(xp, z, y=7, n=10):
    return y * z[0] - n * softplus(xp, z[0]) + normal(z, 1.5)


def bioassay(xp, z):
    eta = z[0] + z[1] * DOSE
    return (DEATHS * eta - 5 * softplus(xp, eta)).sum() + normal(z, 10)


def robust(xp, z):
    sigma = xp.exp(z[2])
    r = (SCORE - z[0] - z[1] * IQ) / sigma
    prior = normal(z[:2], 100) + normal(sigma, 50) + z[2]
    return prior - 2.5 * xp.log1p(r * r / 4).sum() - len(IQ) * z[2]


def logistic(xp, z):
    eta = DESIGN @ z
    return (OUTCOME * eta - softplus(xp, eta)).sum() + normal(z, 10)


def schools(xp, z):
    mu, tau, raw = z[0], xp.exp(z[1]), z[2:]
    prior = normal(mu, 5) - xp.log1p((tau / 5) ** 2) + z[1] + normal(raw, 1)
    return prior + normal(EFFECT - mu - tau * raw, EFFECT_SD)


PROPORTION = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.LogitNormal(0, 1.5))
TUNED = {
    "proportion": Target(PROPORTION, 7, {"n": 10}, 1, proportion),
    "bioassay": Target(
        po.Model(
            lambda a, b, dose: po.Binomial(5, log_odds=a + b * dose),
            a=po.Normal(0, 10),
            b=po.Normal(0, 10),
        ),
        *(DEATHS, {"dose": DOSE}, 2, bioassay),
    ),
    "robust regression": Target(
        po.Model(
            lambda a, b, sigma, x: po.StudentT(4, a + b * x, sigma),
            a=po.Normal(0, 100),
            b=po.Normal(0, 100),
            sigma=po.HalfNormal(50),
        ),
        *(SCORE, {"x": IQ}, 3, robust),
    ),
    "logistic regression": Target(
        po.Model(lambda beta, X: po.Bernoulli(log_odds=X @ beta), beta=po.Normal(0, 10, size=8)),
        *(OUTCOME, {"X": DESIGN}, 8, logistic),
    ),
    "eight schools": Target(
        po.Model(
            lambda mu, tau, z, sd: po.Normal(mu + tau * z, sd),
            mu=po.Normal(0, 5),
            tau=po.HalfCauchy(5),
            z=po.Normal(0, 1, size=8),
        ),
        *(EFFECT, {"sd": EFFECT_SD}, 10, schools),
        {"start": np.r_[4.0, 1.0, np.zeros(8)], "cov": np.diag(np.r_[11.0, 1.3, np.ones(8)])},
    ),
}

# The sampler was not tuned on these.
LIFETIMES = 3 * rng.weibull(1.7, 60)
DOSES = np.repeat([0.0, 0.5, 1, 2, 4, 8], 5)
RESPONSE = 1 + 4 * DOSES / (1.5 + DOSES) + 0.6 * rng.normal(size=30)
COVARIATES = np.c_[np.ones(200), rng.normal(size=(200, 4))]
COUNTS = rng.poisson(np.exp(COVARIATES @ [0.5, 0.3, -0.4, 0.1, 0.0]))


def weibull(xp, z):
    power = xp.exp(z[0]) * (np.log(LIFETIMES) - z[1])
    return len(LIFETIMES) * z[0] + (power - xp.exp(power)).sum() + normal(z, 2)


def emax(xp, z):
    mean = z[0] + z[1] * DOSES / (xp.exp(z[2]) + DOSES)
    likelihood = normal(RESPONSE - mean, xp.exp(z[3])) - len(DOSES) * z[3]
    return likelihood + normal(z[:2], 10) + normal(z[2:], 1)


def poisson(xp, z):
    eta = COVARIATES @ z
    return (COUNTS * eta - xp.exp(eta)).sum() + normal(z, 5)


UNTUNED = {
    "Weibull lifetimes": Target(
        po.Model(
            lambda shape, scale: po.Weibull(shape, scale),
            shape=po.LogNormal(0, 2),
            scale=po.LogNormal(0, 2),
        ),
        *(LIFETIMES, {}, 2, weibull),
    ),
    "Emax dose response": Target(
        po.Model(
            lambda base, top, half, sd, dose: po.Normal(base + top * dose / (half + dose), sd),
            base=po.Normal(0, 10),
            top=po.Normal(0, 10),
            half=po.LogNormal(0, 1),
            sd=po.LogNormal(0, 1),
        ),
        *(RESPONSE, {"dose": DOSES}, 4, emax),
    ),
    "Poisson regression": Target(
        po.Model(lambda beta, X: po.Poisson(np.exp(X @ beta)), beta=po.Normal(0, 5, size=5)),
        *(COUNTS, {"X": COVARIATES}, 5, poisson),
    ),
}
