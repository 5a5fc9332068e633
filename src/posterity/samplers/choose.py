"""Choosing the sampler: the most exact one that the model's structure allows."""

from contextlib import suppress
from math import prod

from posterity.core.errors import InputError, NotConjugateError, suggest
from posterity.core.streams import Stream
from posterity.problem import Problem
from posterity.problem.groups import GroupedProblem
from posterity.problem.options import DEFAULT_DRAWS, FEWER_DRAWS, Options
from posterity.samplers import collapsed, conjugate, metropolis
from posterity.samplers.conjugate.enumeration import is_finite
from posterity.samplers.groups import solve_groups
from posterity.samplers.prior import PriorSolution
from posterity.samplers.repeats import without_repeats
from posterity.samplers.solution import Solution

SAMPLERS = {"exact": conjugate, "collapsed": collapsed, "metropolis": metropolis}

_LARGE_PARAMETER = 1000  # elements


def solve(problem: Problem, options: Options, stream: Stream) -> Solution:
    large = problem.sets or any(
        prod(parameter.shape) >= _LARGE_PARAMETER for parameter in problem.parameters.values()
    )
    options = options.with_default_draws(FEWER_DRAWS if large else DEFAULT_DRAWS)
    method = options.method
    if method not in ("auto", *SAMPLERS):
        raise InputError(f"There is no method {method!r}. {suggest(method, ['auto', *SAMPLERS])}")
    if isinstance(problem, GroupedProblem):
        return solve_groups(problem, options, stream, solve)
    if method == "auto" and options.proposal is not None:
        method = "metropolis"
    if method in ("auto", "exact") and not problem.has_data and not problem.definition.log_prior:
        if problem.proper:
            with suppress(NotConjugateError):  # a conjugate prior has a closed-form predictive too
                return conjugate.solve(problem, options, stream)
        return PriorSolution(problem, options, stream)
    # A conjugate update reads the rows once, and a user's proposal may read the known values.
    merges = options.proposal is None
    if merges and all(map(is_finite, problem.probed_priors.values())):
        problem, merges = without_repeats(problem), False
    if method == "auto":
        with suppress(NotConjugateError):
            return conjugate.solve(problem, options, stream)
    if merges and method != "exact":
        problem = without_repeats(problem)
    if method == "auto":
        with suppress(NotConjugateError):
            return collapsed.solve(problem, options, stream, insist=False)
        method = "metropolis"
    return SAMPLERS[method].solve(problem, options, stream)
