"""What does a confident, wrong prior cost, and how much data does it take to recover?

True effects are spread as Normal(1, 1). A sceptic believes Normal(0, 0.5), and a cautious sceptic
keeps that centre and scale but gives the prior heavy tails, which is no longer conjugate.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import posterity as po


def believing(prior):
    return po.Model(lambda effect: po.Normal(effect, 2), effect=prior)


nature, sceptic = believing(po.Normal(1, 1)), believing(po.Normal(0, 0.5))
models = {"right": nature, "wrong": sceptic, "wrong, heavy tails": believing(po.Cauchy(0, 0.5))}

grid = {"repeats": [1, 4, 16, 64, 256]}
table = pd.concat(
    po.performance(model, grid, simulator=nature, replicates=600, draws=1000, rng=1).assign(
        prior=name
    )
    for name, model in models.items()
)
print(table[["prior", "repeats", "bias", "rmse", "coverage"]].round(3).to_string(index=False))

# Calibration finds the fault without being told which measure to look at.
calibration = po.calibrate(sceptic, simulator=nature, repeats=256, rng=1)
print(f"\nEven with 256 observations:\n{calibration}")

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
po.plot.performance(table, "coverage", target=0.95, ax=axes[0, 0]).set_xscale("log")
po.plot.performance(table, "rmse", ax=axes[0, 1]).set_xscale("log")
for ax in axes[0]:
    ax.set_xlabel("observations")
intervals = po.performance(sceptic, simulator=nature, repeats=16, per_replicate=True, rng=1)
po.plot.zipper(intervals, "effect", ax=axes[1, 0]).set_title("wrong prior, 16 observations")
po.plot.ranks(calibration, ax=axes[1, 1]).set_title("wrong prior, 256 observations")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/wrong_prior.png", dpi=120)
