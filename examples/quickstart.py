"""Seven successes in ten trials: one likelihood, solved exactly and by Metropolis-Hastings."""

import posterity as po


def likelihood(theta, n):
    return po.Binomial(n, theta)


for prior in (po.Beta(1, 1), po.LogitNormal(0, 1.5)):
    model = po.Model(likelihood, theta=prior)
    post = model.fit(7, n=10, rng=1)
    print(f"With the prior {prior}:\n{post}")
    print(f"95% HPD interval: {post.marginal('theta').hpd(0.95)}")

    # Draws behave like one random variable, so derived quantities are plain arithmetic.
    theta = post["theta"]
    difference = theta - model.fit(3, n=10, rng=1)["theta"]
    table = po.summary(odds=po.odds(theta), log_odds=po.log_odds(theta), difference=difference)
    print(table.round(3).to_string())
    print(f"P(θ1 > θ2), if a second arm has 3 of 10: {(difference > 0).mean():.3f}")

    future = post.predictive(n=20)
    low, high = future.interval(0.95)
    print(f"In 20 more trials: {future.mean():.1f} successes, probably {low:.0f} to {high:.0f}")
    print(post.diagnostics().round(3), end="\n\n")
