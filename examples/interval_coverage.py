"""How often do 95% intervals for a proportion cover it? Jeffreys, uniform and likelihood compared.

With 20 trials there are only 21 possible results, so coverage is a sum and needs no simulation. The
likelihood interval is not a posterior's, so it gets a trial of our own, which is simulated.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import posterity as po

N = 20
grid = {"theta": np.linspace(0.005, 0.5, 100)}


def proportion(prior):
    return po.Model(lambda theta, n: po.Binomial(n, theta), theta=prior)


jeffreys, uniform = proportion(po.Beta(0.5, 0.5)), proportion(po.Beta(1, 1))
low, high = uniform.maximum_likelihood(po.each(np.arange(N + 1)), n=N).interval("theta")


def likelihood_trial(theta, replicates, rng):
    y = rng.binomial(N, theta, replicates)
    return {"coverage": (low[y] <= theta) & (theta <= high[y])}


tables = {
    "Jeffreys prior": po.performance(jeffreys, grid, n=N),
    "uniform prior": po.performance(uniform, grid, n=N),
    "likelihood": po.study(likelihood_trial, grid, replicates=5000, rng=1).summary(),
}
coverage = pd.DataFrame({name: table["coverage"] for name, table in tables.items()})
print(f"Coverage of 95% intervals from {N} trials, for θ from 0.005 to 0.5:")
print(coverage.agg(["mean", "min", "max"]).T.round(3))

figure, axes = plt.subplots(3, figsize=(7, 7), sharex=True, sharey=True, layout="constrained")
for ax, (name, table) in zip(axes, tables.items(), strict=True):
    po.plot.performance(table, "coverage", target=0.95, ax=ax).set_title(name)
    ax.label_outer()
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/interval_coverage.png", dpi=120)
