"""Estimate a prevalence with an imperfect test: 50 positives among 3,330 people.

The model is extended twice. Neither extension is conjugate, and the calls stay the same.
"""

from pathlib import Path

import matplotlib.pyplot as plt

import posterity as po


def positives(prevalence, sensitivity, specificity, n):
    """A positive result is a true one from someone infected, or a false one from someone not."""
    return po.Binomial(n, prevalence * sensitivity + (1 - prevalence) * (1 - specificity))


model = po.Model(positives, prevalence=po.Beta(1, 1))
perfect = model.fit(50, n=3330, sensitivity=1, specificity=1, rng=1)
known = model.fit(50, n=3330, sensitivity=0.85, specificity=0.995, rng=1)

# The error rates were themselves estimated: say from 103 of 122 known positives and 399 of 401
# known negatives. So they become parameters, whose priors are those studies' posteriors.
uncertain = po.Model(
    positives,
    prevalence=po.Beta(1, 1),
    sensitivity=po.Beta(1 + 103, 1 + 19),
    specificity=po.Beta(1 + 399, 1 + 2),
).fit(50, n=3330, rng=1)

fits = {"perfect test": perfect, "known error rates": known, "estimated error rates": uncertain}
percent = {name: 100 * post["prevalence"] for name, post in fits.items()}
for name, draws in percent.items():
    low, high = draws.hpd()
    print(f"{name:>21}: {draws.mean():.2f}% ({low:.2f} to {high:.2f}), {fits[name].method}")
# Doubt about a false-positive rate near 1% lets it explain nearly every positive result.
print(uncertain.diagnostics())

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
po.plot.densities(percent, xlabel="prevalence (%)", ax=left).set_title("Three models")
po.plot.forest(percent, ax=right).set_title("Prevalence (%)")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/diagnostic_test.png")
