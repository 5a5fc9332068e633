"""Saying why a run was refused: the parameter, the likely cause and what to try."""

import numpy as np

from posterity.core.types import Array
from posterity.numerics.ess import rank_diagnostics
from posterity.problem.options import Options
from posterity.samplers.metropolis.adaptation.modes import MAX_MODES
from posterity.samplers.metropolis.adapter import ProblemDensity
from posterity.samplers.metropolis.convergence import (
    BULK_SHARE,
    TAIL_SHARE,
    Cause,
    Refusal,
    rhat_limit,
)
from posterity.samplers.metropolis.points import at_most
from posterity.samplers.metropolis.result import SamplingResult

_CORRELATION_DRAWS = 2000  # enough for a hint
# Rank correlations that are worth a hint: of two coordinates, and of one with the other's spread.
_RIDGE_CORRELATION, _FUNNEL_CORRELATION = 0.98, 0.4

_OF_THE_DRAWS = (Cause.POOR_MIXING, Cause.SEPARATE_MODES)  # these blame a monitored quantity
_CORRELATED_COORDINATES = 200  # the most that are compared, each with each

NO_DENSITY = (
    "The posterior density was zero or NaN at every point tried. Check that the data are possible "
    "under the priors, or pass start= with values at which the likelihood is positive."
)


def explain_refusals(
    density: ProblemDensity, result: SamplingResult, options: Options
) -> dict[int, str]:
    """The message for each data set that was refused."""
    return {
        index: _explain(
            density, index, refusal, result.z[:, index], result.chains, describe_limit(options)
        )
        for index, refusal in sorted(result.refusals.items())
    }


def describe_limit(options: Options) -> str:
    """What held a run back."""
    if options.thin:
        return (
            f"With thin={options.thin} the run could not be lengthened: raise it or leave it out."
        )
    return (
        f"The run is out of budget: to let it go on longer, raise budget= from {options.budget:,}."
    )


def _explain(
    density: ProblemDensity, index: int, refusal: Refusal, z: Array, chains: int, limit: str
) -> str:
    """The message for one data set, whose draws are `z`. `limit` names what held the run back."""
    sets = np.array([index])
    name = density.label(refusal.coordinate, unconstrained=refusal.cause not in _OF_THE_DRAWS)
    perhaps_improper = "" if density.proper else " The posterior may also be improper."
    match refusal.cause:
        case Cause.NO_DENSITY:
            return NO_DENSITY
        case Cause.OVER_BUDGET:
            names = ", ".join(density.parameters)
            return f"Sampling {names} was cut short. {limit} {_likely_cause(density, z)}"
        case Cause.IMPROPER:
            return (
                f"The posterior is improper: it does not fall away as {name} moves ever farther "
                f"out, so the data leave {name} unidentified. Give it a proper prior."
            )
        case Cause.UNRESOLVED:
            return (
                f"The posterior is {'' if density.proper else 'improper, or else '}too narrow for "
                f"floating point beside the size of {name}, which may be unidentified along a flat "
                "ridge. Remove a redundant parameter, centre the data, or tighten the priors."
            )
        case Cause.TOO_MANY_MODES:
            return (
                f"The posterior of {', '.join(density.parameters)} has too many separate modes to "
                f"find them all (the limit is {MAX_MODES}), so it may be unidentified. Break its "
                "symmetries with a constraint, or narrow the priors."
            )
        case Cause.SEPARATE_MODES:
            return (
                f"The posterior has separate modes, which differ in {name}. The chains cannot pass "
                "between them, so their weights are unknown. Break the model's symmetries with a "
                "constraint, or narrow the priors."
            )
        case Cause.UNREACHED:
            return (
                f"The posterior has a long thin arm at extreme values of {name}, which the chains "
                f"did not enter. If such values are not plausible, tighten the prior of {name}."
            )
        case Cause.DIVERGENT:
            return (
                "Too many Hamiltonian trajectories diverged, even with short steps, so part of the "
                f"posterior is out of the chains' reach, most likely at extreme values of {name}. "
                "If a parameter sets the spread of others, say so in their prior, as in "
                "x=lambda scale: po.Normal(0, scale, size=n), which is then reparameterised "
                "automatically. Otherwise tighter priors may help."
            )
        case Cause.NOT_A_NUMBER:
            return (
                "The log density is NaN or overflows where the posterior has mass, such as near "
                f"{_describe_point(density, refusal, sets)}. Return -np.inf where values are "
                f"impossible, or use priors that exclude them.{perhaps_improper}"
            )
        case Cause.ROUNDING:
            return (
                "Rounding cuts off or reshapes the posterior, such as near "
                f"{_describe_point(density, refusal, sets)}: something computed from {name} rounds "
                "to 0, 1 or infinity, or loses its digits. Write it in NumPy as the manual "
                "shows for links (log_odds=x, po.Normal(0, 1).cdf(x)), or use a prior that "
                f"excludes such values.{perhaps_improper}"
            )
    draws = density.monitor(z[:, None], sets)[refusal.coordinate, 0]
    return f"{describe_mixing(name, draws, chains)} {_likely_cause(density, z)} {limit}"


def _describe_point(density: ProblemDensity, refusal: Refusal, sets: Array) -> str:
    assert refusal.point is not None
    values = density.constrain(refusal.point[:, None, None], sets)[0]
    return ", ".join(
        f"{name}={np.array2string(np.asarray(x)[..., 0, 0], precision=4, threshold=8)}"
        for name, x in values.items()
    )


def describe_mixing(name: str, draws: Array, chains: int) -> str:
    n = len(draws)
    bulk, tail, rhat = map(float, rank_diagnostics(draws.reshape(chains, -1)))
    return (
        f"The chains did not mix well enough. The worst parameter, {name}, has bulk ESS "
        f"{bulk:,.0f} ({n * BULK_SHARE:,.0f} needed), tail ESS {tail:,.0f} "
        f"({n * TAIL_SHARE:,.0f} needed) and R-hat {rhat:.3f} ({rhat_limit(n)} allowed)."
    )


def _likely_cause(density: ProblemDensity, z: Array) -> str:
    # Single parameters are the usual culprits, so the elements of the smallest come first.
    places = sorted(density.slices.values(), key=lambda place: place.stop - place.start)
    compared = np.sort(np.r_[tuple(places)][:_CORRELATED_COORDINATES])
    z = at_most(z, _CORRELATION_DRAWS)[compared]
    dim, ranks = len(z), z.argsort(axis=1).argsort(axis=1)
    both = np.corrcoef(np.concatenate([ranks, np.abs(ranks - z.shape[1] / 2)]))
    lines, funnels = (np.abs(part) * (1 - np.eye(dim)) for part in np.split(both[:dim], 2, axis=1))
    for strength, threshold, sentence in (
        (
            lines,
            _RIDGE_CORRELATION,
            "{} and {} lie along a ridge, so they may be unidentified: remove one or tighten "
            "their priors.",
        ),
        (
            funnels,
            _FUNNEL_CORRELATION,
            "{} sets the spread of {}, as in a funnel: write such a parameter as "
            "location + scale * z, with a standard normal z.",
        ),
    ):
        if strength.max() > threshold:
            pair = np.unravel_index(strength.argmax(), strength.shape)
            return sentence.format(
                *(density.label(int(compared[i]), unconstrained=True) for i in pair)
            )
    if density.proper:
        return "A simpler parameterisation or tighter priors may help."
    return "The posterior may be improper or unidentified: try proper priors."
