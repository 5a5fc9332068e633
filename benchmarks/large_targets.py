"""Large posteriors on simulated data, each stated once for posterity and its peers.

The first eight have the shapes of well-known data sets. The last three were written after the
sampler had been tuned.
"""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature

import numpy as np

import posterity as po


@dataclass(frozen=True)
class Layer:
    """Normal elements. `spread` names their sd or, if it starts with "tau", their precision."""

    spread: str
    shape: tuple[int, ...]
    mean: str | None = None

    def sd(self, values):
        return values[self.spread] ** (-0.5 if self.spread.startswith("tau") else 1)

    def prior(self):
        def given(**values):
            form = "precision" if self.spread.startswith("tau") else "sd"
            return po.Normal(
                values.get(self.mean, 0), **{form: values[self.spread]}, size=self.shape
            )

        return taking(given, filter(None, [self.spread, self.mean]))


@dataclass(frozen=True)
class Target:
    """`predictor(xp, ...)` is the log odds of a binomial, or the log mean or mean of the others."""

    family: str
    predictor: Callable
    y: np.ndarray
    priors: dict
    trials: np.ndarray | int = 1
    centred: bool = False  # the form in which the peer is quicker

    @property
    def names(self):
        return list(signature(self.predictor).parameters)[1:]

    def model(self):
        def likelihood(noise=None, **values):
            eta = self.predictor(np, **values)
            if self.family == "binomial":
                return po.Binomial(self.trials, log_odds=eta)
            return po.Poisson(np.exp(eta)) if self.family == "poisson" else po.Normal(eta, noise)

        priors = {k: p.prior() if isinstance(p, Layer) else p for k, p in self.priors.items()}
        names = self.names + ["noise"] * (self.family == "normal")
        return po.Model(taking(likelihood, names), **priors)


def taking(function, names):
    function.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names])
    return function


def proportions(rng, n, mean, sd, centred):
    y = rng.binomial(n, po.expit(rng.normal(mean, sd, n.size)))
    priors = {"mu": po.Normal(0, 2), "sd": po.HalfNormal(1), "logit": Layer("sd", n.shape, "mu")}
    return Target("binomial", lambda xp, logit: logit, y, priors, n, centred)


def tumours(rng):
    return proportions(rng, rng.integers(10, 53, 71), -1.9, 0.7, centred=False)


def genes(rng):
    n = np.ceil(rng.lognormal(4, 1.4, 4844)).astype(int)
    return proportions(rng, n, 0, 0.36, centred=True)


def epil(rng):
    X, last = rng.normal(0, 0.5, (59, 4)), np.array([0, 0, 0, 1]) - 0.25

    def predictor(xp, level, slopes, trend, patient, visit):
        return (level + X @ slopes + patient)[:, None] + trend * last + visit

    effects = rng.normal(0, 0.5, 59), rng.normal(0, 0.36, (59, 4))
    y = rng.poisson(np.exp(predictor(np, 1.6, np.array([0.9, -1, 0.35, 0.5]), -0.1, *effects)))
    priors = {"level": po.Normal(0, 100), "slopes": po.Normal(0, 100, size=4)}
    priors |= {"trend": po.Normal(0, 100)}
    priors |= dict.fromkeys(["tau_patient", "tau_visit"], po.Gamma(0.001, rate=0.001))
    priors |= {"patient": Layer("tau_patient", (59,)), "visit": Layer("tau_visit", (59, 4))}
    return Target("poisson", predictor, y, priors)


def irt(rng):
    def predictor(xp, ability, log_slope, difficulty):
        return xp.exp(log_slope) * (ability[:, None] - difficulty)

    truth = rng.normal(0, 1, 100), rng.normal(0, 0.5, 20), rng.normal(-1, 2, 20)
    priors = dict.fromkeys(["sd_ability", "sd_slope", "sd_difficulty"], po.HalfCauchy(2))
    priors |= {"mu": po.Normal(0, 5), "ability": Layer("sd_ability", (100,))}
    priors |= {
        "log_slope": Layer("sd_slope", (20,)),
        "difficulty": Layer("sd_difficulty", (20,), "mu"),
    }
    return Target("binomial", predictor, rng.binomial(1, po.expit(predictor(np, *truth))), priors)


def radon(rng):
    county = rng.choice(386, 12_573, p=rng.dirichlet(np.full(386, 0.6)))
    floor = rng.binomial(1, 0.35, county.size)

    def predictor(xp, a, b):
        return a[county] + b[county] * floor

    y = rng.normal(predictor(np, rng.normal(1.1, 0.5, 386), rng.normal(-0.5, 0.4, 386)), 0.9)
    priors = dict.fromkeys(["mu_a", "mu_b"], po.Normal(0, 10))
    priors |= dict.fromkeys(["sd_a", "sd_b", "noise"], po.HalfNormal(1))
    priors |= {"a": Layer("sd_a", (386,), "mu_a"), "b": Layer("sd_b", (386,), "mu_b")}
    return Target("normal", predictor, y, priors, centred=True)


