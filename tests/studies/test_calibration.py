"""po.calibrate passes right models at its stated rate, and fails wrong ones."""

import itertools

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.studies.uniformity import Uniformity


def proportion(prior):
    return po.Model(lambda theta, n: po.Binomial(n, theta), theta=prior)


def test_the_p_value_is_the_share_of_all_possible_ranks_that_are_as_extreme():
    test = Uniformity(count=6, levels=4)
    ranks = np.array(list(itertools.product(range(4), repeat=6)))
    statistics = np.array([test.statistic(row) for row in ranks])
    for statistic in np.unique(statistics):
        share = np.mean(statistics <= statistic * (1 + 1e-9))
        assert test.p_value(statistic) == pytest.approx(share, rel=1e-9)


def test_the_band_is_left_at_its_stated_rate():
    test = Uniformity(count=1000, levels=100)
    low, high = test.band(0.05)
    counts = np.random.default_rng(1).multinomial(1000, [0.01] * 100, 20_000).cumsum(axis=1)[:, :-1]
    rate = ((counts < low) | (counts > high)).any(axis=1).mean()
    assert abs(rate - 0.05) < 4 * np.sqrt(0.05 * 0.95 / 20_000)


def test_right_models_pass_at_the_stated_rate_despite_ties():
    # With three possible values, most draws tie with the truth.
    model = po.Model(lambda k: po.Poisson(k), k=po.DiscreteUniform(1, 3))
    runs = [po.calibrate(model, replicates=100, draws=100, prob=0.8, rng=i) for i in range(100)]
    assert sum(not run.ok for run in runs) <= stats.binom.isf(0.001, 100, 0.2)
    pooled = np.concatenate([run.ranks["k"] for run in runs])
    assert stats.chisquare(np.bincount(pooled)).pvalue > 0.001
    small = sum(run.p_values["k"] < 0.5 for run in runs)
    assert stats.binomtest(small, 100, 0.5).pvalue > 0.001


@pytest.mark.parametrize(
    ("truth", "fault"),
    [(po.Beta(4, 4), None), (po.Beta(4.6, 4), "too low"), (po.Beta(2.5, 2.5), "too narrow")],
)
def test_a_slightly_wrong_prior_fails(truth, fault):
    model = proportion(po.Beta(4, 4))
    result = po.calibrate(model, simulator=proportion(truth), n=5, replicates=2000, rng=1)
    assert list(result.ranks) == ["theta", "log likelihood"]
    assert result.ok is (fault is None) is (result.p_value > 0.01)
    assert (fault or "passed") in repr(result)


def test_a_fit_that_ignores_the_data_fails_on_the_log_likelihood():
    class Lazy(po.Model):
        def fit(self, data, **options):
            post = super().fit(data, **options)
            post._solution = super().fit(0 * data, **{**options, "n": 0})._solution
            return post

    lazy = Lazy(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(2, 2))
    result = po.calibrate(lazy, n=10, replicates=300, rng=1)
    assert result.p_values["theta"] > 0.001
    assert result.p_values["log likelihood"] < 1e-10
    assert not result.ok


def test_autocorrelated_draws_pass():
    model = po.Model(lambda mu: po.StudentT(4, mu, 1), mu=po.Normal(0, 1))
    walk = po.RandomWalk(1.5)
    assert po.calibrate(model, repeats=3, replicates=200, draws=400, proposal=walk, rng=1).ok


def test_truths_that_round_to_zero_or_one_are_ranked():
    assert po.calibrate(proportion(po.Beta(0.01, 0.01)), n=5, replicates=500, rng=1).ok


def test_a_hierarchical_model():
    def layered(rate):
        return po.Model(
            lambda theta: po.Poisson(theta),
            theta=lambda mean: po.Gamma(3, scale=mean / 3, size=4),
            mean=po.Gamma(5, rate=rate),
        )

    right = po.calibrate(layered(1), replicates=200, method="collapsed", rng=1)
    assert list(right.ranks) == [*(f"theta[{i}]" for i in range(4)), "mean", "log likelihood"]
    assert right.ok
    assert not po.calibrate(layered(1), simulator=layered(2), replicates=200, rng=1).ok


def test_failures_are_not_dropped_unasked():
    model = proportion(po.Beta(1, 1))
    larger = po.Model(lambda theta, n: po.Binomial(n + 1, theta), theta=po.Beta(1, 1))
    with pytest.raises(po.ReplicateError, match="on_failure='drop'"):
        po.calibrate(model, simulator=larger, n=5, replicates=40, rng=1)
    result = po.calibrate(model, simulator=larger, n=5, replicates=40, rng=1, on_failure="drop")
    assert 0 < result.failures == 40 - len(result.ranks)


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        (po.Flat(low=0), {"n": 5}, "improper"),
        (po.Fixed(0.5), {"n": 5}, "nothing to rank"),
        (po.Beta(1, 1), {"n": 5, "theta": 0.5}, "po.performance"),
        (po.Beta(1, 1), {}, "needs 'n'"),
        (po.Beta(1, 1), {"n": 5, "draws": 10}, "draws must be"),
        (po.Beta(1, 1), {"n": 5, "method": "exakt"}, "Did you mean 'exact'"),
        (po.Beta(1, 1), {"n": 5, "replicates": 10**12}, "GB"),
    ],
)
def test_bad_input_is_named(prior, options, message):
    with pytest.raises((po.InputError, po.InputTypeError), match=message):
        po.calibrate(proportion(prior), **options)
