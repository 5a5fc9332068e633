"""Choosing the layers to integrate out numerically, and whether that repays its cost."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod

import numpy as np

from posterity.core.errors import NotConjugateError
from posterity.distributions import Distribution
from posterity.distributions.combinators.atoms import atoms_of
from posterity.distributions.support import Integers
from posterity.problem import Problem
from posterity.samplers.collapsed.numerical import surrogate
from posterity.samplers.collapsed.numerical.likelihood import Allowance, NumericalLikelihood
from posterity.samplers.conjugate.observations import parents_of
from posterity.samplers.metropolis import has_gradient

# An integral costs a dozen evaluations of each row, so it must save some dimensions, and leave few
# enough for independence proposals. Nothing else samples a discrete layer well.
_MIN_SAVED, _MAX_LEFT, _MAX_LEFT_BESIDE_DISCRETE = 5, 20, 100
# Up to these dimensions a whole posterior is near enough to normal, if each group has many distinct
# rows or the layer's prior is fixed.
_EASY_DIMENSION, _FEW_ROWS, _EASY_WITHOUT_FUNNEL = 50, 20, 25
_MAX_LEFT_BESIDE_TWO = 8  # layers; a grid of nodes makes more far slower than Hamiltonian steps
_REPEATS_FOR_GRID = 10  # groups for each distinct one; with fewer, so is any grid
# A few seconds more than Hamiltonian proposals would take, in evaluations of one row at one node.
# Groups far from normal need many times the usual nodes, so a fit gives up this far over.
_LEAST_WORK, _WORK_PER_SET, _WORK_PER_ROW, _WORK_PER_DIMENSION = 8 * 10**7, 10**7, 10**4, 6 * 10**4
_POINTS, _INTERPOLATED_POINTS = 12_000, 8_000  # the usual work, in points at the first rule's cost


def dimension_without(problem: Problem, names: Collection[str]) -> int:
    """How many coordinates are left to sample."""
    return sum(prod(p.free_shape) for name, p in problem.parameters.items() if name not in names)


def integrate_if_quicker(problem: Problem, conjugate: Collection[str]) -> NumericalLikelihood:
    """`integrate_out`, if that beats sampling all but the `conjugate` parameters.

    Raises:
        NotConjugateError: It would not, or no layer has independent groups.
    """
    whole, priors = dimension_without(problem, conjugate), problem.probed_priors

    def repays(names: Sequence[str]) -> bool:
        left, discrete = dimension_without(problem, names), priors[names[0]].discrete
        if left > min(whole - _MIN_SAVED, _MAX_LEFT_BESIDE_DISCRETE if discrete else _MAX_LEFT):
            return False
        if len(names) > 1 and not discrete and left > _MAX_LEFT_BESIDE_TWO:
            return False
        has_funnel = any(parents_of(problem, name) for name in names)
        return discrete or has_funnel or whole > _EASY_WITHOUT_FUNNEL

    likelihood = integrate_out(problem, repays)
    groups = likelihood.groups
    if not groups.discrete and whole <= _EASY_DIMENSION and groups.sizes.mean() > _FEW_ROWS:
        raise NotConjugateError("Integrating out this layer would cost more than it saves.")
    is_grid = not groups.discrete and groups.dim > 1
    if is_grid and groups.count < _REPEATS_FOR_GRID * len(groups.counts) and has_gradient(problem):
        raise NotConjugateError("Sampling these layers is quicker than integrating them out.")
    each = _WORK_PER_SET + _WORK_PER_ROW * problem.n_observations + _WORK_PER_DIMENSION * whole
    work = _LEAST_WORK + problem.n_sets * each
    interpolated = dimension_without(problem, likelihood.names) <= surrogate.MAX_DIMENSION
    usual = problem.n_sets * likelihood.cost * (_INTERPOLATED_POINTS if interpolated else _POINTS)
    likelihood.allowance = Allowance(work + usual, partial(has_gradient, problem))
    if usual > work and not interpolated and has_gradient(problem):
        raise NotConjugateError("Integrating out this layer would cost more than it saves.")
    return likelihood


def integrate_out(
    problem: Problem, is_wanted: Callable[[Sequence[str]], bool] = bool
) -> NumericalLikelihood:
    """The likelihood with the most coordinates integrated out: one layer's, or two side by side.

    Args:
        is_wanted: Whether to try some layers, by their names.

    Raises:
        NotConjugateError: No layer has independent groups.
    """
    priors = problem.probed_priors
    names = [name for name in priors if _is_candidate(problem, name)]
    pairs = [
        (first, second)
        for number, first in enumerate(names)
        for second in names[number + 1 :]
        if priors[first].shape[0] == priors[second].shape[0]
        and priors[first].discrete == priors[second].discrete
    ]
    reasons = []
    for chosen in sorted([*zip(names), *pairs], key=lambda x: dimension_without(problem, x)):
        rest = (name for name in priors if name not in chosen)
        if any(set(chosen) & set(parents_of(problem, name)) for name in rest):
            continue
        if not is_wanted(chosen):
            continue
        try:
            with np.errstate(all="ignore"):
                return NumericalLikelihood(problem, chosen)
        except NotConjugateError as error:
            reasons.append(str(error))
    refusal = "No layer of independent groups can be integrated out numerically."
    raise NotConjugateError(" ".join([refusal, *dict.fromkeys(reasons)]))


def _is_candidate(problem: Problem, name: str) -> bool:
    definition, prior = problem.definition, problem.probed_priors[name]
    return (
        definition.takes_data
        and prior.proper
        and prod(prior.core.batch_shape) > 1
        and prod(prior.core.unconstrained_shape) > 0
        and not (definition.log_prior and name in definition.log_prior.names)
        and _has_plain_values(prior)
    )


def _has_plain_values(prior: Distribution) -> bool:
    """Whether it is of single whole numbers, or has a density and no point masses."""
    if prior.discrete:
        return isinstance(prior.core.support, Integers) and not prior.core.event_shape
    return not atoms_of(prior)
