"""From a Problem to a Solution, with the self-tuning proposals or with the user's."""

from collections.abc import Callable, Collection
from dataclasses import replace
from math import prod

import numpy as np

from posterity.core.limits import require_memory
from posterity.core.progress import progress_bar
from posterity.core.streams import Stream
from posterity.core.types import Array
from posterity.problem import Problem
from posterity.problem.options import FEWER_DRAWS, Options
from posterity.samplers.metropolis.adapter import ProblemDensity
from posterity.samplers.metropolis.result import MetropolisSolution
from posterity.samplers.metropolis.self_tuning import solve_self_tuning
from posterity.samplers.metropolis.textbook import solve_textbook
from posterity.samplers.metropolis.tuning import MIN_CHAINS
from posterity.samplers.solution import Solution

# Evaluations of the density: ample for the hardest fits that succeed, yet a refusal takes seconds.
_BUDGET_PER_DRAW, _MIN_BUDGET = 500, 10_000_000
_COSTLY = 2**15  # array elements for a point: the usual number of draws would take several seconds


def solve(
    problem: Problem,
    options: Options,
    stream: Stream,
    *,
    names: Collection[str] | None = None,
    log_likelihood: Callable[..., Array] | None = None,
    cost: int | None = None,
) -> Solution:
    """Sample the posterior.

    Args:
        names: The parameters to sample; by default all. Their priors may depend on no others.
        log_likelihood: Stands in for `problem.log_likelihood`, given the values of `names` alone.
        cost: How many array elements one evaluation of that touches.
    """
    density = ProblemDensity(problem, names, log_likelihood, cost)
    if options.stated.get("draws") is None and density.cost > _COSTLY:
        options = replace(options, draws=0).with_default_draws(FEWER_DRAWS)
    size = sum(prod(parameter.shape) for parameter in density.parameters.values())
    require_memory(size * density.n_sets * options.draws, "The draws", "Ask for fewer draws")
    per_draw = max(_BUDGET_PER_DRAW, 2 * (options.thin or 0))
    budget = options.budget or max(per_draw * options.draws, _MIN_BUDGET)
    options = replace(options, budget=budget)
    total = density.n_sets * options.draws
    with progress_bar(total, "Sampling", options.progress) as tick, np.errstate(all="ignore"):
        if not density.dim:
            return _solve_fixed(density, options)
        method = solve_self_tuning if options.proposal is None else solve_textbook
        return method(density, options, stream.child("metropolis"), tick)


def _solve_fixed(density: ProblemDensity, options: Options) -> MetropolisSolution:
    """With every parameter fixed there is nothing to sample."""
    sets = np.arange(density.n_sets)
    z = np.empty((0, len(sets), options.draws))
    log_density = np.broadcast_to(density.log_density(z[..., :1], sets), (len(sets), 1))[:, 0]
    return MetropolisSolution(
        density.constrain(z, sets)[0],
        options.draws,
        options.chains or MIN_CHAINS,
        np.stack([log_density, np.zeros(len(sets))]),
        {"acceptance_rate": np.ones(len(sets))},
    )
