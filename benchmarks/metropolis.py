"""Effective draws per second against the faster of BlackJAX and NumPyro."""

from statistics import geometric_mean
from unittest.mock import patch

import numpy as np

import posterity as po
from benchmarks import peers, targets
from benchmarks.timing import columns, header, race, rounded, row, smallest_ess
from posterity.samplers.metropolis.density import TransformedDensity


def race_on(target):
    def fit(seed):
        options = {"draws": 200_000, "method": "metropolis", "rng": seed}
        return target.model.fit(target.data, **options, **target.known)

    rivals = {
        "BlackJAX": peers.random_walk(target),
        "NumPyro": peers.nuts(target.log_density, np.zeros(target.dim)),
    }
    return *race(lambda seed: columns(fit(seed)), rivals), evaluations_per_effective_draw(fit)


def race_on_genes():
    def fit(seed):
        return targets.PROPORTION.fit(po.each(targets.HITS), n=po.each(targets.READS), rng=seed)

    rivals = {"BlackJAX": peers.random_walk_per_gene()}
    return *race(lambda seed: columns(fit(seed)), rivals), evaluations_per_effective_draw(fit)


def evaluations_per_effective_draw(fit):
    """For each data set, with the search for modes and every check. The limit is 1."""
    score, counts = TransformedDensity.score, []

    def counted(target, x):
        counts.append(x[:, 0].size)
        return score(target, x)

    with patch.object(TransformedDensity, "score", counted):
        post = fit(0)
    n_sets = post[next(iter(post))].frame.n_sets
    return sum(counts) / n_sets / smallest_ess(columns(post)())


def main():
    ratios = {}

    def report(name, ours, theirs, peer, evaluations):
        ratios[name] = ours / theirs
        row(
            name, rounded(ours), peer, rounded(theirs), f"{ratios[name]:.1f}×", f"{evaluations:.1f}"
        )

    rates = "posterity, ESS/s", "fastest peer", "its ESS/s", "ratio"
    header("model (parameters)", *rates, "evaluations per effective draw")
    for name, target in targets.TUNED.items():
        report(f"{name} ({target.dim})", *race_on(target))
    report("4,844 genes, per gene", *race_on_genes())
    row("geometric mean", "", "", "", f"{geometric_mean(ratios.values()):.1f}×", "")
    for name, target in targets.UNTUNED.items():
        report(f"{name} ({target.dim})", *race_on(target))
