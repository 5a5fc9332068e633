"""The Hamiltonian kernel: its steps, coordinates and metric, and fits right or refused."""

import pickle
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import posterity as po
from posterity.samplers.metropolis.adapter import ProblemDensity
from posterity.samplers.metropolis.hamiltonian import driver
from posterity.samplers.metropolis.hamiltonian.annealing import _bridge
from posterity.samplers.metropolis.hamiltonian.curvature import fit_centring
from posterity.samplers.metropolis.hamiltonian.density import CentredDensity, Hierarchy
from posterity.samplers.metropolis.hamiltonian.metric import fit_metric
from posterity.samplers.metropolis.kernels import hamiltonian
from posterity.samplers.metropolis.kernels.hamiltonian import (
    HamiltonianKernel,
    HamiltonianState,
    Metric,
)

OPTIONS = {"method": "metropolis", "draws": 2000, "rng": 1}


def errors(draws, expected):
    return abs(draws.mean() - expected) / (1.0 * draws).mcse()


def kernel_of(post):
    return set(post._solution.statistics["kernel"].ravel())


@dataclass
class LogGamma:
    """The logarithms of Gamma(2) variates, with a force that is wrong by the factor `force`."""

    force: float = 1.0

    def score(self, x):
        return (2 * x - np.exp(x)).sum(axis=0), np.zeros(x.shape[1], bool)

    def gradient(self, x):
        return self.force * (2 - np.exp(x))


def p_value_after_steps(force, single=False):
    rng, target = np.random.default_rng(1), LogGamma(force)
    metric = Metric(np.array([[0.8], [1.2], [1.0]]), np.ones((3, 1)) / 3**0.5, np.array([[0.5]]))
    kernel = HamiltonianKernel(target, metric, 0.8, 1.7, single)
    state = HamiltonianState.at(target, np.log(rng.gamma(2, size=(3, 20_000))))
    first = state.x
    with np.errstate(all="ignore"):
        for _ in range(5):
            state, _ = kernel.step(state, rng)
    assert (state.x != first).mean() > 0.8
    return stats.kstest(state.x.ravel(), stats.loggamma(2).cdf).pvalue


@pytest.mark.parametrize(("force", "single"), [(1, False), (1, True), (0.6, False)])
def test_steps_keep_the_target_whatever_the_force(force, single):
    assert p_value_after_steps(force, single) > 1e-3


def test_without_the_accept_step_they_do_not(monkeypatch):
    monkeypatch.setattr(hamiltonian, "accept_once", lambda before, after, rng: after > -np.inf)
    assert p_value_after_steps(0.6) < 1e-9


@pytest.mark.parametrize(("dim", "spread"), [(12, 1.3), (420, 2)])
def test_the_metric_of_a_normal_is_its_covariance_wherever_the_points_lie(dim, spread):
    rng = np.random.default_rng(2)
    axes, scale = np.linalg.qr(rng.normal(size=(dim, 3)))[0], np.logspace(-5, 5, dim)[:, None]
    truth = Metric(scale, axes, np.array([[1e-3], [0.1], [200.0]]))
    x = truth.colour(rng.uniform(1, 4, (dim, 200)))
    fitted = fit_metric(x, -truth.power(x / scale, -1) / scale, np.ones((dim, 1)))
    sds = np.linalg.svd(fitted.whiten(truth.colour(np.eye(dim))), compute_uv=False)
    assert 1 / spread < sds.min() <= sds.max() < spread


ROWS, COLUMNS = np.random.default_rng(3).integers([[4], [6]], size=(2, 90))
CROSSED_Y = np.random.default_rng(4).normal(50 + ROWS / 3 + np.sin(COLUMNS) / 8, 0.5)
CROSSED = po.Model(
    lambda level, row, column: po.Normal(level + row[ROWS] + column[COLUMNS], 0.5),
    level=po.Normal(0, 100),
    row=lambda tau: po.Normal(0, precision=tau, size=4),
    column=lambda sd: po.Normal(0, sd, size=6),
    tau=po.Gamma(0.001, rate=0.001),
    sd=po.HalfNormal(1),
)
MANY_FAMILIES = po.Model(
    lambda town, rate, share: po.Normal(town[ROWS] + rate[COLUMNS] * share[ROWS], 1),
    region=lambda sd: po.Normal(50, sd, size=2),
    town=lambda region, sd: po.Normal(region[[0, 0, 1, 1]], var=sd),
    rate=lambda sd: po.Gamma(1 / sd, scale=sd, size=6),
    share=lambda sd, rate: po.Beta(rate[:4], 2 / sd),
    sd=po.LogNormal(0, 0.3),
)


