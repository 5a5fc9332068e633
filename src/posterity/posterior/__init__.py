"""The result of a fit, whichever sampler made it."""

from posterity.posterior.posterior import Posterior, failure_handler, fit

__all__ = ["Posterior", "failure_handler", "fit"]
