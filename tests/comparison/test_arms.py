import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, special, stats

import posterity as po

approx = pytest.approx

SPIKED = po.Mixture([po.Fixed(0), po.Normal(1, 1)], [0.3, 0.7])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (po.Beta(101, 49901), po.Beta(101, 49901), 0.5),
        (po.Beta(0.01, 0.01), po.Beta(0.01, 0.01), 0.5),
        (po.Normal(0, 1), po.Normal(30, 1), stats.norm.sf(30 / 2**0.5)),
        (po.Normal(0, 1), po.Normal(0.3, 1e-7), stats.norm.sf(0.3)),
        (po.Normal(1e9, 1), po.Normal(1e9 + 1, 1), stats.norm.sf(0.5**0.5)),
        (po.Cauchy(0, 1), po.Cauchy(1, 2), stats.cauchy.sf(1 / 3)),
        (po.Uniform(0, 1), po.Uniform(0.5, 2), 1 / 12),
        (po.Poisson(3), po.Poisson(2), stats.skellam.sf(0, 3, 2)),
        (po.Exponential(rate=1), po.Poisson(3), np.exp(3 * np.expm1(-1))),
        (po.Poisson(3), 2, stats.poisson.sf(2, 3)),
        (2, po.Poisson(3), stats.poisson.cdf(1, 3)),
        (stats.norm(1, 1), 0, stats.norm.cdf(1)),
        (SPIKED, 0, 0.7 * stats.norm.cdf(1)),
        (SPIKED, SPIKED, (1 - 0.3**2) / 2),
        (po.Censored(po.Exponential(rate=1), high=1), po.Uniform(0, 1), -np.expm1(-1)),
        (po.Mixture([po.Normal(0, 1e-4), po.Normal(300, 1)], [0.02, 0.98]), po.Normal(0, 1), 0.99),
    ],
)
def test_prob_greater(a, b, expected):
    assert po.prob_greater(a, b) == approx(expected, rel=1e-8, abs=0)


@given(*[st.floats(-3, 6).map(lambda x: 10**x)] * 2, st.floats(0.1, 10))
def test_gammas_of_any_shape(a, b, rate):
    found = po.prob_greater(po.Gamma(a, rate=1), po.Gamma(b, rate=rate))
    assert found == approx(special.betainc(b, a, rate / (1 + rate)), rel=1e-7, abs=1e-250)


def test_draws_are_counted():
    a, b = po.Beta(80, 40), po.Beta(70, 50)
    x, y = a.sample(rng=1), b.sample(rng=1)
    for pair in ((x, y), (a, y), (x, b)):
        assert po.prob_greater(*pair) == approx(0.9099, abs=4 * (x > y).mcse())
    assert po.prob_greater(x + 0.001, x) == 1
    assert po.prob_greater(po.Draws([1, 2, 3, 4]), 2) == 0.5
    assert po.prob_greater(po.Draws([1, 1]), po.Bernoulli(0.3)) == approx(0.7)


def test_each():
    means = pd.Series(np.linspace(-3, 3, 700), [f"g{i}" for i in range(700)])
    a, b = po.Normal(po.each(means), 0.6), po.Normal(0, 0.8)
    assert po.prob_greater(a, b) == approx(stats.norm.cdf(means))
    table = po.compare({"a": a, "b": b})
    assert table.prob_best["b"].to_numpy() == approx(stats.norm.sf(means))
    loss = stats.norm.pdf(means) - means * stats.norm.sf(means)
    assert table.expected_loss["a"].to_dict() == approx(loss.to_dict())


def test_compare_three_exponentials():
    table = po.compare({rate: po.Exponential(rate=rate) for rate in (1, 2, 3)})
    mean_of_best = 1 + 1 / 2 + 1 / 3 - 1 / 3 - 1 / 4 - 1 / 5 + 1 / 6
    assert table.prob_best[1] == approx(1 - 1 / 3 - 1 / 4 + 1 / 6)
    assert table.prob_best.sum() == approx(1)
    assert table.expected_loss.tolist() == approx(mean_of_best - 1 / np.array([1, 2, 3]))


