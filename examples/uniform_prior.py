"""See what a "uniform" prior implies: no prior is flat on every scale."""

from pathlib import Path

import matplotlib.pyplot as plt

import posterity as po

priors = {
    "uniform on theta": po.Beta(1, 1),
    "Jeffreys": po.Beta(0.5, 0.5),
    "Normal(0, 5) on the log-odds": po.expit(po.Normal(0, 5)),
}

# Uniform on θ is the standard logistic on the log-odds, with a firm view that they are near 0.
print("95% of its log-odds lie in", po.log_odds(priors["uniform on theta"]).interval())

# A vague prior on the log-odds is a firm view that θ is near 0 or 1. With few data, it shows.
for name, prior in priors.items():
    extreme = prior.cdf(0.05) + prior.sf(0.95)
    post = po.Model(lambda theta: po.Binomial(5, theta), theta=prior).fit(0, rng=1)
    median = post.marginal("theta").median()
    print(f"{name:>29}: {extreme:.0%} within 0.05 of an end; after 0 of 5, median {median:.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
po.plot.densities(priors, xlabel="θ", ax=left).set(ylim=(0, 4), title="Three vague priors")
on_log_odds = {name: po.log_odds(prior) for name, prior in priors.items()}
po.plot.densities(on_log_odds, xlabel="log-odds of θ", ax=right).set_title("The same three")
right.get_legend().remove()
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/uniform_prior.png")
