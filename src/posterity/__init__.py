"""Bayesian inference: exact when conjugate, self-tuning Metropolis-Hastings when not."""

from posterity.core.errors import (
    ConvergenceError,
    InputError,
    InputTypeError,
    NotConjugateError,
    PosterityError,
    SizeError,
)
from posterity.core.inputs import each
from posterity.core.settings import settings
from posterity.diagnostics import diagnostics, to_arviz
from posterity.distributions import *
from posterity.model import Model, metropolis
from posterity.posterior import Posterior
from posterity.samplers.metropolis import RandomWalk
from posterity.studies import Calibration, ReplicateError, Study, calibrate, performance, study
from posterity.summaries.draws import Draws
from posterity.summaries.intervals import Interval
from posterity.summaries.tables import summary
from posterity.summaries.transforms import expit, log_odds, odds