@pytest.mark.parametrize("model", [CROSSED, MANY_FAMILIES])
def test_centring_is_a_bijection_with_the_right_jacobian_and_gradient(model):
    hierarchy = Hierarchy(ProblemDensity(model._bind(CROSSED_Y, {})))
    rng = np.random.default_rng(5)
    z = rng.normal(0, 0.3, (hierarchy.density.dim, 20))
    for name in {"level", "region", "town"} & hierarchy.sizes.keys():
        z[hierarchy.density.slices[name]] += 50  # near the data
    with np.errstate(all="ignore"):
        plain = CentredDensity(hierarchy, np.array([0]), hierarchy.non_centred())
        target = fit_centring(plain, z, rng, are_draws=False)
        x = target.transform(z[:, :1])
        np.testing.assert_allclose(target.untransform(x), z[:, :1])
        step = 1e-5 * np.eye(len(x))
        jacobian = (target.untransform(x + step) - target.untransform(x - step)) / 2e-5
        assert target.forward(x)[1] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)
        slope = (target.score(x + step)[0] - target.score(x - step)[0]) / 2e-5
        np.testing.assert_allclose(target.gradient(x)[:, 0], slope, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def crossed():
    return CROSSED.fit(CROSSED_Y, **OPTIONS)


@pytest.fixture(scope="module")
def crossed_by_quadrature():
    """A grid of the logarithms of tau and sd, and the log of the joint mass in each cell."""
    log_tau, log_sd = np.meshgrid(np.arange(-10, 10, 0.2), np.arange(-12, 2, 0.2))
    design = np.c_[np.ones(90), np.eye(4)[ROWS], np.eye(6)[COLUMNS]]
    parts = np.stack([np.full(log_sd.shape, 1e4), np.exp(-log_tau), np.exp(2 * log_sd)], axis=-1)
    variances = np.repeat(parts, [1, 4, 6], axis=-1)
    precision = design.T @ design / 0.25 + np.eye(11) / variances[..., None]
    pull = design.T @ CROSSED_Y / 0.25
    log_mass = (
        stats.norm.logpdf(CROSSED_Y, 0, 0.5).sum() + np.linalg.solve(precision, pull) @ pull / 2
    )
    log_mass -= (np.linalg.slogdet(precision)[1] + np.log(variances).sum(axis=-1)) / 2
    log_mass += stats.gamma.logpdf(np.exp(log_tau), 0.001, scale=1000) + log_tau
    log_mass += stats.halfnorm.logpdf(np.exp(log_sd)) + log_sd + 2 * np.log(0.2)
    return log_tau, log_sd, log_mass


def test_crossed_layers_with_a_vague_precision_match_quadrature(crossed, crossed_by_quadrature):
    log_tau, log_sd, log_mass = crossed_by_quadrature
    mass = np.exp(log_mass - logsumexp(log_mass))
    assert errors(np.log(crossed["tau"]), (mass * log_tau).sum()) < 4
    assert errors(np.log(crossed["sd"]), (mass * log_sd).sum()) < 4
    assert errors(np.log(crossed["sd"]) < -3.9, mass[log_sd < -3.9].sum()) < 4  # the neck
    assert errors(np.log(crossed["tau"]), (mass * log_tau).sum() + 0.3) > 4
    table = crossed.diagnostics()
    assert table.ess_bulk.min() >= 500
    assert table.ess_tail.min() >= 250
    assert table.r_hat.max() <= 1.05


def test_the_evidence_is_found_on_first_use_even_after_pickling(crossed, crossed_by_quadrature):
    copy = pickle.loads(cloudpickle.dumps(crossed))
    assert np.isnan(copy._solution.log_evidence).all()
    assert 0 < copy.log_evidence_error < 0.1
    assert (
        abs(copy.log_evidence - logsumexp(crossed_by_quadrature[2])) < 4 * copy.log_evidence_error
    )


def test_the_bridge_has_an_honest_error():
    rng = np.random.default_rng(6)  # normal log weights: E exp(forward) = 1 = E exp(-backward)
    found = np.array([_bridge(*rng.normal([[-1], [1]], 2**0.5, (2, 64))) for _ in range(200)])
    scores = found[:, 0] / found[:, 1]
    assert abs(scores.mean()) < 4 / 200**0.5
    assert scores.std() == pytest.approx(1, abs=4 / 400**0.5)


def test_the_statistics_have_the_names_that_arviz_knows(crossed):
    found = crossed.to_arviz().sample_stats
    assert crossed.method == "metropolis"
    assert set(found["kernel"].values.ravel()) == {"hamiltonian"}
    assert found["diverging"].dtype == bool
    assert found["energy"].std() > 1
    assert found["n_steps"].min() >= 2
    assert found["step_size"].min() > 0


def test_neals_funnel_stated_by_its_priors_is_sampled_down_its_neck():
    priors = {"v": po.Normal(0, 3), "x": lambda v: po.Normal(0, np.exp(v / 2), size=300)}
    post = po.metropolis(lambda x: 0 * x[0], priors, draws=4000, rng=1)
    assert errors(post["v"] < -6, stats.norm.cdf(-2)) < 4


def test_each_data_set_has_its_own_posterior_and_threads_change_nothing(monkeypatch):
    y = np.random.default_rng(7).normal(0, [[1.5], [4]], (2, 30))
    model = po.Model(
        lambda x: po.Normal(x, 1), x=lambda sd: po.Normal(0, sd, size=30), sd=po.HalfNormal(5)
    )
    fits = []
    for threads in (1, 3):
        monkeypatch.setattr(po.settings, "threads", threads)
        fits.append(model.fit(po.each(y), **OPTIONS | {"draws": 800}))
    np.testing.assert_array_equal(fits[0]["x"].values, fits[1]["x"].values)
    assert kernel_of(fits[0]) == {"hamiltonian"}
    grid = np.linspace(0.005, 10, 1000)
    for index, own in enumerate(y):
        mass = stats.norm.pdf(own[:, None], 0, np.hypot(1, grid)).prod(axis=0) * stats.norm.pdf(
            grid, 0, 5
        )
        draws = po.Draws(fits[0]["sd"].raw[index].reshape(fits[0]._solution.chains, -1))
        assert errors(draws, mass @ grid / mass.sum()) < 4


def bare(log_density, size, prior=po.Flat, **options):
    return po.metropolis(
        log_density, {"x": prior(size=size)}, **{"draws": 2000, "rng": 1} | options
    )


def test_independence_proposals_hand_over_what_they_cannot_cover():
    post = bare(lambda x: -np.abs(x).sum(), 20)
    assert kernel_of(post) == {"hamiltonian"}
    assert errors(np.abs(post["x"][0]), 1) < 4
    assert kernel_of(bare(lambda x: -(x**2).sum(), 5)) == {"independence"}


def test_a_wall_is_no_divergence():
    post = bare(lambda x: np.where(x[0] > x[1], -(x**2).sum() / 2, -np.inf), 60)
    assert errors(post["x"][0], np.pi**-0.5) < 4


def test_scales_and_options():
    scale = np.logspace(-8, 8, 60)
    post = bare(lambda x: -((x / scale - 50) ** 2).sum() / 2, 60, chains=5, thin=2, draws=500)
    assert post["x"].values.shape == (5, 100, 60)
    assert set(post._solution.statistics["thin"].ravel()) == {2}
    assert max(errors(post["x"][i], 50 * scale[i]) for i in (0, 30, 59)) < 4


def test_a_default_run_that_falls_short_keeps_fewer_draws_and_goes_no_further(monkeypatch):
    def strict_about_long_runs(x, chains):
        return np.full(len(x), 1.1 if x.shape[-1] > 4000 else 0.9)

    monkeypatch.setattr(driver, "criteria_ratio", strict_about_long_runs)
    post = po.metropolis(lambda x: -(x**2).sum() / 2, {"x": po.Flat(size=51)}, rng=1)
    assert post["x"].values.shape == (32, 125, 51)
    assert post._solution.statistics["thin"].item() == 5
    assert errors(post["x"][0] ** 2, 1) < 4


def wide_prior(size):
    return po.Normal(0, 5, size=size)


REFUSED = {
    "separate modes": lambda: bare(lambda x: -2 * (x[0] ** 2 - 9) ** 2, 201, wide_prior),
    "separate modes, which": lambda: bare(
        lambda x: (0.3 * x - 2 * (x**2 - 9) ** 2).sum(), 201, wide_prior
    ),
    "NaN": lambda: bare(lambda x: 0 * np.sqrt(x[0] + 1) - (x**2).sum() / 2, 60),
    "improper": lambda: bare(lambda x: -(x[1:] ** 2).sum(), 60),
    "leave sd unidentified": lambda: po.Model(
        lambda x: po.Normal(x, 1),
        x=lambda sd: po.Normal(0, sd, size=60),
        sd=po.Flat(0, np.inf),
        log_prior=lambda sd: -np.log(sd),
    ).fit(np.linspace(-5, 5, 60), **OPTIONS),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_sampled_is_refused_with_its_cause(cause):
    with pytest.raises(po.ConvergenceError, match=cause) as error:
        REFUSED[cause]()
    assert kernel_of(error.value.posterior) == {"hamiltonian"}


def test_a_funnel_that_the_priors_do_not_show_is_refused():
    def funnel(x):
        return -(x[0] ** 2) / 18 - (x[1] ** 2 * np.exp(-3 * x[0]) + 3 * x[0] + x[2:] @ x[2:]) / 2

    with pytest.raises(po.ConvergenceError, match=r"x\[[01]\]"):
        bare(funnel, 70, budget=400_000)


def test_divergences_alone_refuse_a_run_that_meets_the_criteria(monkeypatch):
    def cliff(x):
        return -(x**2).sum() / 2 - 1e9 * np.maximum(x[3] - 2.2, 0) ** 2

    with pytest.raises(po.ConvergenceError, match=r"diverged.*x\[3\]"):
        bare(cliff, 70)
    monkeypatch.setattr(driver, "_MISSED_MASS", np.inf)
    assert bare(cliff, 70)._solution.statistics["diverging"].sum() > 8


def test_past_the_reach_of_independence_proposals_the_error_names_the_obstacle():
    with pytest.raises(po.SizeError, match=r"1,000 dimensions needs gradients.*logsumexp"):
        bare(lambda x: -logsumexp(x * x), 1000)
