"""Everything but the sampler's throughput, beside what people would otherwise use."""

import math
import subprocess
import sys

import arviz as az
import emcee
import numpy as np
import preliz
from scipy import special, stats

import posterity as po
from benchmarks.targets import DEATHS, DOSE, HITS, PROPORTION, READS, TUNED
from benchmarks.timing import columns, duration, header, race, rounded, row, seconds, timed

CONJUGATE = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(1, 1))

OUR_SCRIPT = """
import posterity as po
model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.LogitNormal(0, 1.5))
model.fit(7, n=10, rng=1)["theta"].mean()
"""
EMCEE_SCRIPT = """
import emcee, numpy as np
from scipy.optimize import minimize
f = lambda z: 7 * z[..., 0] - 10 * np.logaddexp(0, z[..., 0]) - z[..., 0] ** 2 / 4.5
start = minimize(lambda z: -f(z), [0.0]).x + 0.01 * np.random.default_rng(1).normal(size=(128, 1))
sampler = emcee.EnsembleSampler(128, 1, f, vectorize=True)
sampler.run_mcmc(start, 1700)
sampler.get_chain(discard=330).mean()
"""


def new_process(script):
    return lambda: subprocess.run([sys.executable, "-c", script], check=True)


def plain_python(a, b):
    total = -(a * a + b * b) / 200
    for dose, deaths in ROWS:
        eta = a + b * dose
        total += deaths * eta - 5 * (max(eta, 0) + math.log1p(math.exp(-abs(eta))))
    return total


ROWS = list(zip(DOSE.tolist(), DEATHS.tolist(), strict=True))


def unvectorised():
    def ours(seed):
        return columns(po.metropolis(plain_python, {"a": po.Flat(), "b": po.Flat()}, rng=seed))

    def theirs(seed):
        start = [0.7, 6.5] + 0.01 * np.random.default_rng(seed).normal(size=(128, 2))
        sampler = emcee.EnsembleSampler(
            128, 2, lambda z: plain_python(*z), moves=emcee.moves.DEMove()
        )
        sampler.run_mcmc(start, 1900)
        return lambda: sampler.get_chain(discard=360).swapaxes(0, 1)

    return race(ours, {"emcee": theirs})


def beta_posteriors(rates, count, n=100):
    """The shapes a and b, each `(arms, count)`, after n patients on each arm."""
    y = np.random.default_rng(1).binomial(n, np.array(rates)[:, None], (len(rates), count))
    return 1.0 + y, 1.0 + n - y


def on_common_nodes(a, b, count):
    """Gauss-Legendre nodes over all the arms of a data set, which suits only betas like these."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    mean = a / (a + b)
    reach = 7 * np.sqrt(mean * (1 - mean) / (a + b + 1))
    low, high = (mean - reach).min(axis=0).clip(0, 1), (mean + reach).max(axis=0).clip(0, 1)
    x = low + (high - low) * (nodes[:, None] + 1) / 2
    return x, (high - low) * weights[:, None] / 2


def beta_density(a, b, x):
    return np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b))


def numpy_prob_greater(a, b):
    x, weights = on_common_nodes(a, b, 48)
    return (weights * beta_density(a[0], b[0], x) * special.betainc(a[1], b[1], x)).sum(axis=0)


def numpy_compare(a, b):
    x, weights = on_common_nodes(a, b, 64)
    a, b = a[:, None], b[:, None]
    cdfs = special.betainc(a, b, x)
    wins = weights * beta_density(a, b, x) * cdfs.prod(axis=0) / cdfs
    losses = (x * wins).sum(axis=(0, 1)) - (a / (a + b))[:, 0]
    return np.stack([wins.sum(axis=1).ravel(), losses.ravel()], axis=1)


def comparisons():
    """For each: the work, our call, and NumPy's, which agrees to six decimals."""
    pairs, fours = (
        beta_posteriors([0.3, 0.35], 10_000),
        beta_posteriors([0.3, 0.32, 0.35, 0.4], 2000),
    )

    unlike = pairs + np.random.default_rng(2).random(np.shape(pairs))

    def arms(shapes):
        return [po.Beta(po.each(a), po.each(b)) for a, b in zip(*shapes, strict=True)]

    return [
        (
            "`prob_greater` of 10,000 pairs of betas",
            lambda: po.prob_greater(*arms(pairs)),
            lambda: numpy_prob_greater(*pairs),
        ),
        (
            "the same, if no two pairs are alike",
            lambda: po.prob_greater(*arms(unlike)),
            lambda: numpy_prob_greater(*unlike),
        ),
        (
            "`compare` of 4 betas × 2,000 data sets",
            lambda: po.compare(dict(enumerate(arms(fours)))).to_numpy(),
            lambda: numpy_compare(*fours),
        ),
    ]