def election(rng):
    n, sizes = 11_566, {"age": 4, "edu": 4, "age_edu": 16, "state": 51, "region": 5}
    states = rng.choice(51, n, p=rng.dirichlet(np.full(51, 1.5)))
    ages, edus = rng.integers(4, size=(2, n))
    black, female = rng.binomial(1, [[0.1], [0.6]], (2, n))
    X = np.c_[np.ones(n), black, female, rng.normal(0.55, 0.06, 51)[states], black * female]

    def predictor(xp, beta, age, edu, age_edu, state, region):
        people = age[ages] + edu[edus] + age_edu[4 * ages + edus]
        return X @ beta + people + state[states] + region[states % 5]

    effects = [rng.normal(0, 0.25, size) for size in sizes.values()]
    y = rng.binomial(1, po.expit(predictor(np, np.array([-1.6, -2, -0.1, 3.5, 0.4]), *effects)))
    priors = {"beta": po.Normal(0, 100, size=5)} | {f"sd_{k}": po.HalfNormal(1) for k in sizes}
    priors |= {name: Layer(f"sd_{name}", (size,)) for name, size in sizes.items()}
    return Target("binomial", predictor, y, priors)


def coal(rng):
    y = rng.poisson(np.interp(np.arange(112), [0, 35, 45, 85, 111], [3.2, 3.2, 1, 1.2, 0.4]))
    priors = {"level": po.Normal(0, 2), "sd": po.HalfNormal(0.5), "step": Layer("sd", (112,))}
    return Target("poisson", lambda xp, level, step: level + xp.cumsum(step), y, priors)


def wide(rng):
    X = rng.normal(size=(1000, 100)) + 0.5 * rng.normal(size=(1000, 1))
    y = rng.binomial(1, po.expit(X @ rng.normal(0, 0.15, 100)))
    return Target("binomial", lambda xp, beta: X @ beta, y, {"beta": po.Normal(0, 1, size=100)})


def exams(rng):
    """Crossed layers: 600 pupils, 40 questions and 8 markers."""
    pupils, questions, markers = (rng.integers(size, size=6000) for size in (600, 40, 8))

    def predictor(xp, level, pupil, question, marker):
        return level + pupil[pupils] + question[questions] + marker[markers]

    sizes = {"pupil": 600, "question": 40, "marker": 8}
    effects = [
        rng.normal(0, sd, size) for sd, size in zip((1, 0.7, 0.2), sizes.values(), strict=True)
    ]
    priors = {"level": po.Normal(0, 5)} | {f"sd_{k}": po.HalfNormal(2) for k in sizes}
    priors |= {name: Layer(f"sd_{name}", (size,)) for name, size in sizes.items()}
    return Target(
        "binomial", predictor, rng.binomial(4, po.expit(predictor(np, 0.4, *effects))), priors, 4
    )


def league(rng):
    """The goals of 24 teams in 552 matches, from each side's attack and defence."""
    home, away = np.nonzero(1 - np.eye(24))
    scorer, conceder, at_home = np.r_[home, away], np.r_[away, home], np.repeat([1, 0], home.size)

    def predictor(xp, level, advantage, attack, defence):
        return level + advantage * at_home + attack[scorer] - defence[conceder]

    y = rng.poisson(np.exp(predictor(np, 0.1, 0.3, *rng.normal(0, [[0.3], [0.12]], (2, 24)))))
    priors = dict.fromkeys(["level", "advantage"], po.Normal(0, 10))
    priors |= dict.fromkeys(["tau_attack", "tau_defence"], po.Gamma(0.01, rate=0.01))
    priors |= {"attack": Layer("tau_attack", (24,)), "defence": Layer("tau_defence", (24,))}
    return Target("poisson", predictor, y, priors)


def clinics(rng):
    """Counts over 12 months at 300 clinics, each with its own level and trend."""
    month = np.linspace(-1, 1, 12)

    def predictor(xp, level, trend, season):
        return level[:, None] + trend[:, None] * month + season

    truth = rng.normal(1, 0.8, 300), rng.normal(0.1, 0.15, 300), rng.normal(0, 0.2, 12)
    priors = dict.fromkeys(["mu_level", "mu_trend"], po.Normal(0, 5))
    priors |= dict.fromkeys(["sd_level", "sd_trend", "sd_season"], po.HalfCauchy(1))
    priors |= {name: Layer(f"sd_{name}", (300,), f"mu_{name}") for name in ("level", "trend")}
    priors |= {"season": Layer("sd_season", (12,))}
    return Target(
        "poisson", predictor, rng.poisson(np.exp(predictor(np, *truth))), priors, centred=True
    )


BUILDERS = (tumours, genes, epil, irt, radon, election, coal, wide, exams, league, clinics)
TARGETS = {f.__name__: lambda f=f: f(np.random.default_rng(1)) for f in BUILDERS}
UNTUNED = ("exams", "league", "clinics")
