"""Layers integrated out numerically, against SciPy's densities summed on fine grids."""

import cloudpickle
import numpy as np
import pytest
from scipy import optimize, special, stats

import posterity as po
from posterity.core.streams import Stream
from posterity.problem.options import Options
from posterity.samplers import choose, metropolis
from posterity.samplers.collapsed.numerical.choice import integrate_out

RNG = np.random.default_rng(4)
GROUP, X = np.array([0, 0, 0, 1, 2, 2, 4, 4, 4, 4]), RNG.normal(size=10)  # group 3 has no data
COUNTS, Y = RNG.poisson(3, 10), RNG.normal(1, 2, 10)
ANSWERS = RNG.integers(2, size=(5, 3))
H, LINE = np.array([0.05, 0.6, 2.5]), np.linspace(-30, 30, 12_001)
SPREAD = po.LogNormal(0, 0.5)


def integrated(likelihood, data, **priors):
    return integrate_out(po.Model(likelihood, h=SPREAD, **priors)._bind(data, {}))


def at(likelihood, h):
    while not likelihood.confirm({"h": np.array([h])}):
        pass
    return [likelihood.log_likelihood({"h": np.array([[x]])}).item() for x in h]


def over(grid, log_prior, log_rows, group=GROUP):
    """The log of the product of each group's sum over a grid; `log_rows` is (rows, grid)."""
    by_group = [log_prior + log_rows[group == g].sum(axis=0) for g in range(5)]
    return special.logsumexp(by_group, axis=1).sum() + 5 * np.log(grid[1] - grid[0])


def normal(h):
    return po.Normal(0.5, h, size=5)


def poisson_rows(h, u=LINE):
    return stats.poisson.logpmf(COUNTS[:, None], np.exp(u + h * X[:, None]))


def with_intercepts(h):
    return over(LINE, stats.norm.logpdf(LINE, 0.5, h), poisson_rows(h))


def with_classes(h):
    p = special.expit(h * np.array([[-1, 0, 1], [2, 1, 0.5], [0, 0, -2]]))
    rows = stats.bernoulli.logpmf(ANSWERS[:, None], p).sum(axis=2)
    return over([0, 1], np.log([0.2, 0.3, 0.5]), rows, np.arange(5))


def with_slopes(h, rho=0.0):
    a, b = np.meshgrid(*[h * np.linspace(-7, 7, 141)] * 2)
    cov = h**2 * np.array([[1, rho], [rho, 1]])
    prior = stats.multivariate_normal([0, 0], cov).logpdf(np.c_[a.ravel(), b.ravel()])
    rows = stats.binom.logpmf(COUNTS[:, None], 9, special.expit(a.ravel() + b.ravel() * X[:, None]))
    return over([0, (h / 10) ** 2], prior, rows)


WHOLES = np.arange(6000)

