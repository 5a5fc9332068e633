"""po.performance against sums and integrals done with SciPy."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import posterity as po

MEASURES = ["bias", "rmse", "coverage", "width"]
ERRORS = [f"{name}_mcse" for name in MEASURES]
Z = stats.norm.ppf(0.975)


def proportion(prior):
    return po.Model(lambda theta, n: po.Binomial(n, theta), theta=prior)


JEFFREYS = proportion(po.Beta(0.5, 0.5))
MEAN = po.Model(lambda mu, sd: po.Normal(mu, sd), mu=po.Normal(0, 1))
ARMS = po.Model(
    lambda a, b, n: {"a": po.Binomial(n, a), "b": po.Binomial(n, b)},
    a=po.Beta(1, 1),
    b=po.Beta(1, 1),
)


def by_hand(truth, mass, estimate, low, high):
    error, covered = estimate - truth, (low <= truth) & (truth <= high)
    return [mass @ error, np.sqrt(mass @ error**2), mass @ covered, mass @ (high - low)]


def from_scipy(truth, mass, posterior):
    return by_hand(truth, mass, posterior.mean(), *posterior.interval(0.95))


def jeffreys(theta, n):
    y = np.arange(n + 1)
    return from_scipy(theta, stats.binom.pmf(y, n, theta), stats.beta(y + 0.5, n - y + 0.5))


def assert_within_errors(row, expected):
    found, errors = row[MEASURES].to_numpy(float), row[ERRORS].to_numpy(float)
    assert (abs(found - expected) <= 4 * errors + 1e-9).all(), (found, expected, errors)


def test_coverage_of_the_jeffreys_interval_is_exact():
    table = po.performance(JEFFREYS, grid={"theta": [0.05, 0.3], "n": [10]})
    assert list(table["coverage"]) == pytest.approx([0.988496, 0.924404], abs=1e-6)
    np.testing.assert_allclose(table[MEASURES], [jeffreys(0.05, 10), jeffreys(0.3, 10)], rtol=1e-9)
    assert (table[[*ERRORS, "failures"]] == 0).all(axis=None)
    assert list(table.columns[:3]) == ["theta", "n", "estimand"]


@pytest.mark.parametrize(("theta", "n"), [(0, 5), (1, 5), (0.3, 0), (1e-4, 100_000)])
def test_enumeration_at_the_edges(theta, n):
    table = po.performance(JEFFREYS, theta=theta, n=n, exhaustive=True)
    y = np.arange(min(n, 100) + 1)
    expected = from_scipy(theta, stats.binom.pmf(y, n, theta), stats.beta(y + 0.5, n - y + 0.5))
    np.testing.assert_allclose(table.loc[0, MEASURES].astype(float), expected, rtol=1e-7)


def test_repeats_are_enumerated_without_their_orderings():
    coin = po.Model(lambda theta: po.Bernoulli(theta), theta=po.Beta(0.5, 0.5))
    table = po.performance(coin, {"repeats": [1, 200]}, theta=0.3)
    np.testing.assert_allclose(table[MEASURES], [jeffreys(0.3, 1), jeffreys(0.3, 200)], rtol=1e-9)

    counts = po.Model(lambda nu, t: po.Poisson(nu * t), nu=po.Gamma(1, rate=0.2))
    table = po.performance(counts, nu=0.4, t=[1, 0.5], repeats=2)
    total = np.arange(60)
    expected = from_scipy(0.4, stats.poisson.pmf(total, 1.2), stats.gamma(1 + total, scale=1 / 3.2))
    np.testing.assert_allclose(table.loc[0, MEASURES].astype(float), expected, rtol=1e-9)


def test_each_element_of_a_vector_has_a_row():
    shares = po.Model(lambda p: po.Multinomial(6, p), p=po.Dirichlet([1, 1, 1]))
    truth, y = [0.2, 0.3, 0.5], np.arange(7)
    table = po.performance(shares, p=truth)
    expected = [from_scipy(p, stats.binom.pmf(y, 6, p), stats.beta(1 + y, 8 - y)) for p in truth]
    assert list(table["estimand"]) == ["p[0]", "p[1]", "p[2]"]
    np.testing.assert_allclose(table[MEASURES], expected, rtol=1e-9)


def test_hpd_intervals_and_medians():
    table = po.performance(
        proportion(po.Beta(1, 1)), theta=0.1, n=1, interval_kind="hpd", point_estimate="median"
    )
    edge, median = np.sqrt(0.05), np.sqrt(0.5)  # of Beta(2, 1)
    ends = np.array([[1 - median, median], [0, edge], [1 - edge, 1]])
    assert list(table.loc[0, MEASURES]) == pytest.approx(by_hand(0.1, np.array([0.9, 0.1]), *ends))


def test_simulation_agrees_with_enumeration_and_its_errors_are_calibrated():
    grid = {"n": [10] * 60}
    table = po.performance(JEFFREYS, grid, theta=0.3, replicates=400, exhaustive=False, rng=1)
    scores = (table[MEASURES] - jeffreys(0.3, 10)) / table[ERRORS].to_numpy()
    assert (abs(scores.mean()) < 4 / np.sqrt(60)).all()
    assert (abs(scores.std() - 1) < 4 / np.sqrt(120)).all()


def test_a_normal_mean_matches_its_formulas():
    table = po.performance(MEAN, {"mu": [0, 3]}, sd=2, repeats=4, replicates=50_000, rng=1)
    for mu, (_, row) in zip([0, 3], table.iterrows(), strict=True):
        half = Z * np.sqrt(0.5)  # the posterior is Normal(mean of y / 2, var 1/2)
        coverage = np.diff(stats.norm(mu / 2, 0.5).cdf([mu - half, mu + half]))[0]
        assert_within_errors(row, [-mu / 2, np.hypot(mu / 2, 0.5), coverage, 2 * half])


@pytest.mark.parametrize(
    "truth", [{"mu": po.Normal(0, 1)}, {"mu": stats.norm()}, {"simulator": MEAN}]
)
def test_truths_from_the_prior_are_covered_at_the_nominal_rate(truth):
    table = po.performance(MEAN, sd=1, replicates=20_000, rng=1, **truth)
    assert_within_errors(table.loc[0], [0, np.sqrt(0.5), 0.95, 2 * Z * np.sqrt(0.5)])


def test_a_simulator_with_its_own_parameters_shows_the_cost_of_misspecification():
    noisier = po.Model(lambda mu, s: po.Normal(mu, s), mu=po.Normal(0, 1), s=po.HalfNormal(1))
    row = po.performance(MEAN, mu=0, sd=1, s=3, simulator=noisier, replicates=9000, rng=1).loc[0]
    half = Z * np.sqrt(0.5)
    assert_within_errors(row, [0, 1.5, 2 * stats.norm.cdf(half / 1.5) - 1, 2 * half])
    assert row["coverage"] < 0.7


def test_a_sampled_posterior_is_enumerated_and_reports_the_sampler_s_error():
    model = proportion(po.LogitNormal(0, 1.5))
    row = po.performance(model, theta=0.5, n=4, rng=1).loc[0]
    theta, y = special.expit(x := np.linspace(-12, 12, 20_001)), np.arange(5)
    weights = stats.binom.pmf(y[:, None], 4, theta) * stats.norm.pdf(x, scale=1.5)
    weights /= weights.sum(axis=1, keepdims=True)
    ends = np.array([np.interp([0.025, 0.975], w.cumsum() - w / 2, theta) for w in weights]).T
    assert_within_errors(row, by_hand(0.5, stats.binom.pmf(y, 4, 0.5), weights @ theta, *ends))
    assert 0 < row["bias_mcse"] < 0.002


def test_an_estimand_is_scored_at_its_true_value():
    estimands = {"difference": lambda a, b: a - b, "larger": lambda a, b: max(a, b), "a": "a"}
    table = po.performance(ARMS, a=0.7, b=0.2, n=1, estimand=estimands, draws=400, rng=1)
    assert list(table["estimand"]) == list(estimands)
    # Each arm's posterior is Beta(2, 1) or Beta(1, 2).
    larger = 0.14 * 4 / 5 + 0.24 * 7 / 15 + 0.62 * 7 / 10
    expected = [0.5 / 3 - 0.5, larger - 0.7, 1.7 / 3 - 0.7]
    assert (abs(table["bias"] - expected) <= 4 * table["bias_mcse"] + 1e-12).all()


def plain_rule(post):
    if post.marginal("a").mean() > post.marginal("b").mean() + 0.3:  # noqa: SIM103
        return True
    return False


@pytest.mark.parametrize(
    "decide", [plain_rule, lambda post: post.marginal("a").mean() > post.marginal("b").mean() + 0.3]
)
def test_a_decision_adds_power_and_type_one_error(decide):
    def chance(a):
        pairs = itertools.product(range(6), repeat=2)
        return sum(stats.binom.pmf([i, j], 5, [a, 0.3]).prod() for i, j in pairs if i - j > 2)

    options = {"b": 0.3, "n": 5, "estimand": "a", "decide": decide}
    table = po.performance(ARMS, {"a": [0.3, 0.8]}, **options)
    assert list(table["power"]) == pytest.approx([chance(0.3), chance(0.8)])
    assert list(table["power_mcse"]) == [0, 0]

    either = po.Mixture([po.Fixed(0.3), po.Fixed(0.8)], [0.5, 0.5])
    grid = {"a": [0.3, either]}
    table = po.performance(ARMS, grid, null_holds=lambda a, b: a <= b, rng=1, **options)
    assert table["type_1_error"][0] == pytest.approx(chance(0.3))
    assert np.isnan(table["power"][0])
    for name, a in (("type_1_error", 0.3), ("power", 0.8)):
        assert abs(table[name][1] - chance(a)) < 4 * table[f"{name}_mcse"][1] < 0.1


@pytest.mark.parametrize("exhaustive", [False, True])
def test_data_that_cannot_be_fitted_are_counted(exhaustive):
    call = {"theta": 0.5, "n": 3, "extra": 1, "exhaustive": exhaustive, "rng": 1, "replicates": 400}
    call["simulator"] = po.Model(
        lambda theta, n, extra: po.Binomial(n + extra, theta), theta=po.Beta(1, 1)
    )
    with pytest.raises(po.ReplicateError, match=r"(?s)on_failure='drop'.*impossible"):
        po.performance(JEFFREYS, **call)
    row = po.performance(JEFFREYS, on_failure="drop", **call).loc[0]
    y = np.arange(4)
    mass = stats.binom.pmf(y, 4, 0.5) * 16 / 15
    assert_within_errors(row, from_scipy(0.5, mass, stats.beta(y + 0.5, 3.5 - y)))
    assert row["failures"] == 1 if exhaustive else 8 < row["failures"] < 45


def test_a_decision_that_raises_fails_only_its_own_replicates():
    def decide(post):
        if post.marginal("theta").mean() > 0.8:
            raise OverflowError
        return True

    call = {"theta": 0.5, "n": 3, "exhaustive": False, "replicates": 400, "rng": 1}
    results = po.performance(JEFFREYS, decide=decide, per_replicate=True, **call).results
    estimates = po.performance(JEFFREYS, per_replicate=True, **call).results["theta_estimate"]
    assert list(results["failure"].notna()) == list(estimates > 0.8)
    with pytest.raises(ZeroDivisionError):
        po.performance(JEFFREYS, decide=lambda post: 1 / 0, **call)


def test_a_truth_between_the_prior_s_whole_numbers_is_not_rounded():
    model = po.Model(lambda k: po.Normal(k, 0.01), k=po.DiscreteUniform(1, 4))
    assert po.performance(model, k=2.7, replicates=20, rng=1)["bias"][0] == pytest.approx(0.3)


def test_the_replicates_behind_a_table_can_be_seen_and_replayed():
    call = {"mu": 1, "sd": 1, "replicates": 50, "rng": 1}
    done = po.performance(MEAN, per_replicate=True, **call)
    results = done.results
    covered = (results["mu_low"] <= 1) & (results["mu_high"] >= 1)
    assert po.performance(MEAN, **call)["coverage"][0] == pytest.approx(covered.mean())
    assert done.replay(7)["mu_estimate"] == results["mu_estimate"][7]


def test_threads_change_no_result(monkeypatch):
    def run(threads):
        monkeypatch.setattr(po.settings, "threads", threads)
        return po.performance(MEAN, {"mu": [0, 1]}, sd=1, replicates=40_000, rng=1)

    pd.testing.assert_frame_equal(run(1), run(3), check_exact=True)


def test_memory_is_flat_in_the_replicates(monkeypatch):
    monkeypatch.setattr(po.settings, "threads", 1)  # with more, the peak varies from run to run

    def peak(replicates):
        tracemalloc.start()
        po.performance(JEFFREYS, theta=0.3, n=10, replicates=replicates, exhaustive=False)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10)
    assert peak(1_000_000) < 1.2 * peak(100_000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta": None}, "Give a true value for the parameter 'theta'"),
        ({"theta": [0.1, 0.2]}, "put them in the grid"),
        ({"theta": 1.5}, "1.5"),
        ({"theta": np.nan}, "missing"),
        ({"theta": "a"}, "text"),
        ({"theta": po.Flat()}, "improper"),
        ({"n": None}, "needs 'n'"),
        ({"n": po.each([1, 2])}, "po.each"),
        ({"thetaa": 0.3}, "Did you mean 'theta'"),
        ({"interval": "hpd"}, "Did you mean 'interval_kind'"),
        ({"interval_kind": "hdp"}, "interval_kind cannot be"),
        ({"prob": 95}, "write 0.95"),
        ({"grid": {"n": [5]}}, "both in the grid and fixed"),
        ({"estimand": lambda thet: thet}, "Did you mean 'theta'"),
        ({"estimand": 3}, "estimand must be"),
        ({"decide": lambda post: post.marginal("theta").mean()}, "True or False"),
        ({"decide": lambda post: post["theta"] > 0.5}, "True or False"),
        ({"null_holds": lambda theta: theta < 0.5}, "decide="),
        ({"simulator": po.Beta(1, 1)}, "simulator must be a po.Model"),
        ({"on_failure": "skip"}, "'raise' or 'drop'"),
        ({"strict": False}, "on_failure"),
        ({"theta": po.Beta(1, 1), "exhaustive": True}, "cannot be enumerated"),
        ({"repeats": 10**12}, "GB"),
        ({"replicates": 10**12, "per_replicate": True}, "GB"),
    ],
)
def test_bad_input_is_named(change, message):
    call = {name: x for name, x in {"theta": 0.3, "n": 10, **change}.items() if x is not None}
    with pytest.raises((po.InputError, po.InputTypeError), match=message):
        po.performance(JEFFREYS, **call)


@settings(max_examples=25)
@given(st.floats(-0.5, 1.5) | st.just(np.nan), st.integers(-1, 30) | st.just(2.5))
def test_any_truth_gives_the_right_answer_or_one_of_our_errors(theta, n):
    grid = pd.DataFrame({"theta": [theta], "n": [n]})
    if 0 <= theta <= 1 and n in range(31):
        expected = (n * theta + 0.5) / (n + 1) - theta
        assert po.performance(JEFFREYS, grid)["bias"][0] == pytest.approx(expected, abs=1e-10)
    else:
        with pytest.raises(po.InputError):
            po.performance(JEFFREYS, grid)
