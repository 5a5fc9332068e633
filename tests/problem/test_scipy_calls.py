"""A model's functions may use scipy.stats, and are still called for many values at once."""

import numpy as np
import pytest
import scipy
from scipy import stats
from scipy.stats import norm

import posterity as po

DOSE, TRIALS, HITS = np.array([-1, 0, 1, 12.0]), np.array([1000, 1000, 1000, 1]), [160, 500, 840, 0]
PHI, STANDARD = norm.cdf, norm(0, 1)


def helper(x):
    return 1 - norm.sf(x)


def enclosing(cdf):
    return lambda b: po.Binomial(TRIALS, cdf(b * DOSE))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda b: po.Binomial(TRIALS, stats.norm.cdf(b * DOSE)),
        lambda b: po.Binomial(TRIALS, scipy.stats.norm.cdf(0, loc=-b * DOSE)),
        lambda b: po.Binomial(TRIALS, PHI(b * DOSE)),
        lambda b: po.Binomial(TRIALS, helper(b * DOSE)),
        lambda b: po.Binomial(TRIALS, norm(b * DOSE).sf(0)),
        lambda b: stats.binom(TRIALS, STANDARD.cdf(b * DOSE)),
        enclosing(norm.cdf),
    ],
)
def test_a_probit_with_an_outlier(likelihood):
    post = po.Model(likelihood, b=po.Normal(0, 5)).fit(HITS, draws=1000, rng=1)
    assert post.vectorized
    assert abs(post["b"].mean() - 0.85795) < 4 * post["b"].mcse()  # 0.687 if the cdf rounds to 1


def test_a_family_that_only_scipy_has():
    y, grid = np.array([1.0, 2, 3]), np.linspace(-5, 8, 2001)
    post = po.metropolis(
        lambda m: stats.gumbel_r.logpdf(y, m).sum(), {"m": po.Normal(0, 3)}, draws=1000, rng=1
    )
    weight = stats.gumbel_r.pdf(y[:, None], grid).prod(axis=0) * norm.pdf(grid, 0, 3)
    assert post.vectorized
    assert abs(post["m"].mean() - np.average(grid, weights=weight)) < 4 * post["m"].mcse()
    assert isinstance(stats.gumbel_r, stats.rv_continuous)  # SciPy itself is left alone


def test_degrees_of_freedom_that_would_abort_scipy():
    model = po.Model(lambda df: stats.nct(df, 1), df=po.Gamma(0.001, rate=0.001))
    with pytest.raises(po.InputError):
        model.log_likelihood([1, 2, 3], df=1e-30)
