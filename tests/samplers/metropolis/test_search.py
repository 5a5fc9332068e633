"""Mass that a search from the prior alone would not find. The answers are by quadrature."""

import numpy as np
import pytest
from samplers.metropolis.cases import FLAT
from scipy import special, stats

import posterity as po

DRAWS = 4000


def assert_share(event, probability):
    """Within five standard errors, at the least ESS that the criteria allow."""
    error = np.sqrt(probability * (1 - probability) / (DRAWS / 4))
    assert event.mean() == pytest.approx(probability, abs=5 * error)


def test_data_far_from_a_unit_prior():
    y = np.random.default_rng(0).normal(37, 0.4, 200)
    model = po.Model(lambda mu, s: po.StudentT(4, mu, s), mu=po.Normal(0, 1), s=po.HalfCauchy(5))
    post = model.fit(po.each([y, -y]), draws=400, rng=0)
    assert post["mu"].mean() == pytest.approx([36.98, -36.98], abs=0.02)  # the other mode is at 6.6


@pytest.mark.parametrize("prior", [FLAT, po.Normal(0, 1e5)])
def test_a_second_mode_that_no_draw_from_the_prior_reaches(prior):
    model = po.Model(lambda mu: po.Cauchy(mu, 0.2), mu=prior)
    assert_share(model.fit([10, 10.2, 250, 250.3], draws=DRAWS, rng=0)["mu"] > 100, 0.444)


@pytest.mark.parametrize(("weight", "y"), [(0.5, [-3, 1.5, 4]), (1e-5, [-0.01, 0.0, 0.02])])
def test_a_narrow_component_of_a_mixture_prior(weight, y):
    prior = po.Mixture([po.Normal(0, 1e-7), po.Normal(0, 1000)], [weight, 1 - weight])
    model = po.Model(lambda mu, s: po.Normal(mu, s), mu=prior, s=po.LogNormal(0, 3))
    log_s = np.linspace(-12, 12, 2001)
    s, y = np.exp(log_s), np.array(y)
    shared = stats.norm.pdf(log_s, 0, 3) * np.exp(-1.5 * y.var() / s**2) / s**2
    spike, slab = (
        shared @ stats.norm.pdf(y.mean(), 0, np.hypot(sd, s / 3**0.5)) for sd in (0, 1000)
    )
    post = model.fit(y, method="metropolis", draws=DRAWS, rng=0)
    assert_share(abs(post["mu"]) < 1e-6, weight * spike / (weight * spike + (1 - weight) * slab))


def wave(frequency):
    t = np.sort(np.random.default_rng(1).uniform(0, 1000, 40))

    def likelihood(f, a, b):
        return po.Normal(a * np.sin(2 * np.pi * f * t) + b * np.cos(2 * np.pi * f * t), 1)

    noise = np.random.default_rng(0).normal(size=40)
    y = [3 * np.sin(2 * np.pi * t / 4.23 + phase) + noise for phase in (0, 3)]
    return po.Model(likelihood, f=frequency, a=po.Normal(0, 5), b=po.Normal(0, 5)), po.each(y)


def test_the_frequency_of_a_wave_among_a_thousand_peaks():
    model, y = wave(po.Uniform(0, 1))
    post = model.fit(y, method="metropolis", draws=400, rng=0)
    assert post["f"].median() == pytest.approx(1 / 4.23, abs=2e-4)
    assert model.maximum_likelihood(y).estimate["f"] == pytest.approx(1 / 4.23, abs=2e-4)


def test_more_peaks_than_can_be_scanned_are_refused(monkeypatch):
    monkeypatch.setattr("posterity.samplers.metropolis.adaptation.scans._MAX_POINTS", 2000)
    model, y = wave(po.Uniform(0, 1))
    with pytest.raises(po.ConvergenceError, match="too many separate modes"):
        model.fit(y, method="metropolis", draws=400, rng=0)
    with pytest.raises(po.InputError, match="too many local maxima"):
        model.maximum_likelihood(y)


def test_modes_of_no_mass_do_not_count_towards_the_limit():
    def log_likelihood(x):
        return 5 * np.cos(2 * np.pi * x) + 25 * (abs(x - 70) < 0.5)

    post = po.metropolis(log_likelihood, {"x": po.Uniform(0, 100)}, draws=DRAWS, rng=0)
    assert post.log_evidence == pytest.approx(25 + np.log(special.i0(5) / 100), abs=0.05)


def test_a_long_thin_arm():
    """The `air` example of BUGS."""
    model = po.Model(
        lambda a, b, x: po.Binomial([48, 34, 21], log_odds=a + b * x),
        a=po.Normal(0, precision=0.001),
        b=po.Normal(0, precision=0.001),
        x=po.Normal([12.08, 27.28, 42.48], precision=0.01234),
    )
    arm = model.fit([21, 20, 15], method="metropolis", rng=0)["b"] < -0.2
    assert arm.mean() == pytest.approx(0.0064, abs=5 * np.sqrt(0.0064 / 5000))


def with_many_others(likelihood, y, **priors):
    """The posterior beside 60 unrelated coordinates, which call for the Hamiltonian kernel."""

    def both(others, **own):
        return {"y": likelihood(**own), "zeros": po.Normal(others, 1)}

    model = po.Model(both, **priors, others=po.Normal(0, 1, size=60))
    return model.fit({"y": y, "zeros": np.zeros(60)}, method="metropolis", draws=800, rng=0)


def test_data_far_from_a_unit_prior_among_many_parameters():
    y = np.random.default_rng(0).normal(37, 0.4, 200)
    priors = {"mu": po.Normal(0, 1), "s": po.HalfCauchy(5)}
    post = with_many_others(lambda mu, s: po.StudentT(4, mu, s), y, **priors)
    assert post["mu"].mean() == pytest.approx(36.98, abs=0.02)  # the other mode is at 6.6


def test_a_thin_arm_that_trajectories_pass_by_is_refused():
    with pytest.raises(po.ConvergenceError, match="long thin arm"):
        with_many_others(
            lambda a, b, x: po.Binomial([48, 34, 21], log_odds=a + b * x),
            [21, 20, 15],
            a=po.Normal(0, precision=0.001),
            b=po.Normal(0, precision=0.001),
            x=po.Normal([12.08, 27.28, 42.48], precision=0.01234),
        )
