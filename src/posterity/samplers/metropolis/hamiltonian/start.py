"""Where the chains begin: at the modes that hold any mass, with a first centring and metric.

A centred layer has no useful mode, since the density grows without limit as its spread shrinks.
Once the layer is standardised by its conditional, the mode is near that of the marginal posterior.
So rounds of optimisation alternate with fits of the centring. A product of parameters can mislead
in the same way, so the density is averaged over points a standard deviation either side.
"""

from dataclasses import dataclass

import numpy as np

from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.distributions.support import Reals
from posterity.samplers.metropolis.density import as_score
from posterity.samplers.metropolis.hamiltonian.ascent import maximise_lbfgs, maximise_rprop
from posterity.samplers.metropolis.hamiltonian.curvature import fit_centring
from posterity.samplers.metropolis.hamiltonian.density import CentredDensity
from posterity.samplers.metropolis.hamiltonian.metric import fit_metric, points_wanted
from posterity.samplers.metropolis.hamiltonian.probes import modes_by_coordinate
from posterity.samplers.metropolis.hamiltonian.sections import SectionModes, search_sections
from posterity.samplers.metropolis.kernels.hamiltonian import Metric

# Starting points. Some are from the prior, and the rest are at all distances from the origin.
_STARTS, _STARTS_BUDGET = (8, 48), 2**17  # more where they touch few array elements
_CANDIDATES_PER_START = 4
_FROM_PRIOR, _LOG_RADII = 1 / 3, (-2.5, 2.5)
_NEARLY_POOLED = 0.1  # a layer's standard scores; at 0, a product of two layers has a saddle
_VAGUE, _FAR_OUT = 10, 8  # the spread of a logarithm under its prior, and where it is then cut off
_ROUNDS, _FIRST_ITERATIONS, _ITERATIONS = 12, 50, 30
_SEARCHES = 3  # of sections; each after the first follows the finding of a higher mode
_OFFSET_SHARES = (1, 0.1, 0)  # tried in turn, since a wall may be near
_SETTLED = 1.0  # a gain in log density over a whole round
_SAME_MODE = 2.0  # times sqrt(dim): the squared distance, in scales, within which two ends are one
_MINOR = 10.0  # in rough log mass below the largest mode: the others are left out
_FAR_BELOW, _FAR_BELOW_PER_DIMENSION = 50, 2  # in log density: no likely volume makes up for that
_CLOUD_RADIUS = 0.5  # in scales: wide enough to span a kink, yet the curvature changes little

# Estimating the scales: from so many random moves, until none changes by more than a factor of 2.
_PROBES, _SCALINGS, _FIRST_SCALE = 8, 16, 0.01
_MAX_LOG_CHANGE, _LOG_TOLERANCE = 3.0, 0.7


@dataclass(frozen=True)
class Start:
    target: CentredDensity
    modes: Array  # (dim, count), the largest first
    metric: Metric
    sections: SectionModes


@dataclass(frozen=True)
class _Smoothed:
    """The mean of the log density at two points, an `offset` either side."""

    target: CentredDensity
    offset: Array

    @classmethod
    def around(cls, target: CentredDensity, x: Array, offset: Array) -> tuple["_Smoothed", float]:
        """With as much of the offset as stays in the support at `x`; also the value there."""
        for share in _OFFSET_SHARES:
            smoothed = cls(target, share * offset)
            if (value := smoothed.score(x)[0][0]) > -np.inf:
                break
        return smoothed, value

    def score(self, x: Array) -> tuple[Array, Array]:
        return as_score(self._mean(self.target.score(self._both(x))[0]))

    def gradient(self, x: Array) -> Array:
        return self._mean(self.target.gradient(self._both(x)))

    def _both(self, x: Array) -> Array:
        return np.concatenate([x + self.offset, x - self.offset], axis=1)

    def _mean(self, both: Array) -> Array:
        return np.asarray(np.add(*np.split(both, 2, axis=-1)) / 2)


def find_start(
    target: CentredDensity, given: Array | None, rng: "np.random.Generator"
) -> Start | None:
    """Optimise from dispersed points, and from those `given` on the Target's coordinates.

    Returns:
        None if no point had any density.
    """
    x = _starting_points(target, given, rng)
    if not x.size:
        return None
    # A layer's elements could each settle on a plateau, so the rest is first fitted without them.
    moving = np.ones((len(x), 1), bool)
    for name in target.hierarchy.layers:
        moving[target.density.slices[name]] = False
    x = maximise_rprop(target, x, moving, _FIRST_ITERATIONS)
    x = x[:, np.argsort(-target.score(x)[0])]
    signs = rng.choice([-1.0, 1.0], (len(x), _PROBES))
    scale = np.full((len(x), 1), _FIRST_SCALE)
    for _ in range(_SEARCHES):
        target, x, stopped, scale = _optimise(target, x, scale, signs, rng)
        found = search_sections(target, x[:, :1], rng)
        before, others = target.score(x[:, :1])[0], found.maxima
        if not others.size:
            break
        x, stopped = np.c_[x, others], np.r_[stopped, np.ones(others.shape[1], bool)]
        order = np.argsort(-(log_density := target.score(x)[0]))
        x, stopped = x[:, order], stopped[order]
        if log_density.max() < before + _SETTLED:
            break

    log_density = target.score(x)[0]
    stopped &= log_density > log_density[0] - _FAR_BELOW - _FAR_BELOW_PER_DIMENSION * len(x)
    stopped |= log_density >= log_density[0] - _MINOR  # these matter, even if they are still rising
    stopped[0] = True
    modes, scale = _distinct_modes(target, x[:, stopped], log_density[stopped], scale, signs)
    modes = np.c_[modes, modes_by_coordinate(target, modes[:, :1], scale, x[:, stopped], rng)]
    cloud = modes[:, :1] + _CLOUD_RADIUS * scale * rng.standard_normal(
        (len(x), points_wanted(len(x)))
    )
    metric = fit_metric(cloud, target.gradient(cloud), scale)
    return Start(target, modes, metric, found)


