"""The modes that a search has found: which are distinct, which matter, and a first proposal."""

from dataclasses import dataclass, replace

import numpy as np

from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation.optimisation import FAR_WIDER, MINOR, Modes
from posterity.samplers.metropolis.density import TransformedDensity
from posterity.samplers.metropolis.points import apply_matrices, invert, squared_length
from posterity.samplers.metropolis.proposal import MixtureProposal

MAX_MODES = 32  # each needs a component of the proposal

# Which modes count, by how far their log mass is below the largest.
_NEGLIGIBLE = 25.0  # not proposed, as even a rough mass cannot be so far out
_MAX_LEFT_OUT = 0.003  # the share of the mass in modes beyond `MAX_MODES`
FALSE_PEAK = -1e300  # the log mass of one made by rounding, which is kept only for want of others
CLEARLY_LARGER = 2  # above it: more than the error of a rough mass

_SAME_PLACE = 2  # a squared distance in standard deviations, within which one normal covers both

_ON_THE_WAY = np.array([0.1, 0.27, 0.46, 0.71, 0.9])  # between two modes; uneven, to meet no others
_VALLEY = 0.5  # below the chord between them, since neither is exactly at its top

# The masses are rough, so part of the first proposal is shared equally among the modes.
_SHARE_BY_MASS, _SHARE_EQUALLY = 0.8, 0.2
_INITIAL_DEFENSIVE_SHARE = 0.08  # above the least, since no pilot has tested the tails yet


@dataclass(frozen=True)
class ModeSearch:
    """What the search found in each data set."""

    modes: Modes  # (sets, places), the largest first
    count: Array  # the number of modes; 0 if no point had any density
    too_many: Array  # whether modes that matter are left out, or may not have been found

    @classmethod
    def of(cls, modes: Modes, unfinished: Array) -> "ModeSearch":
        log_mass = modes.log_mass
        has_mass = (log_mass >= log_mass[:, :1] - _NEGLIGIBLE) & (log_mass > -np.inf)
        count = np.minimum(np.count_nonzero(has_mass, axis=1), MAX_MODES)
        return cls(modes, count, unfinished | has_too_many(modes))

    def proposal(self, rows: Array, size: int) -> MixtureProposal:
        """A first proposal for the given sets, which each have `size` modes."""
        log_mass = self.modes.log_mass[rows, :size]
        weight = np.exp(log_mass - log_mass[:, :1])
        weight = _SHARE_BY_MASS * weight / weight.sum(axis=1, keepdims=True) + _SHARE_EQUALLY / size
        defensive_share = np.full((len(rows), 1), _INITIAL_DEFENSIVE_SHARE)
        return MixtureProposal(
            weight, self.modes.centre[rows, :size], self.modes.factor[rows, :size], defensive_share
        )

    def to_cover(self, rows: Array, size: int) -> MixtureProposal:
        """The same modes, with the largest in place of minor ones. Only true maxima have weight."""
        places = np.arange(size) * matters(self.modes.log_mass[rows, :size])
        centre, factor, _, log_mass, is_maximum = (
            field[rows[:, None], places] for field in vars(self.modes).values()
        )
        weight = np.exp(log_mass - log_mass[:, :1]) * (is_maximum & (places == np.arange(size)))
        weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1)
        return replace(self.proposal(rows, size), weight=weight, centre=centre, factor=factor)

    def other_than(self, x: Array) -> tuple[Array, Array, Array]:
        """A lone set's modes that matter and do not cover the point `x`.

        Returns:
            Their centres `(dim, count)`, their masses beside the largest, and which are maxima.
        """
        centre, _, _, log_mass, is_maximum = (field[0] for field in vars(self.modes).values())
        kept = ~self.modes.explain(x, -np.inf)[0, :, 0] & matters(log_mass[None])[0]
        return centre[kept, :, 0].T, np.exp(log_mass[kept] - log_mass[0]), is_maximum[kept]


def count_maxima(modes: Modes) -> Array:
    """How many true maxima matter in each data set. The other modes are points on ridges."""
    return np.asarray(np.count_nonzero(modes.is_maximum & matters(modes.log_mass), axis=1))


def matters(log_mass: Array) -> Array:
    return np.asarray(log_mass > log_mass[:, :1] - MINOR)


def has_too_many(modes: Modes) -> Array:
    mass = np.exp(modes.log_mass - modes.log_mass[:, :1])
    left_out = (mass * modes.is_maximum)[:, MAX_MODES:].sum(axis=1)
    return np.asarray(left_out > _MAX_LEFT_OUT * mass.sum(axis=1))


def side_by_side(first: Modes, second: Modes) -> Modes:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return Modes(*(np.concatenate(pair, axis=1) for pair in pairs))


def merge(known: Modes | None, found: Modes) -> tuple[Modes, Array]:
    """The distinct modes, largest first, and which are new. Minor ones must be true maxima."""
    n_known = 0
    if known is not None:
        n_known = known.log_mass.shape[1]
        found = side_by_side(known, found)
    log_mass, places = found.log_mass, np.arange(found.log_mass.shape[1])
    if places.size == 1:
        return found, log_mass > -np.inf

    # distance[s, a, b] is how far mode b lies from mode a, in a's standard deviations.
    offsets = found.centre[..., 0].swapaxes(1, 2)[:, None] - found.centre
    inverse = invert(found.factor)
    distance = squared_length(apply_matrices(inverse, offsets))
    near, within = distance < _SAME_PLACE, distance < _SAME_PLACE * (1 + offsets.shape[-2])
    same = near & near.swapaxes(1, 2) & (log_mass[..., None] > -np.inf)
    same |= within & ~found.is_maximum[:, None] & (log_mass[..., None] > log_mass[:, None])
    # Modes in one place still differ if the second is far wider some way, as in a cross.
    same &= np.abs(inverse[:, :, None] @ found.factor[:, None]).max(axis=(-2, -1)) < FAR_WIDER
    rank = np.argsort(np.argsort(-log_mass, axis=1, kind="stable"), axis=1)
    repeated = (same & (rank[..., None] < rank[:, None])).any(axis=1)
    fall = log_mass.max(axis=1, keepdims=True) - log_mass
    log_mass = np.where(repeated | ((fall > _NEGLIGIBLE) & ~found.is_maximum), -np.inf, log_mass)
    new = (log_mass > -np.inf) & ~same[:, :n_known].any(axis=1) & (places >= n_known)
    new &= found.is_maximum | (fall <= MINOR)
    new |= log_mass > (found.log_mass[:, :1] if n_known else np.inf) + CLEARLY_LARGER

    width = np.clip(np.count_nonzero(log_mass > -np.inf, axis=1).max(), 1, 2 * MAX_MODES)
    kept = np.arange(len(log_mass))[:, None], np.argsort(-log_mass, axis=1)[:, :width]
    return replace(found, log_mass=log_mass).take(kept), new[kept]


def unmark_false_maxima(target: TransformedDensity, modes: Modes, new: Array) -> None:
    """On a broad plateau any point can pass for a maximum, but no valley parts it from the best."""
    rows, places = np.nonzero(new[:, 1:] & modes.is_maximum[:, 1:])
    if rows.size:
        best, other = (rows, 0), (rows, places + 1)
        x = modes.centre[best] + (modes.centre[other] - modes.centre[best]) * _ON_THE_WAY
        rise = modes.log_density[other] - modes.log_density[best]
        chord = modes.log_density[best][:, None] + rise[:, None] * _ON_THE_WAY
        modes.is_maximum[other] = (target.take(rows)(x) < chord - _VALLEY).any(axis=1)
