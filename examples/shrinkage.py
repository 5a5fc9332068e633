"""Learn one prior from many proportions, and see each estimate shrink towards the rest."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import posterity as po

# Simulated groups, whose true proportions are alike but whose samples differ greatly in size.
rng = np.random.default_rng(1)
trials = np.geomspace(4, 400, 60).round().astype(int)
truth = rng.beta(9, 21, len(trials))
successes = rng.binomial(trials, truth)

# Each θ is conjugate given the mean and the weight, so only those two are sampled.
model = po.Model(
    lambda theta, n: po.Binomial(n, theta),
    theta=lambda mean, weight: po.Beta(mean * weight, (1 - mean) * weight, size=len(trials)),
    mean=po.Beta(1, 1),
    weight=po.LogNormal(3, 2),
)
post = model.fit(successes, n=trials, rng=1)
print(f"Method: {post.method}")
print(post.summary().loc[["mean", "weight"]].round(3).to_string())

raw, pooled = successes / trials, post.marginal("theta").mean()
for title, estimate in {"each group alone": raw, "hierarchical": pooled}.items():
    print(f"Root mean squared error, {title}: {np.sqrt(np.mean((estimate - truth) ** 2)):.3f}")

low, high = post.new_group("theta").interval()
print(f"A new group's θ lies from {low:.2f} to {high:.2f} with probability 0.95.")

figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
ax.axhline(
    post["mean"].mean(), color="0.3", linewidth=1, linestyle="--", label="mean of all groups"
)
ax.vlines(trials, raw, pooled, color="0.75", linewidth=1)
ax.plot(trials, raw, "o", color="0.45", markerfacecolor="white", label="successes / trials")
ax.plot(trials, pooled, "o", label="posterior mean")
ax.set(xscale="log", xlabel="trials in the group", ylabel="θ", title="Small groups shrink the most")
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/shrinkage.png")
