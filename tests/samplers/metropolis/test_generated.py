"""The oracle of benchmarks/generated.py, and the models with which it has found faults."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats


@pytest.fixture
def generated(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return import_module("generated")


def test_the_oracle_follows_a_thin_curved_ridge(generated):
    def log_density(x, y):
        return stats.norm.logpdf(x, 3, 0.01) + stats.norm.logpdf(y, np.exp(x), 1e-4)

    nodes = np.sinh(np.linspace(-10, 10, 20))
    with np.errstate(all="ignore"):
        found = generated.oracle.posterior(log_density, [nodes / 1000, nodes], effort=2)
    right = special.ndtr((np.array([found.values[0], np.log(found.values[1])]) - 3) / 0.01)
    assert found.log_evidence == pytest.approx(0, abs=0.002)
    assert found.probabilities == pytest.approx(right, abs=0.01)


@pytest.mark.parametrize(
    ("number", "outcome"),
    [
        (573, "right"),  # the best start lies in a spike far narrower than the first guess
        (676, "right"),  # a plateau, on which any point passes for a maximum
        (1318, "right"),  # a small mode, whose component a refit pulls away
        (1863, "improper and refused"),  # it diverges only where two parameters move together
        (1_000_075, "right"),  # the largest mode shows only from one of no mass
        (1_001_988, "right"),  # it lies between the components of the prior, which trap every path
        (2_000_699, "right"),  # from the best start, even the likelihood leads to a plateau
        (3_000_051, "right"),  # the largest mode is on no line through the others
        (4_000_062, "right"),  # the prior lies on a plateau of the likelihood
        (4_000_090, "right"),  # a link that starts above 0 must not round to 1
        (5_001_888, "right"),  # a skew transform bends a straight arm out of the proposal's reach
        (6_000_419, "right"),  # the next mode is near the first, and far from the prior
    ],
)
def test_a_generated_model(generated, number, outcome):
    assert generated.trial(number, False, generated.answer)[0] == outcome


def test_the_comparison_can_tell_a_wrong_posterior(generated):
    case = generated.RandomModel.numbered(0)
    post = case.model.fit(1.1 * case.likelihood.data, method="metropolis", rng=0)
    assert generated.error(case, post, generated.answer(0)) > 1
