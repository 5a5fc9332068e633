"""Choosing the kernel: independence proposals where they can cover the posterior, else gradients.

An independence proposal costs one evaluation of the density and a trajectory costs many, so small
posteriors try the first, and hand over the data sets for which it does not soon work. Large ones go
straight to the second. Whatever one kernel refuses for want of mixing, the other may still try.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from math import prod

import numpy as np

from posterity.arrays.gradients.tape import NotDifferentiableError
from posterity.core.errors import SizeError
from posterity.core.threads import bulk_work
from posterity.core.types import Array
from posterity.problem import Problem
from posterity.samplers.conjugate.observations import parents_of
from posterity.samplers.metropolis import driver
from posterity.samplers.metropolis.adapter import ProblemDensity
from posterity.samplers.metropolis.convergence import Cause
from posterity.samplers.metropolis.hamiltonian.density import Hierarchy
from posterity.samplers.metropolis.hamiltonian.driver import lockstep_chains, sample_set
from posterity.samplers.metropolis.hamiltonian.sections import unreached_refusal
from posterity.samplers.metropolis.result import SamplingResult
from posterity.samplers.metropolis.tuning import SamplingRequest

# Beyond it no independence proposal comes near enough to be accepted.
MAX_DIMENSION_WITHOUT_GRADIENTS = 200
# Beyond these, finding the modes without gradients takes longer than a whole run with them.
_MAX_DIMENSION_TRIED_FIRST, _MAX_LAYERS_TRIED_FIRST = 50, 3
_MAX_SECOND_OPINION = 64  # dimensions; in more, a refusal would only take minutes longer
_MAX_EXPLORED = 16  # dimensions, in which a mixture can grow along a thin arm
_SMALL_LAYERS = 10  # dimensions in all, which the conditional Laplace reparameterisation suits
_MAX_GROWTH = 4  # of the dimension, for which gradients make up

_GRADIENTS_MAY_HELP = (Cause.NEEDS_GRADIENTS, Cause.POOR_MIXING, Cause.UNRESOLVED)
_INDEPENDENCE_MAY_HELP = (Cause.DIVERGENT, Cause.POOR_MIXING)
_SEARCH_MAY_HELP = (Cause.SEPARATE_MODES, Cause.NO_DENSITY)
_INCONCLUSIVE = (Cause.POOR_MIXING, Cause.OVER_BUDGET, Cause.UNRESOLVED)


def sample(
    density: ProblemDensity,
    request: SamplingRequest,
    rng: "np.random.Generator",
    tick: Callable[[float], None],
) -> SamplingResult:
    """Sample every data set of `density`, telling `tick` of the draws made."""
    hierarchy, obstacle = Hierarchy(density), cache(lambda: _obstacle(density))
    # The gradient of a marginal likelihood is by differences, so is a last resort.
    cheap = density.log_likelihood == density.problem.log_likelihood
    layers = sum(hierarchy.sizes[name] for name in hierarchy.layers)
    # Independence proposals serve many data sets in one call, so then suit larger layers.
    most = _MAX_LAYERS_TRIED_FIRST if density.n_sets == 1 else _SMALL_LAYERS
    large = density.dim > _MAX_DIMENSION_TRIED_FIRST or layers > most
    beyond_reach = density.dim > MAX_DIMENSION_WITHOUT_GRADIENTS
    if beyond_reach and obstacle():
        raise SizeError(
            f"Sampling {density.dim:,} dimensions needs gradients; the limit without them is "
            f"{MAX_DIMENSION_WITHOUT_GRADIENTS}. {obstacle()}"
        )

    result, untried = None, np.arange(density.n_sets)
    if not (beyond_reach or (large and cheap and not obstacle())):
        result = driver.sample(density, request, rng, tick, lambda: cheap and not obstacle())
        untried = _refused(result, (Cause.NEEDS_GRADIENTS,))
        if not _refused(result, _GRADIENTS_MAY_HELP).size or obstacle():
            return result
    sets = untried if result is None else _refused(result, _GRADIENTS_MAY_HELP)
    tick(-request.draws * (sets.size - untried.size))
    # Slow mixing with no layer to blame suggests a funnel, which the other kernel can straighten.
    hasty = not layers and density.dim <= _MAX_SECOND_OPINION
    result = _with_gradients(hierarchy, request, sets, result, rng, tick, hasty=hasty)

    causes = _SEARCH_MAY_HELP * (not beyond_reach and layers <= _MAX_SECOND_OPINION)
    causes += (Cause.UNREACHED,) * (density.dim <= _MAX_EXPLORED)
    causes += _INDEPENDENCE_MAY_HELP * (density.dim <= _MAX_SECOND_OPINION)
    if (sets := np.intersect1d(_refused(result, causes), untried)).size:
        tick(-request.draws * sets.size)
        chains = result.chains if density.n_sets > 1 else request.chains
        again = driver.sample(density, replace(request, chains=chains), rng, tick, sets=sets)
        for index in np.setdiff1d(sets, _refused(again, _INCONCLUSIVE)).tolist():
            if not result.coverage[index](again.z[:, index]):
                result = result.adopt(again, index)
        sets = np.intersect1d(_refused(again, _INCONCLUSIVE), _refused(result, _INCONCLUSIVE))
        if hasty and sets.size:
            tick(-request.draws * sets.size)
            result = _with_gradients(hierarchy, request, sets, result, rng, tick, hasty=False)
    return result


def is_quicker_whole(problem: Problem, left: Collection[str]) -> bool:
    """Whether to sample everything with gradients, rather than the parameters `left` without."""
    sizes = {name: prod(parameter.free_shape) for name, parameter in problem.parameters.items()}
    dim = sum(sizes[name] for name in left)
    layers = sum(sizes[name] for name in left if parents_of(problem, name))
    hard = dim > _MAX_DIMENSION_TRIED_FIRST or layers > _SMALL_LAYERS
    small = sum(sizes.values()) <= _MAX_GROWTH * dim
    return hard and small and has_gradient(problem)


def has_gradient(problem: Problem) -> bool:
    return not _obstacle(ProblemDensity(problem))


def _obstacle(density: ProblemDensity) -> str:
    """Why there is no gradient; empty if there is one."""
    try:
        density.gradient(np.zeros(1, int))
    except NotDifferentiableError as error:
        return str(error)
    return ""


def _refused(result: SamplingResult, causes: tuple[Cause, ...]) -> Array:
    return np.array(
        sorted(i for i, refusal in result.refusals.items() if refusal.cause in causes), int
    )


def _with_gradients(
    hierarchy: Hierarchy,
    request: SamplingRequest,
    sets: Array,
    result: SamplingResult | None,
    rng: "np.random.Generator",
    tick: Callable[[float], None],
    *,
    hasty: bool,
) -> SamplingResult:
    """Sample `sets` into `result`. A lone data set chooses its own numbers of chains and draws."""
    density = hierarchy.density
    if density.n_sets > 1:
        chains = (
            result.chains if result else lockstep_chains(request, density.gradient(sets[:1]).cost)
        )
        request = replace(request, chains=chains, may_shorten=False)
        result = result or SamplingResult.empty(density.dim, density.n_sets, request.draws, chains)
    with np.errstate(all="ignore"), bulk_work():
        for index, own_rng in zip(sets.tolist(), rng.spawn(len(sets)), strict=True):
            run = sample_set(hierarchy, index, request, own_rng, tick, hasty=hasty)
            if result is None or density.n_sets == 1:
                result = SamplingResult(run.z[:, None], run.chains, np.full((2, 1), np.nan))
            else:
                result.z[:, index] = run.z
            result.forget(index)
            result.coverage[index] = partial(unreached_refusal, run.ridges)
            result.note(np.array([index]), kernel="hamiltonian", **run.statistics)
            if run.refusal:
                result.refusals[index] = run.refusal
            elif run.annealing:
                result.deferred_evidence[index] = run.annealing.estimate
    assert result is not None
    return result
