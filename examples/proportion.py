"""Follow a proportion from its prior to a prediction, updating as the data arrive."""

from pathlib import Path

import matplotlib.pyplot as plt

import posterity as po

# State a prior in terms that you have opinions about: quantiles, or a mean and its worth in trials.
print("5% below 0.1 and 5% above 0.6:", po.Beta.from_quantiles({0.05: 0.1, 0.95: 0.6}))
prior = po.Beta.from_mean(0.4, sample_size=5)
print("Mean 0.4, worth five trials:  ", prior)
model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=prior)

# Seven successes in ten. The posterior mean is a compromise between 0.7 and 0.4.
post = model.fit(7, n=10, rng=1)
theta, weight = post.marginal("theta"), post.data_weight("theta")
print(f"Posterior {theta}: mean {theta.mean():.2f} = {weight:.2f} * 0.7 + {1 - weight:.2f} * 0.4")
print(f"HPD interval of the odds: {po.odds(post['theta']).hpd()}")

# Today's posterior is tomorrow's prior, and the result is that of fitting everything at once.
stages = {"prior": prior, "7 of 10": theta}
latest = post
for successes, trials in [(11, 20), (44, 70)]:
    latest = latest.update(successes, n=trials)
    stages[f"then {successes} of {trials}"] = latest.marginal("theta")
print(f"In steps {latest.marginal('theta')}; at once {model.fit(62, n=100).marginal('theta')}")

# A prediction carries our doubt about θ, so it is wider than a binomial at the best guess.
future, plug_in = post.predictive(n=20), po.Binomial(20, theta.mean())
print(f"Next 20 trials: {future}, with sd {future.std():.2f} against {plug_in.std():.2f}")

figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
(first, second), (third, fourth) = axes
po.plot.prior_to_posterior(post, ax=first).set_title("7 successes in 10 trials")
po.plot.histogram(post["theta"], exact=theta, xlabel="theta", ax=second).set_title("Its draws")
po.plot.densities(stages, xlabel="theta", ax=third).set_title("More data")
predictions = {"posterior predictive": future, "binomial at the mean": plug_in}
po.plot.densities(predictions, xlabel="successes", ax=fourth).set_title("The next 20 trials")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/proportion.png")