# A likelihood, its data, the layers' priors, and the marginal log likelihood at h.
CASES = {
    "intercepts by index": (
        lambda u, h: po.Poisson(np.exp(u[GROUP] + h * X)),
        COUNTS,
        {"u": normal},
        with_intercepts,
    ),
    "intercepts by a design matrix": (
        lambda u, h: po.Poisson(np.exp(np.eye(5)[GROUP] @ u + np.c_[X, X] @ np.stack([h, 0 * h]))),
        COUNTS,
        {"u": normal},
        with_intercepts,
    ),
    "non-centred, from two sources": (
        lambda u, h: {
            "a": po.Poisson(np.exp(0.5 + h * (u[GROUP] + X))[:4]),
            "b": po.Poisson(np.exp(0.5 + h * (np.take(u, GROUP[4:]) + X[4:]))),
        },
        {"a": COUNTS[:4], "b": COUNTS[4:]},
        {"u": po.Normal(0, 1, size=5)},
        with_intercepts,
    ),
    "rows that use no group": (
        lambda u, h: po.Poisson(np.concatenate([np.exp(u[GROUP] + h * X), h * np.ones(2)])),
        np.r_[COUNTS, 1, 1],
        {"u": normal},
        lambda h: with_intercepts(h) + 2 * stats.poisson.logpmf(1, h),
    ),
    "item responses": (
        lambda u, h: po.Bernoulli(log_odds=h * u[:, None] - np.arange(3)),
        ANSWERS,
        {"u": po.Logistic(0, 1, size=5)},
        lambda h: over(
            LINE,
            stats.logistic.logpdf(LINE),
            special.log_expit(
                (2 * ANSWERS.reshape(-1, 1) - 1) * (h * LINE - np.tile(np.arange(3), 5)[:, None])
            ),
            np.repeat(np.arange(5), 3),
        ),
    ),
    "frailties with censoring": (
        lambda u, h: po.Censored(po.Exponential(rate=u[GROUP] ** 2), high=4),
        np.minimum(COUNTS + 0.5, 4),
        {"u": lambda h: po.Gamma(1 / h, rate=1 / h, size=5)},
        lambda h: over(
            z := np.linspace(-120, 8, 12_801),
            stats.gamma.logpdf(np.exp(z), 1 / h, scale=h) + z,
            2 * z * (COUNTS < 4)[:, None] - np.exp(2 * z) * np.minimum(COUNTS + 0.5, 4)[:, None],
        ),
    ),
    "heavy tails": (
        lambda u: po.Normal(u[GROUP], 1),
        Y,
        {"u": lambda h: po.StudentT(6, 0, h, size=5)},
        lambda h: over(
            z := np.linspace(-100, 100, 20_001),
            stats.t.logpdf(z, 6, 0, h),
            stats.norm.logpdf(Y[:, None], z),
        ),
    ),
    "a prior with a corner": (
        lambda u, h: po.Poisson(np.exp(u[GROUP] + h * X)),
        COUNTS,
        {"u": lambda h: po.Laplace(0, h, size=5)},
        lambda h: over(
            z := min(h, 0.6) * np.linspace(-60, 60, 60_001),
            stats.laplace.logpdf(z, 0, h),
            poisson_rows(h, z),
        ),
    ),
    "two modes, far apart": (
        lambda u: po.Normal(u[GROUP] ** 2, 0.2),
        3 + Y / 10,
        {"u": normal},
        lambda h: over(
            z := np.linspace(-20, 20, 16_001),
            stats.norm.logpdf(z, 0.5, h),
            stats.norm.logpdf(3 + Y[:, None] / 10, z**2, 0.2),
        ),
    ),
    "a narrow spike and a slab": (
        lambda u, h: po.Poisson(np.exp(u[GROUP] + h * X)),
        COUNTS,
        {"u": lambda h: po.Mixture([po.Normal(2, 0.01), po.Normal(0, h)], [0.3, 0.7], size=5)},
        lambda h: over(
            LINE,
            np.logaddexp(
                np.log(0.3) + stats.norm.logpdf(LINE, 2, 0.01),
                np.log(0.7) + stats.norm.logpdf(LINE, 0, h),
            ),
            poisson_rows(h),
        ),
    ),
    "an intercept and a slope": (
        lambda a, b: po.Binomial(9, log_odds=a[GROUP] + b[GROUP] * X),
        COUNTS,
        dict.fromkeys("ab", lambda h: po.Normal(0, h, size=5)),
        with_slopes,
    ),
    "a slope that follows the intercept": (
        lambda a, b: po.Binomial(9, log_odds=a[GROUP] + b[GROUP] * X),
        COUNTS,
        {"a": lambda h: po.Normal(0, h, size=5), "b": lambda a, h: po.Normal(0.6 * a, 0.8 * h)},
        lambda h: with_slopes(h, 0.6),
    ),
    "a correlated pair": (
        lambda u: po.Binomial(9, log_odds=(u[GROUP] * np.c_[np.ones(10), X]).sum(axis=1)),
        COUNTS,
        {
            "u": lambda h: po.MultivariateNormal(
                [0, 0], cov=h**2 * np.array([[1, 0.6], [0.6, 1]]), size=5
            )
        },
        lambda h: with_slopes(h, 0.6),
    ),
    "latent classes": (
        lambda z, h: po.Bernoulli(
            log_odds=(h * np.array([[-1, 0, 1], [2, 1, 0.5], [0, 0, -2]]))[z]
        ),
        ANSWERS,
        {"z": po.Categorical([0.2, 0.3, 0.5], size=5)},
        with_classes,
    ),
    "counts with no upper limit": (
        lambda n: po.Binomial(n[GROUP], 0.4),
        COUNTS * 30,
        {"n": lambda h: po.NegativeBinomial(2, 0.02 / h, size=5)},
        lambda h: over(
            WHOLES,
            stats.nbinom.logpmf(WHOLES, 2, 0.02 / h),
            stats.binom.logpmf(30 * COUNTS[:, None], WHOLES, 0.4),
        ),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_marginal_likelihood(case):
    likelihood, data, priors, expected = CASES[case]
    layers = integrated(likelihood, data, **priors)
    assert set(layers.names) == set(priors)
    assert at(layers, H) == pytest.approx([expected(h) for h in H], abs=2e-6)


def test_a_second_mode_is_found_by_the_check_and_not_by_a_rules_own_error():
    likelihood, data, priors, expected = CASES["two modes, far apart"]
    layers, values = integrated(likelihood, data, **priors), {"h": np.array([[2.5]])}
    value, error = layers.evaluate(values, None, np.inf)
    assert value + error < expected(2.5) - 1
    assert not layers.confirm(values)


def test_the_nodes_follow_a_spread_that_nears_zero():
    layers = integrated(lambda u: po.Poisson(np.exp(u[GROUP])), COUNTS, u=normal)
    pooled = stats.poisson.logpmf(COUNTS, np.exp(0.5)).sum()
    assert at(layers, [1e-6, 1e-20, 1e-120]) == pytest.approx([pooled] * 3, abs=1e-7)


def caught(u):
    try:
        return u + float(u[0])
    except TypeError:
        return u


@pytest.mark.parametrize(
    "mean",
    [
        lambda u: u - u.mean(),
        lambda u: np.cumsum(u),
        lambda u: np.sort(u),
        lambda u: u + np.roll(u, 1),
        lambda u: u + np.where(u[0] > 50, 1, 0),  # no value that is tried would show this
        lambda u: u + 1e-300 * u[::-1],
        lambda u: (np.eye(5) + np.eye(5, k=4)) @ u,
        caught,
    ],
)
def test_groups_that_touch_are_refused(mean):
    with pytest.raises(po.NotConjugateError, match=r"not independent|cannot be proved"):
        integrated(lambda u: po.StudentT(3, mean(u), 1), Y[:5], u=normal)


def test_groups_are_merged_only_if_every_input_is_the_same():
    y, x = np.array([[1, 2], [2, 1], [1, 2], [1, 2], [1, 3]]), np.array([0, 0, 0, 1e-12, 0])
    layers = integrated(lambda u, h: po.Poisson(np.exp(u + h * x)[:, None]), y, u=normal)
    assert layers.groups.distinct.tolist() == [0, 0, 0, 1, 2]
    layers = integrated(
        lambda u: po.Poisson(np.exp(u)[:, None]), y, u=lambda h: po.Normal([0, 1, 0, 0, 0], h)
    )
    assert layers.groups.distinct.tolist() == [0, 1, 0, 0, 2]


def test_a_jump_in_the_density_sends_the_whole_model_to_the_sampler(monkeypatch):
    sampled = []
    model = po.Model(
        lambda u: po.Normal(np.where(u > 0.3, 1.0, 0.0), 1),
        u=lambda m: po.Normal(m, 1, size=5),
        m=po.Normal(0, 1),
    )
    with pytest.raises(po.NotConjugateError, match="cannot be integrated out accurately"):
        model.fit(Y[:5], method="collapsed")
    monkeypatch.setattr(metropolis, "solve", lambda problem, *_, names=None: sampled.append(names))
    choose.solve(model._bind(Y[:5], {}), Options(), Stream.from_rng(1))
    assert sampled == [None]


# Whole fits. With one hyperparameter, a second grid gives every posterior moment.

HITS, TRIALS = np.array([0, 1, 1, 1, 4, 9, 2, 0]), np.array([12, 10, 10, 10, 12, 11, 30, 3])


def logit_normal(size=8):
    return po.Model(
        lambda u, n: po.Binomial(n, log_odds=u),
        u=lambda sd: po.Normal(-1, sd, size=size),
        sd=po.HalfNormal(1),
    )


def by_grid(hyper, log_hyper, u, log_prior, log_rows):
    """The log evidence, E(hyper), and E(u), E(u²) and E(u hyper) for each group."""
    joint = np.exp(log_prior[:, None] + log_rows)  # (hyper, groups, u)
    marginal = joint.sum(axis=2)
    weights = np.exp(log_hyper) * marginal.prod(axis=1) * (hyper[1] - hyper[0])
    evidence, weights = np.log(weights.sum()), weights / weights.sum()
    first, second = ((joint * u**k).sum(axis=2) / marginal for k in (1, 2))
    return evidence, weights @ hyper, weights @ first, weights @ second, (weights * hyper) @ first


def logit_normal_by_grid(hits=HITS):
    sd, u = np.arange(0.025, 6, 0.05), np.arange(-25, 25, 0.02)
    prior = stats.norm.logpdf(u, -1, sd[:, None]) + np.log(0.02)
    rows = stats.binom.logpmf(hits[:, None], TRIALS[:, None], special.expit(u))
    return by_grid(sd, stats.halfnorm.logpdf(sd), u, prior, rows)


def close(draws, expected):
    return np.all(abs(draws.mean() - expected) < 4.5 * draws.mcse() + 1e-9)


def assert_matches(post, hyper, layer, expected):
    h, u = post[hyper], post[layer]
    assert post.method == "collapsed"
    assert abs(post.log_evidence - expected[0]) < 4.5 * post.log_evidence_error + 1e-3
    assert list(map(close, (h, u, u**2, u * h), expected[1:])) == [True] * 4


@pytest.fixture(scope="module")
def post():
    return logit_normal().fit(HITS, n=TRIALS, rng=1)


def test_a_continuous_layer(post):
    assert_matches(post, "sd", "u", expected := logit_normal_by_grid())
    assert not close(post["u"] * post["sd"], expected[1] * expected[2])  # as if they were unpaired
    assert not np.array_equal(post["u"][1].values, post["u"][2].values)  # identical groups


def test_polynomial_quantiles_match_the_conditional_distribution():
    model = po.Model(
        lambda u: po.Binomial(np.tile(TRIALS, 25), log_odds=u),
        u=lambda sd: po.Normal(-1, sd, size=200),
        sd=po.LogNormal(0, 1),
    )
    post = model.fit(np.tile(HITS, 25), draws=2000, rng=1)
    assert post._solution._layers._quantiles.usable.all()
    # Each draw's place in its own conditional distribution is uniform, in 25 identical groups.
    sd, u, grid = post["sd"].to_numpy(), post["u"][::8].to_numpy(), np.arange(-16, 4, 0.02)
    log_rows = stats.binom.logpmf(HITS[0], TRIALS[0], special.expit(grid))
    cdfs = np.exp(log_rows - ((grid + 1) / sd[:, None]) ** 2 / 2).cumsum(axis=1)
    places = np.array(
        [np.interp(x, grid + 0.01, cdf / cdf[-1]) for x, cdf in zip(u, cdfs, strict=True)]
    )
    assert stats.kstest(places.ravel(), "uniform").pvalue > 1e-4
    assert stats.kstest(places.ravel() ** 1.05, "uniform").pvalue < 1e-4


def test_a_layer_with_two_modes():
    y = np.array([4.2, 3.8, 0.1, 6.0, 2.2, 5.0])
    model = po.Model(
        lambda u: po.Normal(u**2, 0.3), u=lambda m: po.Normal(m, 1.5, size=6), m=po.Normal(0.3, 0.5)
    )
    m, u = np.arange(-3, 4, 0.05), np.arange(-4, 4, 0.01)
    prior = stats.norm.logpdf(u, m[:, None], 1.5) + np.log(0.01)
    rows = stats.norm.logpdf(y[:, None], u**2, 0.3)
    expected = by_grid(m, stats.norm.logpdf(m, 0.3, 0.5), u, prior, rows)
    assert_matches(model.fit(y, draws=1000, rng=1), "m", "u", expected)


def test_labels():
    model = po.Model(
        lambda z: po.Normal(3 * z, 1.5), z=lambda w: po.Bernoulli(w, size=40), w=po.Beta(1, 1)
    )
    y, w, z = np.tile(Y, 4), np.arange(0.0025, 1, 0.005), np.arange(2)
    prior, rows = stats.bernoulli.logpmf(z, w[:, None]), stats.norm.logpdf(y[:, None], 3 * z, 1.5)
    post = model.fit(y, draws=4000, rng=1)
    assert_matches(post, "w", "z", by_grid(w, 0 * w, z, prior, rows))
    assert post["z"].dtype.kind == "i"


def test_counts_with_no_upper_limit():
    model = po.Model(
        lambda n: po.Binomial(n, 0.3),
        n=lambda rate: po.Poisson(rate, size=10),
        rate=po.LogNormal(2, 1),
    )
    rate, n = np.arange(0.1, 40, 0.2), np.arange(120)
    prior, rows = (
        stats.poisson.logpmf(n, rate[:, None]),
        stats.binom.logpmf(COUNTS[:, None], n, 0.3),
    )
    expected = by_grid(rate, stats.lognorm.logpdf(rate, 1, scale=np.e**2), n, prior, rows)
    assert_matches(model.fit(COUNTS, draws=4000, rng=1), "rate", "n", expected)


def test_many_data_sets():
    fits = logit_normal().fit(po.each([HITS, TRIALS - HITS]), n=TRIALS, rng=1)
    for position, hits in enumerate([HITS, TRIALS - HITS]):
        assert_matches(fits.at(position), "sd", "u", logit_normal_by_grid(hits))


def test_an_update_adds_rows_to_the_groups():
    first = logit_normal().fit(HITS // 2, n=TRIALS // 2, draws=4000, rng=1)
    both = first.update(HITS - HITS // 2, n=TRIALS - TRIALS // 2)
    assert both.method == "collapsed"
    assert all(map(close, (both["sd"], both["u"]), logit_normal_by_grid()[1:]))


def test_prediction_and_export(post):
    assert close(post.simulate(n=20, rng=1) - 20 * po.expit(post["u"]), 0)
    assert close(((post.new_group("u", rng=1) + 1) / post["sd"]) ** 2, 1)
    assert np.array_equal(cloudpickle.loads(cloudpickle.dumps(post))["u"].values, post["u"].values)


def test_a_large_layer_is_drawn_and_summarised_in_parts(monkeypatch):
    trials = RNG.integers(1, 40, 300)
    hits = RNG.binomial(trials, special.expit(RNG.normal(-1, 0.7, 300)))
    lazy = logit_normal(300).fit(hits, n=trials, draws=1000, rng=1)
    table, picked = lazy.summary(), lazy["u"][[250, 7]].values
    monkeypatch.setattr(po.settings, "threads", 1)
    whole = logit_normal(300).fit(hits, n=trials, draws=1000, rng=1)["u"]
    assert np.array_equal(whole.values[..., [250, 7]], picked)
    assert lazy._solution._layers._quantiles.usable.all()
    expected = po.summary(u=whole).drop(columns="mcse")
    assert table.loc[expected.index, expected.columns].to_numpy() == pytest.approx(
        expected.to_numpy()
    )


def test_the_marginal_likelihood_estimate():
    def loss(sd):
        rows = stats.binom.logpmf(HITS[:, None], TRIALS[:, None], special.expit(LINE))
        terms = special.logsumexp(rows + stats.norm.logpdf(LINE, -1, sd), axis=1)
        return -(terms + np.log(LINE[1] - LINE[0])).sum()

    best = optimize.minimize_scalar(loss, bounds=(0.1, 5))
    found = logit_normal().maximum_likelihood(HITS, n=TRIALS)
    assert found.estimate["sd"] == pytest.approx(best.x, abs=1e-3)
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    alike = logit_normal().maximum_likelihood(np.full(8, 27), n=100)
    assert alike.estimate["sd"] == pytest.approx(0, abs=1e-3)


def test_with_no_hyperparameters_nothing_is_sampled():
    model = po.Model(lambda u: po.Binomial(TRIALS, log_odds=u), u=po.Normal(-1, 2, size=8))
    post = model.fit(HITS, method="collapsed", rng=1)
    rows = stats.binom.pmf(HITS[:, None], TRIALS[:, None], special.expit(LINE))
    joint = rows * stats.norm.pdf(LINE, -1, 2) * (LINE[1] - LINE[0])
    assert post.log_evidence == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=1e-3)
    assert close(post["u"], joint @ LINE / joint.sum(axis=1))


def test_a_small_model_is_sampled_whole():
    assert logit_normal(3).fit(HITS[:3], n=TRIALS[:3], draws=1000, rng=1).method == "metropolis"


@pytest.mark.parametrize(
    ("layer", "chance"), [(po.LogitNormal, lambda u: u), (po.LogNormal, lambda u: u / (1 + u))]
)
def test_a_transformed_normal_layer_whose_spread_nears_zero(layer, chance):
    layers = integrated(
        lambda u: po.Binomial(9, chance(u[GROUP])), COUNTS, u=lambda h: layer(0.5, h, size=5)
    )
    rows = stats.binom.logpmf(COUNTS[:, None], 9, special.expit(LINE))
    pooled = stats.binom.logpmf(COUNTS, 9, special.expit(0.5)).sum()
    expected = [pooled, pooled, over(LINE, stats.norm.logpdf(LINE, 0.5, 0.6), rows)]
    assert at(layers, [1e-120, 1e-20, 0.6]) == pytest.approx(expected, abs=1e-6)


def test_a_link_that_is_the_cdf_of_a_distribution():
    layers = integrated(lambda u: po.Binomial(9, po.Normal(0, 1).cdf(u[GROUP])), COUNTS, u=normal)
    rows = stats.binom.logpmf(COUNTS[:, None], 9, special.ndtr(LINE))
    expected = over(LINE, stats.norm.logpdf(LINE, 0.5, 0.6), rows)
    assert at(layers, [0.6]) == pytest.approx([expected], abs=1e-6)


def with_flat_priors(spread, **priors):
    def layer(mean, s):
        return po.Normal(mean, spread(s), size=8)

    model = po.Model(lambda u: po.Binomial(TRIALS, log_odds=u), u=layer, mean=po.Flat(), **priors)
    return model.fit(HITS, draws=2000, rng=1)


def test_flat_hyperpriors():
    post = with_flat_priors(lambda sd: sd, s=po.Flat(low=0))
    sd, mean, z = np.geomspace(0.02, 60, 50), np.linspace(-16, 12, 57), np.linspace(-6, 6, 241)
    p = special.expit(mean[:, None, None] + sd[:, None] * z)
    rows = [stats.binom.pmf(y, n, p) @ stats.norm.pdf(z) for y, n in zip(HITS, TRIALS, strict=True)]
    mass = np.prod(rows, axis=0).sum(axis=0) * sd
    assert post.method == "collapsed"
    assert close(np.log(post["s"]), np.average(np.log(sd), weights=mass))


def test_a_flat_prior_on_the_log_of_a_spread_is_refused():
    with pytest.raises(po.ConvergenceError, match="improper"):
        with_flat_priors(np.exp, s=po.Flat())


def test_integrals_that_outlast_their_allowance_give_way_to_sampling(monkeypatch):
    for name in ("_LEAST_WORK", "_WORK_PER_SET", "_WORK_PER_DIMENSION", "_INTERPOLATED_POINTS"):
        monkeypatch.setattr(f"posterity.samplers.collapsed.numerical.choice.{name}", 0)
    post = logit_normal().fit(HITS, n=TRIALS, draws=1000, rng=1)
    assert post.method == "metropolis"
    assert close(post["sd"], logit_normal_by_grid()[1])


def test_a_study_of_a_layer():
    table = po.performance(logit_normal(), sd=1, n=TRIALS, estimand="sd", replicates=20, rng=1)
    assert table["failures"][0] == 0
    assert table["coverage"][0] > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 20)
