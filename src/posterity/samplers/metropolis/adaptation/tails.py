"""Looking where the draws do not go.

A run that misses a tail has the best-looking diagnostics, so no statistic of the draws can vouch
for the tails. Instead the density is probed along rays that run far past them. The same rays show
an improper posterior, whose mass per decade of distance never falls.
"""

import numpy as np

from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation.bijectors import SinhTransform
from posterity.samplers.metropolis.density import TransformedDensity
from posterity.samplers.metropolis.points import at_most
from posterity.samplers.metropolis.proposal import MixtureProposal

# Heavy tails. Radii are in standard deviations, and the rest in log density.
_TAIL_RADII = np.array([30.0, 1e3])  # where only the defensive component is left
_HEAVY_LOG_WEIGHT = 3.5  # over the centre's: a chain that got there would stay 30 steps
_NEGLIGIBLE_FALL = 22  # a tail lower than this holds too little mass to be worth a transform
_SINH_AMOUNT = 2.5  # makes even a Cauchy tail fall by more than one log unit a standard deviation

# Thin arms: shares of the draws that mark a tip and its base, twice; and multiples of the gap.
_ARM_SHARES = np.array([0.0001, 0.005, 0.001, 0.02])
_ARM_DRAWS, _ARM_STEPS = 20_000, np.array([0, 0.5, 1, 2, 4])
# In log density. In 200 fits that were right the log weight stayed under 3; a missed arm gave 7.
_ARM_LOG_WEIGHT, _ARM_FALL = 5, 10

# Improper posteriors.
_FAR_RADII = np.array([1e20, 1e40])  # past any proper scale, yet their squares are finite
_DEEPEST_PLATEAU = -1e5  # a level stretch farther below the centre is an artefact of rounding
_FALL_MARGIN = 0.5  # by which the density must fall faster than 1 / distance
_MIN_DIRECTION = 1e-6  # in standard deviations: a shorter direction is rounding error
_MAX_ROUNDING = 0.05  # in standard deviations across a ridge; more would distort the draws
_MAX_SD = 1e100  # a proposal this wide is on its way to overflow


def _main_component(proposal: MixtureProposal) -> tuple[Array, Array, Array]:
    """The heaviest component's centre and factor, and its standard deviations as a column."""
    main = np.arange(len(proposal.weight)), proposal.weight.argmax(axis=1)
    factor = proposal.factor[main]
    return proposal.centre[main], factor, np.linalg.norm(factor, axis=-1, keepdims=True)


def _rays(centre: Array, directions: Array, radii: Array) -> Array:
    """Points `(sets, dim, 2 * directions * radii)`, both ways along each column of `directions`."""
    steps = directions[:, :, None, :, None] * np.stack([radii, -radii])[:, None]
    return np.asarray(centre + steps.reshape(*centre.shape[:2], -1))


def fit_sinh_transform(target: TransformedDensity, proposal: MixtureProposal) -> SinhTransform:
    """A transform of the coordinates, if any, whose tails are heavier than the proposal's."""
    centre, _, sd = _main_component(proposal)
    x = np.concatenate([centre, _rays(centre, sd * np.eye(proposal.dim), _TAIL_RADII)], axis=-1)
    log_density = target(x)
    log_weight = log_density - proposal.log_density(x)
    heavy = log_weight[:, 1:] > log_weight[:, :1] + _HEAVY_LOG_WEIGHT
    heavy &= log_density[:, 1:] > log_density[:, :1] - _NEGLIGIBLE_FALL
    chosen = heavy.reshape(len(x), 2, proposal.dim, -1).any(axis=(1, 3))
    return SinhTransform(_SINH_AMOUNT * np.expand_dims(chosen, -1), centre, sd)


def uncovered_arm(
    target: TransformedDensity, proposal: MixtureProposal, z: Array, log_evidence: Array
) -> Array:
    """Which sets have mass beyond an end of their draws `z`, where the proposal hardly goes.

    The draws that are extreme in a coordinate show which way a thin arm runs, so it is followed
    from them. It is straightest before any change of coordinates.
    """
    z = at_most(z, _ARM_DRAWS).swapaxes(0, 1)
    n, ordered, rays = z.shape[-1], np.sort(z), []
    ranks = np.ceil(n * _ARM_SHARES).astype(int)
    for sign, ends in ((1, ordered[..., ranks]), (-1, -ordered[..., n - 1 - ranks])):
        beyond = (sign * z[:, :, None] <= ends[..., None]).reshape(len(z), -1, n)
        means = z @ (beyond / beyond.sum(axis=-1, keepdims=True)).swapaxes(1, 2)
        tip, base = means[..., ::2, None], means[..., 1::2, None]
        rays.append((tip + (tip - base) * _ARM_STEPS).reshape(*z.shape[:2], -1))
    x = np.concatenate(rays, axis=-1)
    for bijector in reversed(target.bijectors):
        x = bijector.backward(x)
    log_density = target(np.concatenate([proposal.centre[:, 0], x], axis=-1))
    heavy = log_density[:, 1:] - proposal.log_density(x) > log_evidence + _ARM_LOG_WEIGHT
    return np.asarray((heavy & (log_density[:, 1:] > log_density[:, :1] - _ARM_FALL)).any(axis=1))


def improper_direction(
    target: TransformedDensity, proposal: MixtureProposal, hints: Array
) -> Array:
    """For each set, the coordinate that leads a ray of infinite mass, or -1 if none was seen.

    The rays follow the coordinates, the principal axes, the line from the origin, and the lines
    to `hints`: points that the proposal found surprisingly probable.
    """
    centre, factor, sd = _main_component(proposal)
    directions = np.concatenate(
        [sd * np.eye(proposal.dim), factor, centre, hints - centre], axis=-1
    )
    moves = (np.abs(directions) > _MIN_DIRECTION * sd).any(axis=1)
    improper = improper_rays(target, centre, directions) & moves
    leading = np.abs(directions / sd)[np.arange(len(sd)), :, improper.argmax(axis=1)].argmax(axis=1)
    return np.where(improper.any(axis=1), leading, -1)


def improper_rays(target: TransformedDensity, centre: Array, directions: Array) -> Array:
    """Which of the lines through `centre`, along `(sets, dim, n)`, have infinite mass."""
    log_density = target(np.concatenate([centre, _rays(centre, directions, _FAR_RADII)], axis=-1))
    at_centre = np.nan_to_num(log_density[:, :1], neginf=0)
    near, far = np.moveaxis((log_density[:, 1:] - at_centre).reshape(len(centre), 2, -1, 2), -1, 0)
    falls = near - far > np.log(_FAR_RADII[1] / _FAR_RADII[0]) + _FALL_MARGIN
    return np.asarray(((far > _DEEPEST_PLATEAU) & ~falls).any(axis=1))


def unresolved_direction(proposal: MixtureProposal) -> Array:
    """For each set, a coordinate whose rounding is as wide as the posterior's ridge, or -1.

    A proposal that chases a flat ridge grows until this happens.
    """
    centre, factor, sd = _main_component(proposal)
    inverse = proposal.inverse[np.arange(len(factor)), proposal.weight.argmax(axis=1)]
    blur = np.abs(inverse).max(axis=1) * np.spacing(np.abs(centre) + sd)[..., 0]
    blur = np.where(sd[..., 0] < _MAX_SD, blur, np.inf)
    return np.where(blur.max(axis=1) < _MAX_ROUNDING, -1, blur.argmax(axis=1))