def test_ties_are_shared_by_both_routes():
    options = {"a": po.Poisson(3), "b": po.Poisson(2), "c": 2}
    exact = po.compare(options)
    counted = po.compare({**options, "a": options["a"].sample(100_000, rng=1)})
    assert exact.prob_best.sum() == approx(1)
    assert counted.prob_best.sum() == approx(1)
    assert counted[exact.columns].to_numpy() == approx(exact.to_numpy(), abs=0.02)


def test_equal_distributions_are_sampled_independently():
    table = po.compare(
        {"a": po.Normal(0, 1), "b": po.Normal(0, 1), "c": po.Normal(-50, 1).sample(rng=1)}
    )
    assert table.expected_loss["a"] == approx(np.pi**-0.5, abs=0.03)


def test_draws_tie_with_themselves():
    draws = po.Normal(0, 1).sample(100, rng=1)
    assert po.compare({"a": draws, "b": draws}).to_numpy().tolist() == [[0.5, 0, 0, 0]] * 2


def test_a_loss_without_a_mean_is_infinite():
    table = po.compare({"heavy": po.Pareto(0.5, 1), "light": po.Uniform(0, 4)})
    assert table.expected_loss.tolist() == approx([7 / 24, np.inf])


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ("high", "text"),
        (np.nan, "missing"),
        (po.Flat(), "improper"),
        (po.Normal([0, 1, 2], 1), "shape"),
        (po.Normal(po.Draws([1.0, 2.0]), 1), "Draws as parameters"),
        (po.Model(lambda p: po.Bernoulli(p), p=po.Beta(1, 1)).prior(), "post.marginal"),
    ],
)
def test_refusals(bad, complaint):
    with pytest.raises(po.PosterityError, match=complaint):
        po.prob_greater(po.Normal([0, 1], 1), bad)
    with pytest.raises(po.PosterityError, match=complaint):
        po.compare({"a": po.Normal([0, 1], 1), "b": bad})


def test_counts_with_too_many_values_to_list():
    p, q = 1e-7, 2e-7
    beats = q * (1 - p) / (p + q - p * q)
    assert po.prob_greater(po.Geometric(p), po.Geometric(q)) == approx(beats, rel=1e-9)
    table = po.compare({"p": po.Geometric(p), "q": po.Geometric(q)})
    assert table.prob_best.sum() == approx(1, rel=1e-9)
    assert table.expected_loss["q"] == approx(beats / p, rel=1e-8)
    tie = special.i0e(2e12)
    assert po.prob_greater(po.Poisson(1e12), po.Poisson(1e12)) == approx((1 - tie) / 2, rel=1e-8)


def test_counts_with_a_heavy_tail():
    heavy, k = po.BetaNegativeBinomial(2, 1.5, 3), np.arange(100)
    at_most = stats.betanbinom.cdf(k, 2, 1.5, 3)
    expected = 1 - stats.poisson.pmf(k, 4) @ at_most
    assert po.prob_greater(heavy, po.Poisson(4)) == approx(expected, rel=1e-8)
    assert po.prob_greater(heavy, 7.5) == approx(1 - at_most[7], rel=1e-8)
    below = -np.diff(stats.expon.sf(np.arange(101), scale=3)) @ at_most
    assert po.prob_greater(po.Exponential(scale=3), heavy) == approx(below, rel=1e-8)


def test_counted_comparisons_have_monte_carlo_errors():
    """Each of 200 elements repeats the comparison, so their spread is the true error."""
    a, b = (po.Normal(mean, 1, size=200).sample(1000, rng=1) for mean in (0, 1))
    rows = po.compare({"a": a, "b": b}).iloc[:200]
    for column in ("prob_best", "expected_loss"):
        assert rows[f"{column}_mcse"].mean() == approx(rows[column].std(), rel=0.2)
    heavy = po.compare({"A": po.Pareto(0.8, 1).sample(rng=1), "B": po.Gamma(2, rate=1)})
    assert np.isinf(heavy.expected_loss_mcse).tolist() == [False, True]
    assert np.isfinite(heavy.prob_best_mcse).all()


