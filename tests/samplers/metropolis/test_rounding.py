"""Rounding, overflow and exceptions: harmless far from the mass, and never silent within it."""

import math

import numpy as np
import pytest
from samplers.metropolis.cases import FLAT, POSITIVE, on_grid
from scipy import optimize, special, stats

import posterity as po
from posterity.distributions.support import Reals

VAGUE = po.Gamma(0.001, rate=0.001)
TIMES = np.array([1, 2, 3.5, 0.7, 1.4, 2.2, 0.9, 2.8])
DOSE, TRIALS, HITS = np.array([-1, 0, 1, 12.0]), np.array([1000, 1000, 1000, 1]), [160, 500, 840, 0]


def assert_mean(draws, right):
    assert np.all(abs(draws.mean() - right) < 4 * draws.mcse())


def probit(cdf):
    model = po.Model(lambda b: po.Binomial(TRIALS, cdf(b * DOSE)), b=po.Normal(0, 5))
    return model.fit(HITS, draws=1000, rng=1)


def test_a_probit_with_an_outlier_is_right():
    assert_mean(probit(po.Normal(0, 1).cdf)["b"], 0.85795)


def test_a_probit_that_rounds_is_refused_with_a_spelling_that_does_not():
    with pytest.raises(po.ConvergenceError, match=r"Rounding.*po\.Normal\(0, 1\)\.cdf"):
        probit(lambda x: 1.0 * special.ndtr(x) + 0)


@pytest.mark.parametrize(
    "log_likelihood",
    [
        lambda x: np.log(1 - math.tanh(x)) - (x - 25) ** 2,  # rounds to 1
        lambda x: np.log(math.exp(-x)) - (x - 745) ** 2,  # to 0
        lambda x: -np.log(np.exp(float(x))) - (x - 710) ** 2,  # to infinity
    ],
)
def test_a_posterior_that_rounding_changes_is_refused(log_likelihood):
    with pytest.raises(po.ConvergenceError, match="Rounding"):
        po.metropolis(log_likelihood, {"x": po.Normal(0, 1000)}, draws=400, rng=1)


def test_a_density_that_has_lost_its_digits_is_refused():
    def log_likelihood(x):
        large = 3e13 * (3 + np.sin(x))
        return special.gammaln(large + 1) - special.gammaln(large)

    with pytest.raises(po.ConvergenceError, match="Rounding"):
        po.metropolis(log_likelihood, {"x": po.Normal(0, 1)}, draws=400, rng=1)


def test_a_real_constraint_at_the_same_place_is_not():
    def log_likelihood(x):
        return np.where(x < 710, -((x - 710) ** 2) / 2, -np.inf)

    post = po.metropolis(log_likelihood, {"x": FLAT}, draws=1000, rng=1)
    assert_mean(post["x"], 710 - np.sqrt(2 / np.pi))


def test_a_negative_binomial_that_is_mostly_a_poisson():
    y = np.random.default_rng(1).poisson(5, 36)
    model = po.Model(
        lambda mean, a: po.NegativeBinomial(1 / a, 1 / (1 + a * mean)), mean=po.Fixed(5), a=VAGUE
    )
    log_a = np.linspace(-14, 6, 801)
    a = np.exp(log_a)
    likelihood = stats.nbinom.pmf(y[:, None], 1 / a, 1 / (1 + 5 * a)).prod(axis=0)
    prior = stats.gamma(0.001, scale=1000)
    evidence = np.trapezoid(likelihood * prior.pdf(a) * a, log_a)
    evidence += prior.cdf(a[0]) * stats.poisson.pmf(y, 5).prod()
    post = model.fit(y, draws=4000, rng=1)
    assert post.log_evidence == pytest.approx(np.log(evidence), abs=5 * post.log_evidence_error)


def test_a_peak_made_by_rounding_is_discarded():
    """The `gp_regr` posterior of posteriordb. Near sigma = 1e-24 the formula gives 1e15 or more."""
    squares = np.subtract.outer(*[np.linspace(-10, 10, 11)] * 2) ** 2
    y = np.array([4.759, 1.594, 2.995, 5.275, 1.665, 2.243, 2.891, 4.087, 4.606, 0.802, 3.921])

    def log_likelihood(rho, alpha, sigma):
        K = alpha**2 * np.exp(-0.5 * squares / rho**2) + sigma * np.eye(11)
        return -0.5 * (y @ np.linalg.solve(K, y) + np.linalg.slogdet(K)[1])

    priors = {"rho": po.Gamma(25, rate=4), "alpha": po.HalfNormal(2), "sigma": po.HalfNormal(1)}
    assert_mean(po.metropolis(log_likelihood, priors, draws=1000, rng=0)["rho"], 6.874)


