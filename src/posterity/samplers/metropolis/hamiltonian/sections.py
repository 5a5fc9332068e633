"""The full search for modes, on a few coordinates at a time with the others held still.

Optimising every coordinate at once is affordable only from a few starts. But other modes usually
differ in the small parameters, such as a location, a spread or a period, and a section through
those is a small posterior. As the layers are standardised by their conditionals, they follow the
parameters that move, so the section is near to the marginal posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from posterity.core.types import Array
from posterity.problem.target import Target
from posterity.samplers.metropolis.adaptation.search import MAX_RIDGE_DIMENSION, find_modes
from posterity.samplers.metropolis.convergence import Cause, Refusal
from posterity.samplers.metropolis.density import Density, TransformedDensity
from posterity.samplers.metropolis.hamiltonian.density import CentredDensity

# Array elements in a step of Newton's method. Paths from the prior find thin arms, but past this
# they would take longer than the sampling.
_CHEAP_STEP = 2**13
_MISSED_VARIANCE = 0.1  # as a share of that of the draws: it would add 5% to a standard deviation


@dataclass(frozen=True)
class Ridge:
    """A place with mass but no maximum, such as a long thin arm, on the Target's coordinates."""

    z: Array  # (dim, 1)
    mass: float  # roughly, as a share of the whole
    coordinates: Array  # those of its section


@dataclass(frozen=True)
class SectionModes:
    """Where the sections through a mode have other mass."""

    maxima: Array  # (dim, count)
    ridges: list[Ridge]
    too_many: bool  # whether modes that matter may not have been found


def search_sections(
    target: CentredDensity, mode: Array, rng: "np.random.Generator"
) -> SectionModes:
    """Search around `mode`, `(dim, 1)`."""
    maxima, ridges, too_many = [mode[:, :0]], [], False
    for names in _small_parameters(target):
        section = _Section(target, mode, names)
        here = mode[section.coordinates]
        density = TransformedDensity(cast(Density, section), target.sets)
        is_cheap = section.cost * section.dim**2 <= _CHEAP_STEP
        found = find_modes(density, here[None], rng, from_prior=is_cheap)
        x, mass, is_maximum = found.other_than(here)
        maxima.append(section.embed(x[:, is_maximum]))
        ridges += [
            Ridge(target.untransform(section.embed(x[:, [i]])), mass[i], section.coordinates)
            for i in np.flatnonzero(~is_maximum)
        ]
        too_many |= bool(found.too_many[0])
    return SectionModes(np.hstack(maxima), ridges, too_many)


def unreached_refusal(ridges: list[Ridge], z: Array) -> Refusal | None:
    """Whether ridges beyond all the draws `z` would add much to the variance of a parameter.

    Chains can pass by a thin arm without diverging.
    """
    missed = np.zeros(len(z))
    for ridge in ridges:
        for i in ridge.coordinates.tolist():
            if not z[i].min() <= ridge.z[i, 0] <= z[i].max():
                missed[i] += ridge.mass * ((ridge.z[i, 0] - z[i].mean()) / z[i].std()) ** 2
    worst = int(missed.argmax())
    return Refusal(Cause.UNREACHED, worst) if missed[worst] > _MISSED_VARIANCE else None


def _small_parameters(target: CentredDensity) -> Iterator[list[str]]:
    """Their names, in groups of few dimensions. Neighbours in the model tend to act together."""
    group: list[str] = []
    sizes = target.hierarchy.sizes
    for name in target.density.slices:
        if 0 < sizes[name] <= MAX_RIDGE_DIMENSION:
            if sum(sizes[n] for n in (*group, name)) > MAX_RIDGE_DIMENSION:
                yield group
                group = []
            group.append(name)
    if group:
        yield group


class _Section:
    """The density of some parameters' coordinates, with as much of a Density as a search uses."""

    n_sets, least_tile, vectorized = 1, 0, True

    def __init__(self, target: CentredDensity, mode: Array, names: list[str]) -> None:
        self.target, self.mode, self.names = target, mode, names
        self.coordinates = np.r_[tuple(target.density.slices[name] for name in names)]
        self.dim, self.cost = len(self.coordinates), max(target.density.cost, len(mode))
        self.proper = target.density.proper

    def embed(self, x: Array, rest: Array | None = None) -> Array:
        whole = np.repeat(self.mode if rest is None else rest, x[0].size, axis=1)
        whole[self.coordinates] = x.reshape(self.dim, -1)
        return whole

    def log_density(self, z: Array, sets: Array) -> Array:
        return self.tempered(z, sets, np.ones(len(sets)))

    def tempered(self, z: Array, sets: Array, prior_power: Array) -> Array:
        whole, log_jacobian = self.target.forward(self.embed(z))
        log_density = self.target.density.tempered(
            whole.reshape(-1, *z.shape[1:]), sets, prior_power
        )
        return np.asarray(log_density + prior_power[:, None] * log_jacobian.reshape(z.shape[1:]))

    def sample_prior(self, rng: "np.random.Generator", sets: Array, n: int) -> Array:
        hierarchy, names = self.target.hierarchy, set(self.names)
        for name in reversed(self.target.density.slices):
            names.update(hierarchy.parents[name] if name in names else ())
        prior = Target(hierarchy.density.problem, names)
        z = prior.sample_prior(rng, sets, n)[np.r_[tuple(prior.slices[n] for n in self.names)]]
        x = self.target.transform(self.embed(z, self.target.untransform(self.mode)))
        return np.nan_to_num(x[self.coordinates, None], posinf=0, neginf=0)