def _optimise(
    target: CentredDensity, x: Array, scale: Array, signs: Array, rng: "np.random.Generator"
) -> tuple[CentredDensity, Array, Array, Array]:
    """The target recentred, the ends (highest first), which have stopped, and the scales."""
    highest = -np.inf  # two centrings can alternate, each gaining what the other loses
    for _ in range(_ROUNDS):
        if target.hierarchy.layers:
            cloud = target.untransform(x[:, :1] + _FIRST_SCALE * scale * np.c_[signs, -signs])
            centred = fit_centring(target, cloud, rng, are_draws=False)
            moved = centred.transform(target.untransform(x))
            if (usable := centred.score(moved)[0] > -np.inf)[0]:
                target, x = centred, moved[:, usable]
        scale = _local_scale(target, x[:, :1], scale, signs)
        smoothed, before = _Smoothed.around(target, x[:, :1], scale * signs[:, :1])
        ends, stopped = maximise_lbfgs(smoothed, x, scale, _ITERATIONS)
        order = np.argsort(-ends.log_density)
        ends, stopped = ends.pick(order), stopped[order]
        x = ends.x
        if ends.log_density[0] < max(before, highest) + _SETTLED:
            break
        highest = ends.log_density[0]
    return target, x, stopped, scale


def _starting_points(
    target: CentredDensity, given: Array | None, rng: "np.random.Generator"
) -> Array:
    """Points with some density, the highest first."""
    density, n = target.density, int(np.clip(_STARTS_BUDGET // target.cost, *_STARTS))
    count = _CANDIDATES_PER_START * n
    x = target.transform(density.sample_prior(rng, target.sets, count)[:, 0])
    for name, place in density.slices.items():
        own = x[place]
        if name not in target.hierarchy.layers and not _is_unconstrained(
            density.problem.probed_priors[name]
        ):
            vague = own.std(axis=1, keepdims=True) > _VAGUE
            own[...] = np.where(vague, rng.uniform(-_FAR_OUT, _FAR_OUT, own.shape), own)
    near = np.flatnonzero(np.arange(count) >= _FROM_PRIOR * count)
    x[:, near] = rng.uniform(-1, 1, (len(x), near.size)) * np.exp(
        rng.uniform(*_LOG_RADII, near.size)
    )
    for name in target.hierarchy.layers:
        x[density.slices[name]] = rng.normal(0, _NEARLY_POOLED, x[density.slices[name]].shape)
    log_density = target.score(x)[0]
    # The highest is not always on the slopes of the highest mode, so most are left to chance.
    possible = np.argsort(-log_density)[: np.count_nonzero(log_density > -np.inf)]
    chosen = np.r_[possible[:1], rng.permutation(possible[1:])[: n - 1]]
    x, log_density = x[:, chosen], log_density[chosen]
    if given is not None:
        given = target.transform(given)
        x, log_density = np.c_[x, given], np.r_[log_density, target.score(given)[0]]
    return x[:, np.argsort(-log_density)[: np.count_nonzero(log_density > -np.inf)]]


def _is_unconstrained(prior: Distribution) -> bool:
    support = prior.core.support
    return isinstance(support, Reals) and bool(
        np.isinf(support.low).all() & np.isinf(support.high).all()
    )


def _local_scale(target: CentredDensity, x: Array, scale: Array, signs: Array) -> Array:
    """About each coordinate's conditional sd near one point, improving on `scale`.

    Scales are adjusted until random moves of one scale in every coordinate change each scaled
    gradient by about 1 (the stochastic equilibration of Bradley and Murray 2011).
    """
    for _ in range(_SCALINGS):
        up, down = np.split(target.gradient(x + scale * np.c_[signs, -signs]), 2, axis=1)
        response = np.sqrt(np.mean((scale * (up - down) / 2) ** 2, axis=1, keepdims=True))
        change = np.fmin(np.fmax(-np.log(response) / 2, -_MAX_LOG_CHANGE), _MAX_LOG_CHANGE)
        if (change == -_MAX_LOG_CHANGE).any():  # some move was far too long, and swamps the rest
            change = np.minimum(change, 0)
        scale = scale * np.exp(change)
        if np.abs(change).max() < _LOG_TOLERANCE:
            break
    return scale


def _distinct_modes(
    target: CentredDensity, x: Array, log_density: Array, scale: Array, signs: Array
) -> tuple[Array, Array]:
    """Those of the ends `x` that differ and have much mass, and the scales at the largest."""
    modes, scales, log_masses = [], [], []
    while x.size:
        modes.append(x[:, :1])
        scales.append(_local_scale(target, modes[-1], scale, signs))
        log_masses.append(log_density[0] + np.log(scales[-1]).sum())
        elsewhere = (((x - modes[-1]) / scales[-1]) ** 2).sum(axis=0) > _SAME_MODE * np.sqrt(len(x))
        x, log_density = x[:, elsewhere], log_density[elsewhere]
    order = [i for i in np.argsort(log_masses)[::-1] if log_masses[i] >= max(log_masses) - _MINOR]
    return np.concatenate([modes[i] for i in order], axis=1), scales[order[0]]