X = np.arange(30) / 10
FIRST = np.arange(30) < 12
Y = 0.3 * X + np.sin(7 * X)
NORMALS = {"a": po.Normal(0, 10), "b": po.Normal(0, 10)}
COINS = {"a": po.Finite([0.2, 0.6], [0.5, 0.5]), "b": po.Finite([0.1, 0.5], [0.5, 0.5])}


@pytest.mark.parametrize(
    "fit",
    [
        lambda: po.Model(lambda a, b: po.Normal(a * X - b * X**1.1, 1), **NORMALS).fit(Y),
        lambda: po.Model(lambda a, b: po.Normal(a + b * X, 1), **NORMALS).fit(po.each([Y, -Y])),
        lambda: po.Model(lambda a, b: po.Binomial(9, a * b), **COINS).fit(2),
        lambda: po.Model(
            lambda a, b: po.Normal(a, precision=b),
            a=lambda b: po.Normal(0, precision=b),
            b=po.Gamma(2, rate=2),
        ).fit(Y),
    ],
)
def test_dependent_marginals_are_refused(fit):
    post = fit()
    a, b = post.marginal("a"), post.marginal("b")
    pairs = [(a, b), (post["a"], b), (a, 2 * post["b"]), (a.transform(np.exp), po.Truncated(b, 0))]
    if a.core.frame.sets:
        pairs.append((post.at(1).marginal("a"), post.at(1).marginal("b")))
        po.prob_greater(post.at(0).marginal("a"), post.at(1).marginal("b"))
    for first, second in pairs:
        with pytest.raises(po.InputError, match=r"a and b come from one fit.*post\[name\]"):
            po.prob_greater(first, second)
        with pytest.raises(po.InputError, match="come from one fit"):
            po.compare({"a": first, "none": 0, "b": second})
    assert np.all(po.prob_greater(a, 0) == approx(a.sf(0)))
    po.prob_greater(a, fit().marginal("b"))


def test_a_collapsed_layer_depends_on_its_hyperparameters():
    post = po.Model(
        lambda t: po.Poisson(t),
        t=lambda m: po.Exponential(scale=m, size=300),
        m=po.LogNormal(0, 1),
    ).fit(np.arange(300) % 5, rng=1)
    assert isinstance(post.marginal("t"), po.Distribution)
    with pytest.raises(po.InputError, match="come from one fit"):
        po.prob_greater(post.marginal("t"), post.marginal("m"))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: po.Model(lambda a, b: po.Normal(np.where(FIRST, a, b), 1), **NORMALS).fit(Y, rng=1),
        lambda: po.Model(lambda a, b: po.Normal(a + b, 1), **NORMALS).prior(rng=1),
        lambda: po.Model(lambda a, b: po.Binomial(9, [a, b]), **COINS).fit([3, 3], rng=1),
        lambda: po.Model(lambda a, b: po.Binomial(9, [a, b]), a=po.Beta(1, 1), b=po.Beta(1, 1)).fit(
            [4, 3], rng=1
        ),
    ],
)
def test_independent_marginals_of_one_fit_are_integrated(fit):
    post = fit()
    greater = post["a"] > post["b"]
    for a in (post.marginal("a"), post["a"]):
        found = po.prob_greater(a, post.marginal("b"))
        assert found == approx(greater.mean(), abs=4 * greater.mcse())


