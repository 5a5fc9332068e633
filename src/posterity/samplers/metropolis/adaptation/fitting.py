"""Fitting the proposal to weighted training points, by expectation-maximisation.

This is the update of Cappé, Douc, Guillin, Marin and Robert (2008), Adaptive importance sampling in
general mixture classes. A point's weight is the number of independent draws that it is worth.

Each update is made in the component's own whitened coordinates and shrunk towards what it was.
So a correlation of 0.999999 costs no precision, and a component with few points stays sound.
"""

import numpy as np

from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation.bijectors import SkewTransform
from posterity.samplers.metropolis.points import squared_length
from posterity.samplers.metropolis.proposal import MixtureProposal

_SINGLE_ITERATIONS, _MIXTURE_ITERATIONS = 2, 6  # one component has no memberships to settle
_BLOCK_ELEMENTS = 2**18  # stays in cache
_PRIOR_DRAWS, _PRIOR_DRAWS_PER_DIMENSION = 2, 0.5  # what a component's old shape is worth
_VARIANCE_CHANGE = (1e-6, 1e12)  # in one update, so that a factor stays finite and invertible
_DEFENSIVE_SHARE = (0.05, 0.3)  # enough to visit the tails, without wasting most proposals
_WORTHWHILE_GAIN = 0.02  # in mean log density; less does not repay a transform at every point

# In log density at a mode, below its Laplace approximation. A fit to heavy tails is lower there.
_LOST_MODE, _LOST_PER_DIMENSION = 2, 0.5
_RESTORED_WEIGHT = 0.01  # enough for some points in the next pilot
_MAX_RESTORED_SIZE = 64  # components; twice the most modes

_NEGLIGIBLE_WEIGHT = 1e-5  # no pilot has points enough to fit such a component
_REDUNDANT_SHARE = 0.5  # a component that gives less of the density at its own points can go
_SPLIT_OFFSET = 0.6  # in standard deviations: the halves part, yet still sum to about the whole
_MAX_DISTANCE, _MAX_DISTANCE_PER_DIMENSION = 20, 4  # squared; so that no one point decides a split
_OUTLIER_SDS = 2  # of the chi-squared distance, beyond which a point counts as badly fitted
_TINY_LENGTH, _TINY_SUM = 1e-100, 1e-300  # keep divisors from zero


def refit(mixture: MixtureProposal, x: Array, weight: Array) -> MixtureProposal:
    """Improve the fit to points `x`, each worth `weight` independent draws."""
    for _ in range(_SINGLE_ITERATIONS if mixture.size == 1 else _MIXTURE_ITERATIONS):
        mixture = _update(mixture, x, weight)
    return mixture


def _update(mixture: MixtureProposal, x: Array, weight: Array) -> MixtureProposal:
    n_sets, dim, n = x.shape
    members, precision, defensive = np.zeros((3, n_sets, mixture.size))
    first, second = np.zeros_like(mixture.centre), np.zeros_like(mixture.factor)
    for columns in blocks(n, n_sets * mixture.size * dim, _BLOCK_ELEMENTS):
        white = mixture.whiten(x[..., columns])
        distance = squared_length(white)
        normal, cauchy, _ = mixture.component_densities(distance)
        scale = weight[:, None, columns] / (normal + cauchy).sum(axis=1, keepdims=True)
        normal *= scale
        cauchy *= scale
        defensive += cauchy.sum(axis=-1)
        members += normal.sum(axis=-1)
        # A point made by a Cauchy counts for less the farther out it lies.
        normal += cauchy * (dim + 1) / (1 + distance)
        precision += normal.sum(axis=-1)
        first += white @ normal[..., None]
        second += (white * normal[:, :, None]) @ white.swapaxes(-1, -2)
    members += defensive

    prior_draws = _PRIOR_DRAWS + _PRIOR_DRAWS_PER_DIMENSION * dim
    shift = first / (precision + 1)[..., None, None]
    scatter = second - first * shift.swapaxes(-1, -2) + prior_draws * np.eye(dim)
    # A proposal chasing an improper posterior can overflow here. It must last until it is refused.
    values, axes = np.linalg.eigh(np.nan_to_num(scatter / (members + prior_draws)[..., None, None]))
    root = axes * np.sqrt(np.clip(values, *_VARIANCE_CHANGE))[..., None, :]
    total = members.sum(axis=1, keepdims=True) + 1
    return MixtureProposal(
        weight=(members + mixture.weight) / total,
        centre=mixture.centre + mixture.factor @ shift,
        factor=mixture.factor @ root,
        defensive_share=np.clip(defensive.sum(axis=1, keepdims=True) / total, *_DEFENSIVE_SHARE),
    )


