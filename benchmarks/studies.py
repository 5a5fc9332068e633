"""Simulation studies against hand-written SciPy and an emcee loop, and their memory."""

import tracemalloc
from statistics import median

import numpy as np
from scipy import stats

import posterity as po
from benchmarks.timing import timed

MILLION = 1_000_000
PROPORTION = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(0.5, 0.5))
RATE = po.Model(lambda rate: po.Exponential(rate=rate), rate=po.Gamma(1, rate=1))
MEAN = po.Model(lambda mu: po.Normal(mu, 1), mu=po.Normal(0, 5))
LOCATION = po.Model(lambda mu: po.StudentT(4, mu, 1), mu=po.Normal(0, 5))


def scipy_coverage(posterior, truth):
    low, high = posterior.interval(0.95)
    return np.mean((low <= truth) & (truth <= high))


def scipy_proportion(rng):
    y = rng.binomial(50, 0.3, MILLION)
    return scipy_coverage(stats.beta(0.5 + y, 50.5 - y), 0.3)


def scipy_rate(rng):
    total = rng.exponential(1 / 2, (MILLION, 20)).sum(axis=1)
    return scipy_coverage(stats.gamma(21, scale=1 / (1 + total)), 2)


def scipy_mean(rng):
    total, precision = rng.normal(1, 1, (MILLION, 20)).sum(axis=1), 20 + 1 / 25
    return scipy_coverage(stats.norm(total / precision, precision**-0.5), 1)


def coverage(model, replicates=MILLION, **given):
    def run(rng):
        table = po.performance(model, replicates=replicates, exhaustive=False, rng=rng, **given)
        return table["coverage"][0]

    return run


def blocked_trial(replicates, rng):
    y = rng.binomial(50, 0.3, replicates)
    low, high = PROPORTION.fit(po.each(y), n=50).marginal("theta").interval()
    return {"covered": (low <= 0.3) & (high >= 0.3)}


def own_study(rng, replicates=MILLION):
    return po.study(blocked_trial, replicates=replicates, rng=rng)


def conjugate(rounds):
    print("Coverage of a conjugate model, 1,000,000 simulated replicates (target: ratio >= 1)")
    cases = {
        "binomial, n = 50": (coverage(PROPORTION, theta=0.3, n=50), scipy_proportion),
        "the same by po.study": (lambda rng: own_study(rng).summary().covered[0], scipy_proportion),
        "20 exponentials": (coverage(RATE, rate=2, repeats=20), scipy_rate),
        "20 normals": (coverage(MEAN, mu=1, repeats=20), scipy_mean),
    }
    for name, pair in cases.items():
        runs = [[timed(f, np.random.default_rng(seed)) for f in pair] for seed in range(rounds)]
        ours, theirs = (median(run[i][0] for run in runs) for i in (0, 1))
        print(
            f"  {name:22} posterity {ours:.3f} s, scipy.stats {theirs:.3f} s, "
            f"ratio {theirs / ours:.2f} (coverage {runs[0][0][1]:.4f} and {runs[0][1][1]:.4f})"
        )


def emcee_fit(y, steps, rng):
    """Many vectorised walkers, started at the answer and given a short burn-in."""
    import emcee

    def log_density(z):
        return -2.5 * np.log1p((y - z) ** 2 / 4).sum(axis=1) - z[:, 0] ** 2 / 50

    sampler = emcee.EnsembleSampler(128, 1, log_density, vectorize=True)
    sampler.run_mcmc(np.median(y) + 0.25 * rng.normal(size=(128, 1)), 50 + steps)
    return sampler.get_chain(discard=50)[..., 0].T


def bulk_ess(draws):
    return po.diagnostics(mu=draws)["ess_bulk"].median()


def non_conjugate(rounds):
    print("Student-t location, 10,000 replicates of 20 observations (target: 5 s, ratio >= 100)")
    rng = np.random.default_rng(1)
    samples = 1 + rng.standard_t(4, (20, 20))
    wanted = bulk_ess(LOCATION.fit(po.each(samples), rng=rng)["mu"])
    steps = round(2000 * wanted / bulk_ess(po.Draws(emcee_fit(samples[0], 2000, rng))))
    ours, theirs, reached = [], [], []
    for seed in range(rounds):
        ours.append(timed(coverage(LOCATION, 10_000, mu=1, repeats=20), seed)[0])
        for y in samples[:4]:
            seconds, chains = timed(emcee_fit, y, steps, rng)
            theirs.append(seconds)
            reached.append(bulk_ess(po.Draws(chains)))
    rate, peer = 10_000 / median(ours), 1 / median(theirs)
    print(f"  posterity {median(ours):.2f} s, {rate:,.0f} replicates/s at bulk ESS {wanted:,.0f}")
    print(f"  emcee {peer:.1f} replicates/s at bulk ESS {median(reached):,.0f}")
    print(f"  ratio {rate / peer:,.0f}")


def memory():
    def table_of_study(replicates):
        done = own_study(1, replicates)
        done.summary()
        return done.results.memory_usage().sum()

    def table_of_performance(replicates):
        coverage(MEAN, replicates, mu=1, repeats=20)(1)
        return 0

    print("Peak memory beyond the results table, at 100,000 and 1,000,000 (target: flat)")
    for name, run in (("po.study", table_of_study), ("po.performance", table_of_performance)):
        extra = []
        for replicates in (1000, MILLION // 10, MILLION):  # the first only warms up
            tracemalloc.start()
            table = run(replicates)
            extra.append((tracemalloc.get_traced_memory()[1] - table) / 1e6)
            tracemalloc.stop()
        print(f"  {name:22} {extra[1]:.1f} MB and {extra[2]:.1f} MB")


def main(rounds=5):
    conjugate(rounds)
    non_conjugate(rounds)
    memory()