def test_predictives_that_share_a_parameter_are_refused():
    def arms(a, b):
        return {"a": po.Poisson(a), "b": po.Poisson(b), "again": po.Poisson(2 * a)}

    model = po.Model(arms, a=po.Gamma(1, rate=1), b=po.Gamma(1, rate=1))
    post = model.fit({"a": 3, "b": 1, "again": 5}, rng=1)
    new, drawn = post.predictive(), post.simulate()
    greater = drawn["a"] > drawn["b"]
    assert po.prob_greater(new["a"], new["b"]) == approx(greater.mean(), abs=4 * greater.mcse())
    for other in (new["again"], post.marginal("a"), drawn["again"]):
        with pytest.raises(po.InputError, match=r"post\.simulate"):
            po.prob_greater(new["a"], other)


def by_quad(a, b, margin=0.0):
    """P(a > b + margin) for two of SciPy's distributions, on the scale of a's probabilities."""
    kinks = a.cdf(np.add(b.support(), margin))
    found = integrate.quad(lambda u: b.cdf(a.ppf(u) - margin), 0, 1, points=kinks, epsabs=1e-12)
    return found[0]


@pytest.mark.parametrize(
    ("a", "b", "margin", "expected"),
    [
        (po.Normal(1, 3), po.Normal(0, 4), 60, stats.norm.sf(59 / 5)),
        (po.Normal(0, 1), po.Normal(5, 1e-7), -4.5, stats.norm.sf(0.5)),
        (po.Cauchy(0, 1), po.Cauchy(1, 2), 2, 0.25),
        (po.Beta(1, 1), po.Beta(1, 1), 0.2, 0.8**2 / 2),
        (po.Beta(1, 1), po.Beta(1, 1), -0.2, 1 - 0.8**2 / 2),
        (po.Beta(1, 1), po.Beta(1, 1), 0.9999, 1e-8 / 2),
        (po.Beta(2, 3), po.Beta(3, 2), 1, 0),
        (po.Beta(2, 3), po.Beta(3, 2), -1.5, 1),
        (po.Exponential(rate=2), po.Exponential(rate=3), 4, 0.6 * np.exp(-8)),
        (po.Poisson(3), po.Poisson(2), 2, stats.skellam.sf(2, 3, 2)),
        (po.Poisson(3), po.Poisson(2), -1.5, stats.skellam.sf(-2, 3, 2)),
        (po.Geometric(1e-6), po.Geometric(1e-6), 10**6, (1 - 1e-6) ** (10**6 + 1) / (2 - 1e-6)),
        (po.Exponential(rate=1), po.Poisson(3), 0.5, np.exp(3 * np.expm1(-1) - 0.5)),
        (SPIKED, 1, -1, 0.7 * stats.norm.cdf(1)),
        (1, SPIKED, 1, 0.7 * stats.norm.sf(1)),
    ],
)
def test_margins(a, b, margin, expected):
    assert po.prob_greater(a, b, margin=margin) == approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("shapes", [(30, 70, 22, 80), (0.5, 9, 0.5, 4), (3, 0.7, 40, 2)])
def test_margins_between_betas(shapes):
    a, b, margins = stats.beta(*shapes[:2]), stats.beta(*shapes[2:]), [-0.1, 0, 0.05]
    expected = [by_quad(a, b, margin) for margin in margins]
    for margin in (margins, po.each(margins)):
        found = po.prob_greater(po.Beta(*shapes[:2]), po.Beta(*shapes[2:]), margin=margin)
        assert found == approx(expected, rel=1e-7)


def test_a_margin_of_zero_among_others_loses_nothing_to_rounding():
    a, b = po.Beta(0.01, 0.01), po.Beta(0.01, 0.01)
    assert po.prob_greater(a, b, margin=[0, 0.5])[0] == approx(0.5, rel=1e-8)
    x, y = a.sample(rng=1), b.sample(rng=2)
    for pair in ((x, y), (a, y), (x, b)):
        assert po.prob_greater(*pair, margin=[0, 0.5])[0] == approx(0.5, abs=0.015)


