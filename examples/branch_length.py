"""Estimate a branch length from a count of mutations.

Two lineages split ν units of time ago, and each gathers mutations at rate 1. They now differ at
five sites, so 5 ~ Poisson(2ν). What is ν?
"""

from pathlib import Path

import matplotlib.pyplot as plt

import posterity as po

model = po.Model(lambda nu: po.Poisson(2 * nu), nu=po.Gamma(1, rate=0.2))

# The likelihood alone: its peak, and the values within 1.92 log units of it.
peak = model.maximum_likelihood(5)
print(f"Maximum likelihood {peak.estimate['nu']:.3f}, {peak.interval('nu')}")

# A gamma prior is conjugate, so the posterior is exact.
post = model.fit(5, rng=1)
nu = post.marginal("nu")
print(f"Posterior {nu}, with mean {nu.mean():.3f}")
print(f"  equal tails {nu.interval()}\n  shortest    {nu.hpd()}")
print(f"  {post.data_weight('nu'):.0%} of that mean is the data's, and the rest the prior's")

# By hand: add the count to the shape and the exposure to the rate. Is that right?
print(po.check(post, nu=po.Gamma(1 + 5, rate=0.2 + 2)))
# The commonest slip is to pass that rate where a library expects a scale.
print(po.check(post, nu=po.Gamma(1 + 5, scale=0.2 + 2)))

# A log-normal prior is not conjugate. The model is sampled, and nothing else changes.
other = po.Model(lambda nu: po.Poisson(2 * nu), nu=po.LogNormal(1, 1)).fit(5, rng=1)
print(f"Log-normal prior ({other.method}): mean {other['nu'].mean():.2f}, {other['nu'].hpd()}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
po.plot.prior_to_posterior(post, ax=left).set_title("Five mutations update the prior")
po.plot.likelihood(post, ax=right).set_title("Two kinds of interval")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/branch_length.png")
