"""The pieces of warm-up, each against something independent."""

import numpy as np
import pytest

from posterity.samplers.metropolis.adaptation.bijectors import SinhTransform, SkewTransform
from posterity.samplers.metropolis.adaptation.step_size import tune_crank_nicolson
from posterity.samplers.metropolis.proposal import MixtureProposal


@pytest.mark.parametrize(
    ("kind", "amounts"), [(SinhTransform, [1, 0, 1]), (SkewTransform, [0.8, 0, -0.3])]
)
def test_a_bijector_inverts_and_has_the_right_jacobian(kind, amounts):
    bijector = kind(*(np.reshape(a, (1, 3, 1)) for a in (amounts, [1.0, 2, 3], [0.5, 1, 2])))
    x = np.random.default_rng(5).normal(2, 3, (1, 3, 200))
    z, log_jacobian = bijector.forward(x)
    slope = (bijector.forward(x + 1e-6)[0] - bijector.forward(x - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(log_jacobian, np.log(slope).sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(bijector.backward_with_slope(z), (x, 1 / slope), rtol=1e-5)


def test_the_step_size_is_tuned_to_each_data_set():
    """The posteriors are 5 and 50 times narrower than the proposal."""
    rng, sd = np.random.default_rng(7), np.array([0.2, 0.02])[:, None, None]
    ones = np.ones((2, 1))
    proposal = MixtureProposal(
        ones, np.zeros((2, 1, 3, 1)), np.tile(np.eye(3), (2, 1, 1, 1)), ones / 8
    )

    def target(x):
        return -0.5 * ((x / sd) ** 2).sum(axis=1)

    state = proposal.weigh(target, sd * rng.normal(size=(2, 3, 2000)))
    kernel = tune_crank_nicolson(target, proposal, state, rng)
    np.testing.assert_allclose(kernel.step(state, rng)[1].accepted / 2000, 0.3, atol=0.1)