def test_margins_with_draws():
    a, b = po.Normal(1, 3), po.Normal(0, 4)
    x, y = a.sample(rng=1), b.sample(rng=1)
    for pair in ((x, y), (a, y), (x, b)):
        found = po.prob_greater(*pair, margin=-4)
        assert found == approx(stats.norm.cdf(1), abs=4 * (x > y - 4).mcse())
    assert po.prob_greater(po.Draws([1, 2, 3, 4]), 1, margin=1) == 0.5
    for bad in (x, a, np.inf, "wide"):
        with pytest.raises(po.PosterityError, match="margin"):
            po.prob_greater(a, b, margin=bad)


def test_many_betas_against_a_finite_sum():
    """With whole shapes, P(a > b) is a tail of the hypergeometric distribution (Altham 1969)."""
    rng = np.random.default_rng(1)
    a, b, c, d = np.ceil(10 ** rng.uniform(-0.3, 2.6, (4, 2500)))
    expected = stats.hypergeom.cdf(a - 1, a + b + c + d - 2, a + c - 1, a + b - 1)
    assert expected.min() < 1e-100
    assert po.prob_greater(po.Beta(a, b), po.Beta(c, d)) == approx(expected, rel=1e-9, abs=0)


def test_mixtures_by_component():
    shapes, weights = [(47, 139), (3, 7), (1, 1)], np.array([[0.5, 0.3, 0.2], [0, 0.1, 0.9]])
    mixture = po.Mixture([po.Beta(*x) for x in shapes], po.each(weights))
    expected = weights @ [by_quad(stats.beta(9, 20), stats.beta(*x), 0.05) for x in shapes]
    assert po.prob_greater(po.Beta(9, 20), mixture, margin=0.05) == approx(expected, rel=1e-7)
    copies = po.Mixture([po.Normal(0, 1), po.Normal([1, 2], 1)], size=(3, 2))
    expected = (0.5 + stats.norm.cdf(np.array([1, 2]) / 2**0.5)) / 2
    assert po.prob_greater(copies, po.Normal(0, 1)) == approx(np.tile(expected, (3, 1)))


def test_losses_of_mixtures():
    coin = po.Mixture([po.Fixed(0), po.Mixture([po.Uniform(0, 1), po.Uniform(1, 2)])])
    table = po.compare({"coin": coin, "sure": 1})
    assert table.to_numpy() == approx(np.array([[0.25, 0.625], [0.75, 0.125]]))
    never = po.Mixture([po.Uniform(0, 2), po.Pareto(0.5, 1)], [1, 0])
    assert po.compare({"never": never, "sure": 1}).expected_loss.tolist() == approx([0.25, 0.25])


@pytest.mark.parametrize(
    "arms",
    [
        [stats.beta(31, 71), stats.beta(36, 66), stats.beta(1, 9), stats.beta(400, 900)],
        [stats.gamma(3), stats.lognorm(0.5, scale=2), stats.norm(2, 1)],
        [stats.t(3, 1), stats.t(30, 0, 0.1)],
    ],
)
def test_compare_against_quad(arms):
    def integral(f):
        points = np.r_[-np.inf, np.sort([x.ppf([0, 0.01, 0.5, 0.99, 1]) for x in arms], None)]
        found = integrate.tanhsinh(f, points, np.r_[points[1:], np.inf], atol=1e-14)
        return found.integral.sum()

    table = po.compare(dict(enumerate(arms)))
    for i, arm in enumerate(arms):

        def log_rivals_below(x, arm=arm):
            return sum(other.logcdf(x) for other in arms if other is not arm)

        best = integral(lambda x, arm=arm: np.exp(arm.logpdf(x) + log_rivals_below(x)))
        loss = integral(lambda x, arm=arm: -arm.cdf(x) * np.expm1(log_rivals_below(x)))
        assert table.loc[i].tolist() == approx([best, loss], rel=1e-8)


