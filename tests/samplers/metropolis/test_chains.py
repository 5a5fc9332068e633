"""Kept chains with Crank-Nicolson steps, and the bridge-sampling evidence that goes with them."""

import numpy as np
import pytest
from samplers.metropolis.cases import SOLVABLE
from scipy import stats

from posterity.samplers.metropolis import chains
from posterity.samplers.metropolis.convergence import holding_ratio
from posterity.samplers.metropolis.density import TransformedDensity
from posterity.samplers.metropolis.evidence import importance_sampling
from posterity.samplers.metropolis.kernels.crank_nicolson import CrankNicolsonKernel
from posterity.samplers.metropolis.kernels.independence import IndependenceKernel
from posterity.samplers.metropolis.proposal import MixtureProposal
from posterity.samplers.metropolis.tuning import RunPlan

RUNS, CHAINS, SHAPE, LOG_EVIDENCE = 100, 16, 2.0, 3.0
ANSWER = stats.loggamma(SHAPE)


class LogGamma:
    dim = cost = 1
    least_tile = 0

    def log_density(self, z, sets):
        return SHAPE * z[0] - np.exp(z[0]) + LOG_EVIDENCE  # as Gamma(2) is 1


@pytest.fixture(scope="module")
def run():
    """Independent runs, with a proposal so narrow that much of the mass has capped weights."""
    rng, ones = np.random.default_rng(1), np.ones((RUNS, 1))
    target = TransformedDensity(LogGamma(), np.arange(RUNS))
    proposal = MixtureProposal(
        ones, np.full((RUNS, 1, 1, 1), 1.0), np.full((RUNS, 1, 1, 1), 0.2), ones / 16
    )
    with np.errstate(all="ignore"):
        return chains.run_chains(
            IndependenceKernel(target, proposal, 4),
            CrankNicolsonKernel(target, proposal, ones / 2),
            RunPlan(200 * CHAINS, CHAINS, 4, 2, burn_in=16, final=True),
            proposal.weigh(target, ANSWER.rvs((RUNS, 1, CHAINS), random_state=rng)),
            LOG_EVIDENCE * ones,
            rng,
            lambda draws: None,
        )


@pytest.mark.parametrize("probability", [0.02, 0.25, 0.5, 0.9])
def test_chains_that_mix_both_kernels_keep_the_posterior(run, probability):
    shares = (run.draws.x[:, 0] < ANSWER.ppf(probability)).mean(axis=1)
    assert abs(shares.mean() - probability) < 4 * stats.sem(shares) < 0.02


def test_bridge_sampling_is_unbiased_and_knows_its_error(run):
    estimate, error = run.evidence()
    assert abs(estimate.mean() - LOG_EVIDENCE) < 4 * stats.sem(estimate)
    assert np.std((estimate - LOG_EVIDENCE) / error) == pytest.approx(1, abs=4 / np.sqrt(2 * RUNS))

    uncorrected, _ = importance_sampling(run.totals.weights, run.log_unit)
    assert LOG_EVIDENCE - uncorrected.mean() > 10 * stats.sem(uncorrected)


def test_a_heavily_thinned_fit_takes_local_steps_and_is_right(monkeypatch):
    bridge, calls = chains.bridge_sampling, []
    monkeypatch.setattr(chains, "bridge_sampling", lambda *a: calls.append(a) or bridge(*a))
    case = SOLVABLE["change point"]()
    post = case.fit(1, thin=48, draws=4000)
    assert calls
    assert case.error(post) <= 1


@pytest.mark.parametrize(
    ("place", "held", "ratio"), [(16, 10, 2), (16, 2, 0), (2, 10, 0), (2, 40, 2)]
)
def test_a_held_point_calls_for_a_refit_sooner_the_farther_out_it_is(place, held, ratio):
    z, log_weight = np.random.default_rng(0).normal(size=(2, 1, 20_000))
    z[0, 101 : 101 + held], log_weight[0, 101 : 101 + held] = place, 3
    assert holding_ratio(z[None], log_weight).tolist() == [ratio]
