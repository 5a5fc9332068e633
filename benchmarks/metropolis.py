"""Effective draws per second against the faster of BlackJAX and NumPyro, with a chart."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np

import posterity as po
from benchmarks import peers, targets
from benchmarks.timing import columns, header, race, rounded, row

CHART = Path(__file__).parents[1] / "docs" / "images" / "performance.png"


def race_on(target):
    def ours(seed):
        options = {"draws": 200_000, "method": "metropolis", "rng": seed}
        return columns(target.model.fit(target.data, **options, **target.known))

    rivals = {
        "BlackJAX": peers.random_walk(target),
        "NumPyro": peers.nuts(target.log_density, np.zeros(target.dim)),
    }
    return race(ours, rivals)


def race_on_genes():
    def ours(seed):
        hits, reads = po.each(targets.HITS), po.each(targets.READS)
        return columns(targets.PROPORTION.fit(hits, n=reads, rng=seed))

    return race(ours, {"BlackJAX": peers.random_walk_per_gene()})


def chart(ratios):
    figure, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
    bars = ax.barh(list(ratios), list(ratios.values()), color="#3b6ea5")
    ax.bar_label(bars, fmt="%.1f×", padding=3)
    ax.axvline(1, color="0.2", linewidth=1)
    ax.axvline(2, color="0.2", linewidth=1, linestyle=":")
    ax.set_xlabel("ESS per second, as a multiple of the fastest peer's (dotted: 2×)")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=110)


def main():
    ratios = {}

    def report(name, ours, theirs, peer):
        ratios[name] = ours / theirs
        row(name, rounded(ours), peer, rounded(theirs), f"{ratios[name]:.1f}×")

    header("model (parameters)", "posterity, ESS/s", "fastest peer", "its ESS/s", "ratio")
    for name, target in targets.TUNED.items():
        report(f"{name} ({target.dim})", *race_on(target))
    report("4,844 genes, per gene", *race_on_genes())
    row("geometric mean", "", "", "", f"{geometric_mean(ratios.values()):.1f}×")
    for name, target in targets.UNTUNED.items():
        report(f"{name} ({target.dim})", *race_on(target))
    chart(ratios)
