"""Solving a model through its conjugate structure."""

from posterity.core.errors import NotConjugateError
from posterity.core.streams import Stream
from posterity.problem import Problem
from posterity.samplers.solution import Options, Solution


def solve(problem: Problem, options: Options, stream: Stream) -> Solution:
    raise NotConjugateError("No conjugate pair matches this model.")
