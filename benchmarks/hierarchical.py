"""The hyperparameters' ESS per second, against NumPyro's NUTS on the uncollapsed model."""

import numpy as np
from jax.scipy.special import betaln

import posterity as po
from benchmarks import peers
from benchmarks.targets import HITS, READS, softplus
from benchmarks.timing import columns, header, race, rounded, row


def race_on(y, n, draws):
    model = po.Model(
        lambda theta, n: po.Binomial(n, theta),
        theta=lambda mean, weight: po.Beta(mean * weight, (1 - mean) * weight, size=len(y)),
        mean=po.Beta(1, 1),
        weight=po.LogNormal(3, 2),
    )

    def log_density(xp, z):
        mean, weight, logits = 1 / (1 + xp.exp(-z[0])), xp.exp(z[1]), z[2:]
        a, b = mean * weight, (1 - mean) * weight
        groups = ((a + y) * logits - (weight + n) * softplus(xp, logits)).sum()
        prior = z[0] - 2 * softplus(xp, z[0]) - 0.5 * ((z[1] - 3) / 2) ** 2
        return prior + groups - len(y) * betaln(a, b)

    start = np.r_[0.0, 3.0, po.log_odds((y + 10) / (n + 20))]
    return race(
        lambda seed: columns(model.fit(y, n=n, rng=seed), ["mean", "weight"]),
        {"NumPyro": peers.nuts(log_density, start, draws, dense=False, keep=2)},
    )


def main():
    header("beta-binomial layer", "posterity, ESS/s", "NumPyro, ESS/s", "ratio")
    for groups, draws in ((71, 16_000), (4844, 2000)):
        ours, theirs, _ = race_on(HITS[:groups], READS[:groups], draws)
        row(f"{groups:,} groups", rounded(ours), rounded(theirs), f"{ours / theirs:.1f}×")