def test_the_elements_of_a_vector():
    rates, names = np.array([1, 2, 3]), ["slow", "$fair", "fast"]
    expected = 1 - 1 / 3 - 1 / 4 + 1 / 6
    vector = po.Exponential(rate=rates, size=names)
    assert po.compare(vector).prob_best["slow"] == approx(expected)
    assert list(po.compare(vector)) == ["prob_best", "expected_loss"]
    for counted in (vector.sample(rng=1), stats.expon(scale=1 / rates)):
        row = po.compare(counted).iloc[0]
        assert row.prob_best == approx(expected, abs=4 * row.get("prob_best_mcse", 1e-8))
    assert list(po.compare(vector.sample(9, rng=1)).index) == names
    each = po.compare(po.Exponential(rate=po.each([rates, rates[::-1]])))
    assert each.prob_best[0, 0] == approx(expected) == each.prob_best[2, 1]


def test_many_elements():
    table = po.compare(po.Gamma(1, rate=np.ones(60)))
    assert table.prob_best.to_numpy() == approx(1 / 60, rel=1e-8)
    assert table.expected_loss.to_numpy() == approx((1 / np.arange(2, 61)).sum(), rel=1e-8)
    rounded = po.compare(po.Beta(10, 0.01, size=4).sample(4000, rng=1))
    assert rounded.prob_best_mcse.to_numpy() == approx((3 / 16 / 4000) ** 0.5, rel=0.15)


def test_dependent_elements_are_counted_or_refused():
    twins = po.MultivariateNormal([0.1, 0], cov=[[1, 0.995], [0.995, 1]])
    row = po.compare(twins).loc[0]
    assert row.prob_best == approx(stats.norm.cdf(1), abs=4 * row.prob_best_mcse)

    def fit(**priors):
        return po.Model(lambda t: po.Poisson(t), **priors).fit(np.arange(300) % 5, rng=1)

    layer = fit(t=lambda m: po.Exponential(scale=m, size=300), m=po.LogNormal(0, 1))
    with pytest.raises(po.InputError, match=r"may be dependent.*post\['t'\]"):
        po.compare(layer.marginal("t"))


def test_the_elements_of_a_fit():
    model = po.Model(lambda p: po.Binomial(9, p), p=po.Beta(1, 1, size=["a", "b"]))
    found = po.compare(model.fit([6, 3]).marginal("p")).prob_best["a"]
    assert found == approx(by_quad(stats.beta(7, 4), stats.beta(4, 7)), rel=1e-7)
    # New values share an uncertain mean, which cancels in their difference.
    shared = po.Model(lambda mu, x: po.Normal(mu + x, 1), mu=po.Normal(0, 100)).prior(x=0, rng=1)
    row = po.compare(shared.predictive(x=np.array([1, 0]))).loc[0]
    assert row.prob_best == approx(stats.norm.cdf(0.5**0.5), abs=4 * row.prob_best_mcse)


@pytest.mark.parametrize(
    "bad", [po.Normal(0, 1), po.Normal(0, 1, size=(2, 2)), po.Normal(0, 1, size=1), [1, 2], {1: 2}]
)
def test_options_that_are_not_several(bad):
    with pytest.raises(po.InputTypeError, match="options must"):
        po.compare(bad)


def test_a_study_decides_with_a_margin():
    def rule(post):
        return po.prob_greater(post.marginal("p"), po.Beta(1, 1), margin=-0.25) > 0.8

    model = po.Model(lambda p: po.Binomial(12, p), p=po.Beta(1, 1))
    y = np.arange(13)
    passes = [by_quad(stats.beta(1 + k, 13 - k), stats.uniform(), -0.25) > 0.8 for k in (7, 6)]
    assert passes == [True, False]
    power = po.performance(model, p=0.5, decide=rule)["power"].item()
    assert power == approx(stats.binom.pmf(y, 12, 0.5)[7:].sum())


def test_repeated_pairs_keep_their_places():
    first, second, margin = np.random.default_rng(1).integers(3, size=(3, 600))
    found = po.prob_greater(
        po.Normal(po.each(first), 3), po.Normal(po.each(second), 4), margin=po.each(margin)
    )
    assert found == approx(stats.norm.cdf((first - second - margin) / 5))
