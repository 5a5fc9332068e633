"""Bayesian inference: exact when conjugate, self-tuning Metropolis-Hastings when not."""

from posterity import plot
from posterity.checking import CheckReport, check
from posterity.comparing import compare, prob_greater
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
from posterity.evidence import BayesFactor, bayes_factor, discoveries
from posterity.model import Model, metropolis
from posterity.posterior import Posterior
from posterity.samplers.conjugate import add_conjugate_rule
from posterity.samplers.metropolis import RandomWalk
from posterity.studies import Calibration, ReplicateError, Study, calibrate, performance, study
from posterity.summaries.draws import Draws
from posterity.summaries.intervals import Interval
from posterity.summaries.tables import summary
from posterity.summaries.transforms import expit, log_odds, odds
