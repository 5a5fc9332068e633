"""Looking where the chains do not go: for other modes, infinite mass and failing arithmetic."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation.tails import improper_rays
from posterity.samplers.metropolis.convergence import Cause, Refusal
from posterity.samplers.metropolis.density import TransformedDensity
from posterity.samplers.metropolis.hamiltonian.density import CentredDensity
from posterity.samplers.metropolis.kernels.hamiltonian import Metric
from posterity.samplers.metropolis.rounding import arithmetic_refusals

_BLOCK_ELEMENTS = 2**20

# The logarithm of a spread cannot go as far as `improper_rays` look, so a plateau is sought nearer.
_PLATEAU_RADII = np.array([100.0, 300.0])
_LEVEL, _DEEPEST_PLATEAU = 1e-3, 1e5  # in log density; a deeper one is an artefact of rounding

_PRIOR_DRAWS, _MAX_SWAPS, _MAX_FOUND = 16, 2048, 6
_ELSEWHERE = 3  # in scales
_NOTABLE, _VALLEY, _HIGHER = 7, 1, 3  # in log density: below the mode, below both, above the mode


@dataclass(frozen=True)
class _AsBijector:
    """The centring, as the probes of the independence sampler take it."""

    target: CentredDensity

    def take(self, rows: Array | slice) -> Self:
        return self

    def forward(self, x: Array) -> tuple[Array, Array]:
        z, log_jacobian = self.target.forward(x.swapaxes(0, 1).reshape(x.shape[1], -1))
        return z.reshape(x.shape[1], len(x), -1).swapaxes(0, 1), log_jacobian.reshape(len(x), -1)

    def backward(self, z: Array) -> Array:
        return self.target.transform(z[0])[None]


def _transformed(target: CentredDensity) -> TransformedDensity:
    return TransformedDensity(target.density, target.sets, (_AsBijector(target),))


def modes_by_coordinate(
    target: CentredDensity, mode: Array, scale: Array, ends: Array, rng: "np.random.Generator"
) -> Array:
    """Points of other modes that differ from `mode` in one coordinate, `(dim, count)`.

    If many coordinates have two modes each, no optimisation finds the best of their combinations,
    or any near it. So one coordinate at a time takes its value from the `ends` of other searches
    or, if its prior may have several modes, from the prior.
    """
    density = target.density
    drawn = target.transform(density.sample_prior(rng, target.sets, _PRIOR_DRAWS)[:, 0])
    suspect = np.zeros(drawn.shape, bool)
    for name, place in density.slices.items():
        prior = density.problem.probed_priors[name]
        suspect[place] = not (prior.core.unimodal or prior.core.event_shape)
    values = np.c_[ends, drawn]
    swaps = np.argwhere(np.c_[np.abs(ends - mode) > _ELSEWHERE * scale, suspect])
    coordinate, column = rng.permutation(swaps)[:_MAX_SWAPS].T
    value, top = values[coordinate, column], target.score(mode)[0]

    def swapped(coordinate: Array, value: Array) -> Array:
        x = np.repeat(mode, len(value), axis=1)
        x[coordinate, np.arange(len(value))] = value
        return x

    def log_density(coordinate: Array, value: Array) -> Array:
        parts = blocks(len(value), len(mode), _BLOCK_ELEMENTS)
        return np.r_[(*(target.score(swapped(coordinate[i], value[i]))[0] for i in parts), [])]

    height = log_density(coordinate, value)
    coordinate, value, height = (a[height > top - _NOTABLE] for a in (coordinate, value, height))
    halfway = log_density(coordinate, (value + mode[coordinate, 0]) / 2)
    apart = np.flatnonzero((halfway < np.minimum(height, top) - _VALLEY) | (height > top + _HIGHER))
    found = apart[np.argsort(-height[apart])[:_MAX_FOUND]]
    return swapped(coordinate[found], value[found])


def improper_refusal(target: CentredDensity, centre: Array, metric: Metric) -> Refusal | None:
    """Follow each coordinate whose prior may be improper, and the metric's wide axes."""
    density, log_prior = target.density, target.density.problem.definition.log_prior
    if density.proper:
        return None
    coordinates = np.r_[
        tuple(
            density.slices[name]
            for name, parameter in density.parameters.items()
            if not parameter.proper or (log_prior and name in log_prior.names)
        )
        or slice(0)
    ]
    wide = metric.scale * metric.axes[:, metric.variances[:, 0] > 1]
    lowest = target.score(centre)[0] - _DEEPEST_PLATEAU
    for part in [None, *blocks(len(coordinates), 8 * len(centre), _BLOCK_ELEMENTS)]:
        directions = wide
        if part is not None:
            directions = np.fmax(metric.scale, 1) * (
                np.arange(len(centre))[:, None] == coordinates[part]
            )
        if not directions.size:
            continue
        endless = improper_rays(_transformed(target), centre[None], directions[None])[0]
        for sign in () if part is None else (1, -1):
            near, far = (target.score(centre + sign * r * directions)[0] for r in _PLATEAU_RADII)
            endless |= (near > lowest) & (np.abs(far - near) < _LEVEL)
        if endless.any():
            leading = np.abs(directions[:, endless.argmax()] / metric.scale[:, 0]).argmax()
            return Refusal(Cause.IMPROPER, int(leading))
    return None


def arithmetic_refusal(
    target: CentredDensity, x: Array, failure: Array | None, impossible: Array | None
) -> Refusal | None:
    """From some draws, and the ends of trajectories where the density was NaN or zero, if any."""
    if failure is None and impossible is None and target.density.proper:
        return None
    failed, z = np.array([failure is not None]), target.untransform(x)[:, None]
    ends = (x[None, :, :1] if end is None else end[None] for end in (failure, impossible))
    return arithmetic_refusals(_transformed(target), x[None], z, failed, *ends).get(0)
