"""Time and peak memory of public calls: small, large, and at ten times large."""

import tracemalloc

import numpy as np

import posterity as po
from benchmarks.targets import PROPORTION
from benchmarks.timing import duration, header, row, timed

CONJUGATE = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(1, 1))
NULL = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Fixed(0.5))
LINE = po.Model(
    lambda a, b, x: po.StudentT(4, a + b * x, 1), a=po.Normal(0, 10), b=po.Normal(0, 10)
)
rng = np.random.default_rng(1)


def counts(sets):
    n = rng.integers(20, 2000, sets)
    return {"data": po.each(rng.binomial(n, 0.45)), "n": po.each(n)}


def observations(size):
    x = rng.normal(size=size)
    y = 1 + x + rng.standard_t(4, size)
    return lambda: LINE.fit(y, x=x, draws=4000, rng=1)


def draws(size):
    return lambda: PROPORTION.fit(7, n=10, draws=size, rng=1)


def data_sets(size):
    given = counts(size)
    return lambda: PROPORTION.fit(**given, rng=1)


def update(size):
    post, y = CONJUGATE.fit(7, n=10), rng.binomial(10, 0.5, size)
    return lambda: post.update(y, n=10).marginal("theta")


def simulate(size):
    post = CONJUGATE.fit(7, n=10)
    return lambda: post.simulate(n=20, repeats=size)


def arithmetic(size):
    a, b = po.Beta(8, 4).sample(size), po.Beta(4, 8).sample(size)
    return lambda: (po.log_odds(a) - po.log_odds(b)).hpd()


def elicitation(size):
    low, high = rng.uniform(0.05, 0.3, size), rng.uniform(0.4, 0.9, size)
    return lambda: po.Beta.from_quantiles({0.05: low, 0.95: high})


def bayes_factors(size):
    given = counts(size)
    return lambda: po.bayes_factor(null=NULL.fit(**given), alternative=CONJUGATE.fit(**given)).bf10


def likelihood_intervals(size):
    given = counts(size)
    return lambda: CONJUGATE.maximum_likelihood(**given).interval("theta")


def diagnostics(size):
    return CONJUGATE.fit(**counts(size)).diagnostics


def study(size):
    return lambda: po.study(lambda rng: {"x": rng.random()}, replicates=size, rng=1).summary()


CASES = {
    "Metropolis fit, observations": (observations, 10, 10_000),
    "Metropolis fit, draws": (draws, 1000, 200_000),
    "Metropolis fit, data sets": (data_sets, 1, 500),
    "`update`, observations": (update, 1, 100_000),
    "`simulate`, repeats": (simulate, 1, 100),
    "log odds ratio and its HPD, draws": (arithmetic, 1000, 1_000_000),
    "`from_quantiles`, priors": (elicitation, 1, 1000),
    "two fits and `bayes_factor`, data sets": (bayes_factors, 1, 100_000),
    "likelihood interval, data sets": (likelihood_intervals, 1, 1000),
    "`diagnostics`, data sets": (diagnostics, 1, 100),
    "`study`, replicates": (study, 100, 10_000),
}


def measure(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.median([timed(call)[0] for _ in range(3)]), peak


def main():
    header("call, and what grows", "small", "large", "10 × large", "time growth", "memory growth")
    for name, (prepare, small, large) in CASES.items():
        prepare(small)()
        sizes = (small, large, 10 * large)
        results = [measure(prepare(size)) for size in sizes]
        cells = [f"{n:,}: {duration(time)}" for n, (time, _) in zip(sizes, results, strict=True)]
        row(name, *cells, *(f"{ratio:.1f}×" for ratio in np.divide(results[2], results[1])))
