"""The options of the sampler, and the textbook algorithm."""

import subprocess
import sys

import numpy as np
import pytest
from samplers.metropolis.cases import FLAT, banana, squared_mean
from scipy import stats

import posterity as po

MUTATIONS = po.Model(lambda nu: po.Poisson(2 * nu), nu=po.Gamma(1, rate=0.2))


def normal(**options):
    return po.metropolis(lambda x: -(x**2) / 2, {"x": FLAT}, rng=1, **options)


def statistic(post, name):
    return float(post.to_arviz().sample_stats[name].max())


def errors(draws, mean):
    return np.max(abs(draws.mean() - mean) / draws.mcse())


@pytest.mark.parametrize("proposal", [None, po.RandomWalk(2.4)])
def test_draws_chains_warmup_and_thin_are_honoured(proposal):
    post = normal(draws=1200, chains=6, warmup=40, thin=5, proposal=proposal)
    assert post["x"].values.shape == (6, 200)
    assert statistic(post, "thin") == 5
    assert 0 <= statistic(post, "evaluations") - (5 * 1200 + 6 * 40) < 1000


def test_a_start_reveals_a_mode_beyond_the_reach_of_the_search():
    def log_density(x):
        return np.logaddexp(-(x**2) / 2, -((x - 1e4) ** 2) / 2)

    post = po.metropolis(log_density, {"x": FLAT}, start={"x": [0, 1e4 + 3]}, rng=1)
    assert (post["x"] > 5000).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("copies", [None, 300])
def test_threads_change_no_result(copies, monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(po.settings, "threads", threads)
        post = banana(0.1).fit(1, copies, draws=None if copies else 200_000)
        results.append(post["y"].values)
    np.testing.assert_array_equal(*results)


def test_a_density_that_cannot_be_vectorised_is_called_sparingly():
    calls = []

    def log_density(x):
        calls.append(1)
        return -(float(x) ** 2) / 2

    post = po.metropolis(log_density, {"x": FLAT}, rng=1)
    assert not post.vectorized
    assert len(calls) < 2 * post.diagnostics().ess_bulk.min()


def test_a_fit_needs_no_scipy():
    script = (
        "import sys, posterity as po\n"
        "po.metropolis(lambda x: -x**2, {'x': po.Normal(0, 1)})['x'].mean()\n"
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fixed_parameters_are_carried_along():
    priors = {"a": po.Fixed(2), "x": po.Normal(0, 1)}
    post = po.metropolis(lambda a, x: -((x - a) ** 2) / 2, priors, rng=1)
    assert (post["a"].values == 2).all()
    assert errors(post["x"], 1) < 4
    assert po.metropolis(lambda a: -a, {"a": po.Fixed(2)}).log_evidence == -2


def test_a_random_walk_accepts_at_the_rate_that_theory_gives():
    post = normal(proposal=po.RandomWalk(2.0))
    assert post.acceptance_rate == pytest.approx(2 / np.pi * np.arctan(2 / 2.0), abs=0.01)
    assert errors(post["x"] ** 2, 1) < 4
    assert post.diagnostics().ess_bulk.min() >= 5000


def test_the_chains_of_a_random_walk_begin_at_the_start():
    post = normal(
        proposal=po.RandomWalk(1e-3),
        start={"x": [5, 6, 7, 8]},
        warmup=0,
        thin=1,
        draws=400,
        strict=False,
    )
    np.testing.assert_allclose(post["x"].values[:, 0], [5, 6, 7, 8], atol=0.01)
    assert not post.converged


def test_a_badly_scaled_random_walk_is_refused():
    with pytest.raises(po.ConvergenceError, match=r"x, has bulk ESS.*accepted.*thin=1"):
        normal(proposal=po.RandomWalk(0.01), thin=1, draws=2000)


def test_a_random_walk_trapped_in_one_mode_is_refused():
    walk = {"proposal": po.RandomWalk(0.2), "start": {"theta": 3}, "draws": 2000}
    with pytest.raises(po.ConvergenceError, match="missed part of the posterior of theta"):
        squared_mean().fit(1, **walk)


def test_a_random_walk_respects_supports_integers_and_data_sets():
    model = po.Model(lambda n, p: po.Binomial(n, p), n=po.DiscreteUniform(1, 12), p=po.Beta(20, 20))
    walk = po.RandomWalk({"n": 3, "p": 0.1})
    post = model.fit(po.each([2, 6]), proposal=walk, draws=2000, rng=1)
    n = np.arange(1, 13)[:, None]
    weight = stats.betabinom.pmf([2, 6], n, 20, 20)
    assert errors(post["n"], (n * weight).sum(axis=0) / weight.sum(axis=0)) < 4
    assert post["n"].values.dtype == np.int64


@pytest.mark.parametrize(
    "proposal", [lambda nu: po.LogNormal(np.log(nu), 0.9), po.Exponential(scale=3)]
)
def test_a_proposal_of_ones_own_gets_the_hastings_correction(proposal):
    post = MUTATIONS.fit(5, proposal=proposal, draws=4000, rng=1)
    assert errors(post["nu"], 6 / 2.2) < 4
    assert errors(post["nu"], 5 / 2.2) > 8  # the answer without it, for the first
    assert post.log_evidence == pytest.approx(np.log(0.05644739), abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 1.0}, "start must be a dict"),
        ({"start": {"mu": 1}}, "Did you mean|Choose from 'nu'"),
        ({"start": {}}, "start has no 'nu'"),
        ({"start": {"nu": -1}}, "inside the support"),
        ({"start": {"nu": np.nan}}, r"start\['nu'\]"),
        ({"start": {"nu": [[1.0]]}}, "shape"),
        ({"start": {"nu": [1, 2, 3]}, "chains": 4, "proposal": po.RandomWalk(1)}, "chains=3"),
        ({"proposal": "walk"}, "proposal must be"),
        ({"proposal": po.RandomWalk({"mu": 1})}, "not a parameter"),
        ({"proposal": po.RandomWalk([1, 2])}, "shape"),
        ({"proposal": lambda mu: po.Normal(mu, 1)}, "takes 'mu'"),
        ({"proposal": lambda nu: nu + 1}, "must be a Distribution"),
        ({"proposal": po.Poisson(3)}, "must be continuous"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(po.PosterityError, match=message):
        MUTATIONS.fit(5, method="metropolis", rng=1, **options)


def test_a_random_walk_refuses_what_it_cannot_do():
    with pytest.raises(po.InputError, match=r"scale.*positive"):
        po.RandomWalk(0)
    with pytest.raises(po.InputError, match="constraint on p"):
        po.metropolis(lambda p: p[0], {"p": po.Dirichlet([1, 1])}, proposal=po.RandomWalk(0.1))


@pytest.mark.parametrize(("asked", "kept"), [(None, 4000), (8000, 8000)])
def test_a_costly_density_keeps_fewer_draws_by_default(monkeypatch, asked, kept):
    monkeypatch.setattr(sys.modules["posterity.samplers.metropolis.solve"], "_COSTLY", 2)
    model = po.Model(lambda m: po.StudentT(4, m, 1), m=po.Normal(0, 1))
    assert model.fit([1, 2, 4], draws=asked, rng=1)["m"].values.size == kept
