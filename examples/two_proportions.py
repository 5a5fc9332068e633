"""Compare two proportions, 69 of 650 and 35 of 265: estimate, decide and test."""

from pathlib import Path

import matplotlib.pyplot as plt

import posterity as po

successes, trials = [69, 35], [650, 265]

# Estimate: one θ for each group. Arithmetic on draws gives the posterior of any contrast.
model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(1, 1))
one, two = (model.fit(y, n=n, rng=1) for y, n in zip(successes, trials, strict=True))
difference = one["theta"] - two["theta"]
odds_ratio = po.odds(one["theta"]) / po.odds(two["theta"])
print(po.summary(difference=difference, odds_ratio=odds_ratio).round(4).to_string())

# Decide: which is higher, and how much would the wrong choice cost? These are exact.
groups = {"group 1": one.marginal("theta"), "group 2": two.marginal("theta")}
print(f"\nP(theta1 > theta2) = {po.prob_greater(*groups.values()):.4f}")
print(po.compare(groups).round(4))

# Test: might they be equal? That is another model, with one θ shared by both groups.
two_thetas = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(1, 1, size=2))
bf = po.bayes_factor(
    null=model.fit(successes, n=trials), alternative=two_thetas.fit(successes, n=trials)
)
print(f"\n{bf}\nFrom even odds, P(theta1 = theta2) = {bf.prob_null():.2f}")
# The answers do not conflict. If the groups differ, the second is probably higher; but a
# difference this small is not what two unrelated uniform proportions would predict.

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
po.plot.densities(groups, xlabel="θ", ax=left).set_title("Each group")
po.plot.histogram(difference, xlabel="θ1 − θ2", ax=right).set_title("Their difference")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/two_proportions.png")