def restore_modes(mixture: MixtureProposal, modes: MixtureProposal) -> MixtureProposal:
    """The mixture, with a component again for each of `modes` that it no longer covers.

    A small mode has few training points, so a stray one can pull its component away.
    """
    if modes.size == 1 or mixture.size >= _MAX_RESTORED_SIZE:
        return mixture
    peak = (
        np.log(modes.weight)
        - np.linalg.slogdet(modes.factor)[1]
        - modes.dim / 2 * np.log(2 * np.pi)
    )
    lost = mixture.log_density(modes.centres) < peak - _LOST_MODE - _LOST_PER_DIMENSION * modes.dim
    lost[:, 0] = False  # the largest has points enough, and its shape may be far from normal
    if not (places := lost.any(axis=0)).any():
        return mixture
    added = np.where(lost, np.maximum(modes.weight, _RESTORED_WEIGHT), _NEGLIGIBLE_WEIGHT)
    weight = np.c_[mixture.weight, added[:, places]]
    return MixtureProposal(
        weight / weight.sum(axis=1, keepdims=True),
        np.concatenate([mixture.centre, modes.centre[:, places]], axis=1),
        np.concatenate([mixture.factor, modes.factor[:, places]], axis=1),
        mixture.defensive_share,
    )


def fit_skew_transform(
    mixture: MixtureProposal, z: Array, weight: Array
) -> tuple[Array, SkewTransform, MixtureProposal]:
    """Try removing the skew of each coordinate, which can also spoil a straight ridge.

    Returns:
        Whether each set gains by it, the transform, and the mixture refitted in its coordinates.
    """
    skew = SkewTransform.fit(z, weight)
    if not skew.amount.any():
        return np.zeros(len(z), bool), skew, mixture
    x, slope = skew.backward_with_slope(z)
    plain, skewed = refit(mixture, z, weight), refit(skew.pull_back(mixture), x, weight)
    gain = skewed.log_density(x) + np.log(slope).sum(axis=1) - plain.log_density(z)
    return (gain * weight).sum(axis=1) > _WORTHWHILE_GAIN * weight.sum(axis=1), skew, skewed


def split(
    mixture: MixtureProposal, size: int, x: Array, weight: Array, spare: int = 0
) -> MixtureProposal:
    """Grow to `size` components by halving some, each along its most lopsided direction.

    That direction runs along a skewed tail, the bend of a banana or the axis of a funnel. The
    components halved are those whose points look least normal, and up to `spare` that the others
    make redundant are dropped to make room.
    """
    white = mixture.whiten(x)
    distance = squared_length(white)
    share = np.add(*mixture.component_densities(distance)[:2])
    share /= share.sum(axis=1, keepdims=True)
    alive = _needed(share, weight, spare) & (mixture.weight > _NEGLIGIBLE_WEIGHT)
    share *= weight[:, None]
    farthest = _MAX_DISTANCE + _MAX_DISTANCE_PER_DIMENSION * mixture.dim
    excess = np.minimum(distance, farthest) - mixture.dim
    direction = white @ (share * excess / np.sqrt(1 + distance))[..., None] + _TINY_LENGTH
    length = np.linalg.norm(direction, axis=-2, keepdims=True)
    direction /= length
    outliers = (share * np.maximum(excess - _OUTLIER_SDS * np.sqrt(2 * mixture.dim), 0)).sum(
        axis=-1
    )
    misfit = np.where(alive, outliers + length[..., 0, 0], -1)

    n_alive = alive.sum(axis=1)[:, None]
    generation, rank = np.divmod(np.arange(size), n_alive)
    siblings = ((size - rank - 1) // n_alive + 1)[..., None, None]
    rows = np.arange(len(x))[:, None]
    parent = rows, np.argsort(-misfit, axis=1)[rows, rank]

    offset = _SPLIT_OFFSET * (2 * generation[..., None, None] + 1 - siblings)
    offset = offset / np.maximum(siblings - 1, 1)
    along, factor = direction[parent], mixture.factor[parent]
    axis = factor @ along
    narrowing = (siblings > 1) * (1 - np.sqrt(1 - _SPLIT_OFFSET**2))
    probability = mixture.weight[parent] / siblings[..., 0, 0]
    return MixtureProposal(
        weight=probability / probability.sum(axis=1, keepdims=True),
        centre=mixture.centre[parent] + offset * axis,
        factor=factor - narrowing * axis * along.swapaxes(-1, -2),
        defensive_share=mixture.defensive_share,
    )


def _needed(share: Array, weight: Array, spare: int) -> Array:
    """All components but up to `spare`, dropped in turn if others cover their points as well."""
    rows, needed = np.arange(len(share)), np.ones(share.shape[:2], bool)
    for _ in range(spare):
        left = share * needed[..., None]
        left /= left.sum(axis=1, keepdims=True) + _TINY_SUM
        sole = (left * left) @ weight[..., None] / (left @ weight[..., None] + _TINY_SUM)
        sole = np.where(needed, sole[..., 0], 1)
        needed[rows, sole.argmin(axis=1)] &= sole.min(axis=1) > _REDUNDANT_SHARE
    return needed
