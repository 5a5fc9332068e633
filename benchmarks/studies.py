"""Simulation studies against hand-written SciPy and an emcee loop, and their memory."""

import tracemalloc
from statistics import median

import numpy as np
from scipy import special, stats

import posterity as po
from benchmarks.timing import duration, seconds, timed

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
    print("Coverage of a conjugate model, 1,000,000 simulated replicates")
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
    print("Student-t location, 10,000 replicates of 20 observations")
    rng = np.random.default_rng(1)
    samples = 1 + rng.standard_t(4, (20, 20))
    wanted = bulk_ess(LOCATION.fit(po.each(samples), rng=rng)["mu"])
    steps = round(2000 * wanted / bulk_ess(po.Draws(emcee_fit(samples[0], 2000, rng))))
    ours, theirs, reached = [], [], []
    for seed in range(rounds):
        ours.append(timed(coverage(LOCATION, 10_000, mu=1, repeats=20), seed)[0])
        for y in samples[:4]:
            elapsed, chains = timed(emcee_fit, y, steps, rng)
            theirs.append(elapsed)
            reached.append(bulk_ess(po.Draws(chains)))
    rate, peer = 10_000 / median(ours), 1 / median(theirs)
    print(f"  posterity {median(ours):.2f} s, {rate:,.0f} replicates/s at bulk ESS {wanted:,.0f}")
    print(f"  emcee {peer:.1f} replicates/s at bulk ESS {median(reached):,.0f}")
    print(f"  ratio {rate / peer:,.0f}")


RATES = np.linspace(0.05, 0.55, 11)
WEIGHTS, SHAPES = np.array([0.38, 0.34, 0.08, 0.2]), np.array([[47, 139], [9, 27], [3, 7], [1, 1]])
BORROWING = po.Model(
    lambda control, treated: {"c": po.Binomial(20, control), "t": po.Binomial(40, treated)},
    control=po.Mixture([po.Beta(a, b) for a, b in SHAPES], WEIGHTS),
    treated=po.Beta(1, 1),
)
META = po.Model(
    lambda p: po.Binomial(50, p),
    p=lambda mu, tau: po.LogitNormal(mu, tau, size=8),
    mu=po.Normal(0, 2),
    tau=po.HalfNormal(1),
)


def type_1_error():
    def succeeds(post):
        return po.prob_greater(post.marginal("treated"), post.marginal("control")) > 0.975

    grid = [{"control": rate, "treated": rate} for rate in RATES]
    return po.performance(BORROWING, grid, estimand="treated", decide=succeeds)["power"].to_numpy()


def numpy_type_1_error():
    """Every pair of counts once, with one Gauss-Legendre rule and a product of matrices."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    x, c, t = (nodes + 1) / 2, np.arange(21), np.arange(41)
    a, b = SHAPES[:, :1] + c, SHAPES[:, 1:] + 20 - c
    shares = WEIGHTS[:, None] * np.exp(special.betaln(a, b) - special.betaln(*SHAPES.T)[:, None])
    cdfs = special.betainc(a[..., None], b[..., None], x)
    below = np.einsum("kc,kcx->cx", shares / shares.sum(axis=0), cdfs)
    density = stats.beta.pdf(x, 1 + t[:, None], 41 - t[:, None]) * weights / 2
    control, treated = (stats.binom.pmf(y, y[-1], RATES[:, None]) for y in (c, t))
    return np.einsum("rc,ct,rt->r", control, below @ density.T > 0.975, treated)


def meta_analysis():
    call = {"mu": -1, "tau": 0.5, "estimand": ["mu", "tau"], "replicates": 200, "rng": 1}
    return po.performance(META, **call)["coverage"].to_numpy()


def numpy_meta_analysis():
    """A grid over the hyperparameters, and the marginal likelihood of each possible count on it."""
    rng, y = np.random.default_rng(1), np.arange(51)
    data = rng.binomial(50, special.expit(rng.normal(-1, 0.5, (200, 8))))
    mu, tau = np.linspace(-4, 2, 120), np.linspace(0.015, 3.585, 120)
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    logit = mu[:, None, None] + tau[:, None] * z
    log_failure, marginal = -50 * np.logaddexp(0, logit), np.empty((51, 120, 120))
    for count in y:
        marginal[count] = np.exp(count * logit + log_failure) @ weights
    log_post = np.tensordot((data[..., None] == y).sum(axis=1), np.log(marginal), 1)
    log_post -= mu[:, None] ** 2 / 8 + tau**2 / 2
    post = special.softmax(log_post, axis=(1, 2))
    coverages = []
    for grid, truth, mass in ((mu, -1, post.sum(axis=2)), (tau, 0.5, post.sum(axis=1))):
        below = np.array([np.interp(truth, grid, row.cumsum() - row / 2) for row in mass])
        coverages.append(np.mean((below > 0.025) & (below < 0.975)))
    return np.array(coverages)


def designs():
    cases = {
        "Type I error at 11 rates, with a mixture prior": (
            type_1_error,
            numpy_type_1_error,
        ),
        "200 logit-normal meta-analyses of 8 studies": (
            meta_analysis,
            numpy_meta_analysis,
        ),
    }
    for title, pair in cases.items():
        print(title)
        for name, function in zip(("posterity", "NumPy"), pair, strict=True):
            elapsed, result = timed(function)
            elapsed = elapsed if elapsed > 5 else seconds(function)[0]  # a slow run is timed once
            print(f"  {name:10} {duration(elapsed):8} {result.round(4)}")


def memory():
    def table_of_study(replicates):
        done = own_study(1, replicates)
        done.summary()
        return done.results.memory_usage().sum()

    def table_of_performance(replicates):
        coverage(MEAN, replicates, mu=1, repeats=20)(1)
        return 0

    print("Peak memory beyond the results table, at 100,000 and 1,000,000")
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
    designs()
    memory()
