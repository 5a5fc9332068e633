"""Bayesian inference: exact when conjugate, self-tuning Metropolis-Hastings when not."""

from posterity.core.errors import ConvergenceError, InputError, InputTypeError, PosterityError, SizeError
from posterity.core.inputs import each
from posterity.core.settings import settings
from posterity.distributions import *
from posterity.summaries.draws import Draws
from posterity.summaries.transforms import expit, log_odds, odds