@pytest.mark.parametrize(
    ("likelihood", "priors", "data"),
    [
        (lambda df: po.StudentT(df, 0, 2), {"df": POSITIVE}, TIMES),
        (lambda v: po.Normal(0, np.hypot(1, np.exp(v))), {"v": FLAT}, TIMES),
        (lambda k, s: po.Weibull(k, s), {"k": po.LogNormal(0, 1), "s": POSITIVE}, TIMES),
        (
            lambda t: po.Normal(t, 3),
            {"t": lambda m, v: po.Normal(m, np.exp(v), size=8), "m": FLAT, "v": FLAT},
            [28, 8, -3, 7, -1, 1, 18, 12],
        ),
    ],
)
def test_a_likelihood_that_levels_off_under_a_flat_prior_is_refused(likelihood, priors, data):
    with pytest.raises(po.ConvergenceError, match="improper"):
        po.Model(likelihood, **priors).fit(data, draws=400, rng=0)


@pytest.mark.parametrize("seed", range(2))
def test_vague_gamma_priors(seed):
    model = po.Model(lambda shape, scale: po.Weibull(shape, scale), shape=VAGUE, scale=VAGUE)
    post = model.fit(TIMES, draws=1000, rng=seed)
    assert post.vectorized
    assert_mean(post["shape"], 1.9034)


def test_values_that_scipy_rejects():
    scale = np.geomspace(0.1, 30, 500)
    log_weight = stats.fisk.logpdf(TIMES[:, None], 3, scale=scale).sum(axis=0) - 0.001 * scale
    model = po.Model(lambda scale: stats.fisk(3, scale=scale), scale=VAGUE)
    assert_mean(model.fit(TIMES, draws=400, rng=1)["scale"], on_grid(log_weight, scale)[0][0])


def test_a_family_whose_formula_raises_for_a_whole_array():
    class Fragile(po.Exponential):
        def _logpdf(self, x):
            if (self._arrays[0] > 1e6).any():
                raise OverflowError("too large")
            return super()._logpdf(x)

        def _summed_logpdf_(self, x):
            return self._logpdf(x).sum(axis=0)

    model = po.Model(lambda rate: Fragile(rate=rate), rate=POSITIVE)
    assert_mean(model.fit(TIMES, draws=400, rng=1)["rate"], 9 / TIMES.sum())
    assert model.maximum_likelihood(TIMES).estimate["rate"] == pytest.approx(8 / TIMES.sum())


def test_an_exception_of_any_wording_rejects_an_absurd_value():
    def log_likelihood(x):
        root = optimize.brentq(lambda t: t - x, -20, 20)  # a ValueError outside that range
        return -(root**2) / 2 + 0 * math.log(x + 15) + [0][int(abs(x)) // 10]

    assert_mean(po.metropolis(log_likelihood, {"x": FLAT}, draws=400, rng=1)["x"] ** 2, 1)


def test_cutpoints_that_most_values_put_out_of_order():
    model = po.Model(
        lambda c: po.Categorical(np.array([*po.expit(c), 1]) - np.array([0, *po.expit(c)])),
        c=po.Normal(0, 10, size=3),
    )
    estimate = model.maximum_likelihood(np.repeat(np.arange(4), 10)).estimate["c"]
    assert estimate == pytest.approx(special.logit([0.25, 0.5, 0.75]), abs=1e-4)


@pytest.mark.parametrize("above", [-np.inf, 1])
@pytest.mark.parametrize("method", ["fit", "maximum_likelihood"])
def test_a_fault_where_it_matters_is_raised_with_the_values(above, method):
    model = po.Model(lambda m: po.Normal(m + np.ones(3) - np.ones(3 + (m > above)), 1), m=FLAT)
    with pytest.raises(ValueError, match="broadcast") as error:
        getattr(model, method)([2, 2, 3], **({"draws": 400} if method == "fit" else {}))
    assert "m=" in error.value.__notes__[0]


def test_a_fault_in_a_bare_log_likelihood_is_raised():
    with pytest.raises(ValueError, match="broadcast"):
        po.metropolis(lambda m: m @ np.ones(2) + np.ones(3) + np.ones(4), {"m": po.Flat(size=2)})


def test_a_dispersion_estimate_on_its_edge():
    model = po.Model(
        lambda mean, a: po.NegativeBinomial(1 / a, 1 / (1 + a * mean)), mean=POSITIVE, a=POSITIVE
    )
    estimate = model.maximum_likelihood([4, 5, 5, 6, 4, 5, 7, 3, 5, 6, 5, 4] * 3).estimate
    assert estimate == pytest.approx({"mean": 59 / 12, "a": 0})


def test_a_posterior_that_ends_where_a_density_underflows_is_refused():
    class Secant(po.Distribution):
        _support = Reals()

        def _logpdf(self, x):
            return np.log(1 / (np.pi * np.cosh(x)))

    with pytest.raises(po.ConvergenceError, match="Rounding"):
        po.Model(lambda m: po.Normal(m, 1), m=Secant()).fit(800, draws=1000, rng=1)