def regression_band():
    """The predictive of a sampled regression at 100 points, made afresh so that nothing is kept."""
    x = np.linspace(-2, 2, 50)
    priors = {"a": po.Normal(0, 5), "b": po.Laplace(0, 5), "sd": po.HalfNormal(2)}
    model = po.Model(lambda a, b, sd, x: po.Normal(a + b * x, sd), **priors)
    post = model.fit(1 + x + np.random.default_rng(1).normal(size=50), x=x, rng=1)
    return lambda: post.predictive(x=np.linspace(-2.5, 2.5, 100))


def million_rows():
    rng = np.random.default_rng(1)
    x = rng.normal(size=1_000_000)
    priors = dict.fromkeys("ab", po.Normal(0, 5))
    model = po.Model(lambda a, b, x: po.Bernoulli(log_odds=a + b * x), **priors)
    return timed(lambda: model.fit(rng.binomial(1, po.expit(0.3 + x)), x=x, rng=1))[0]


def diagnostics_of_many():
    post = PROPORTION.fit(po.each(np.arange(2000) % 41), n=40, rng=1)
    exported = post.to_arviz()

    def theirs():
        az.rhat(exported, method="rank")
        az.ess(exported, method="bulk")
        az.ess(exported, method="tail", prob=(0.05, 0.95))
        az.mcse(exported, method="mean")

    return seconds(post.diagnostics, theirs)


def main():
    def report(work, peer, ours, theirs):
        row(work, duration(ours), peer, duration(theirs), f"{rounded(theirs / ours)}×")

    header("work", "posterity", "baseline", "its time", "ratio")
    times = seconds(new_process(OUR_SCRIPT), new_process(EMCEE_SCRIPT))
    report("new process to first Metropolis answer", "emcee", *times)

    frozen, rng = stats.beta(8, 4), np.random.default_rng(1)
    times = seconds(
        lambda: CONJUGATE.fit(7, n=10, draws=10**7)["theta"].values,
        lambda: frozen.rvs(10**7, random_state=rng),
    )
    report("10 million exact draws", "`scipy.stats`", *times)

    times = seconds(
        lambda: CONJUGATE.fit(7, n=10, rng=1).marginal("theta").interval(0.95),
        lambda: stats.beta(8, 4).interval(0.95),
        calls=1000,
    )
    report("one exact fit and its interval", "`scipy.stats`", *times)

    def genes():
        return CONJUGATE.fit(po.each(HITS), n=po.each(READS), rng=1)

    some = list(zip(1 + HITS[:50], 1 + READS[:50] - HITS[:50], strict=True))
    ours, theirs = seconds(
        lambda: genes().marginal("theta").hpd(0.95),
        lambda: [preliz.Beta(a, b).hdi(0.95) for a, b in some],
    )
    report("4,844 exact HPD intervals", "PreliZ, from 50", ours, theirs * len(HITS) / 50)

    theta = genes()["theta"]
    exported = po.to_arviz(theta=theta)
    times = seconds(lambda: po.summary(theta=theta), lambda: az.summary(exported, kind="stats"))
    report("`summary` of 4,844 × 4,000 draws", "ArviZ", *times)

    for work, *calls in comparisons():
        np.testing.assert_allclose(calls[0](), calls[1](), rtol=0, atol=1e-6)
        report(work, "NumPy", *seconds(*calls))

    report("`diagnostics` of 2,000 data sets", "ArviZ", *diagnostics_of_many())

    band = regression_band()
    interval, hpd = seconds(lambda: band().interval(), lambda: band().hpd())
    row("predictive `interval` at 100 points", duration(interval), "", "", "")
    row("predictive `hpd` at 100 points", duration(hpd), "", "", "")

    ours, theirs, _ = unvectorised()
    report("1,000 effective draws of a plain-Python density", "emcee", 1e3 / ours, 1e3 / theirs)

    bioassay = TUNED["bioassay"]
    one, two = seconds(
        lambda: PROPORTION.fit(7, n=10),
        lambda: bioassay.model.fit(bioassay.data, **bioassay.known),
        calls=20,
    )
    row("default Metropolis fit, 1 parameter", duration(one), "", "", "")
    row("default Metropolis fit, 2 parameters", duration(two), "", "", "")
    row("logistic regression, 1,000,000 rows", duration(million_rows()), "", "", "")
