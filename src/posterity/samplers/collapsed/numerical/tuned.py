"""A numerical likelihood that is only as accurate as each point's posterior density needs.

Points are in unconstrained coordinates, shaped `(sets, dim, n)`. A point's *fall* is how far its
log posterior density lies below that of the mode.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from posterity.core.types import Array
from posterity.problem.target import Target
from posterity.samplers.collapsed.numerical.likelihood import (
    NumericalLikelihood,
    Values,
    allowed_error,
    at_points,
)
from posterity.samplers.metropolis.adaptation.optimisation import maximise

INTEGRATION_SHARE = 0.25  # of the tolerance; the check allows all of it

_PRIOR_DRAWS, _STARTS = 256, 4  # enough to show the prior's range; the first few start the search
_NEWTON_STEPS, _FIRST_BASIS = 40, 0.1
_ROUGH_TOLERANCE = 1.0  # in the log likelihood; errors that vary slowly, and are overstated
_LEAST_SHEAR = 0.4  # a weaker correlation is ignored: long tails tend to follow the coordinates
# A point this many standard deviations from the mode keeps a hasty value that has fallen this far.
# Such points are most of a search for modes, and cost the most to integrate.
_FAR, DEEP = 20.0, 50.0


@dataclass(frozen=True)
class _RowDensity:
    function: Callable[[Array, Array], Array]
    sets: Array

    def take(self, rows: Array | slice) -> "_RowDensity":
        return replace(self, sets=self.sets[rows])

    def __call__(self, x: Array) -> Array:
        return self.function(x, self.sets)


class TunedLikelihood:
    """Made by finding each data set's posterior mode. Use it with NumPy's warnings off.

    Attributes:
        target: The parameters that are left.
        centre: The modes.
        basis: Their standard deviations, as the columns of a lower triangular matrix.
        top: The log density there, `(sets, 1)`.
        from_prior: Some points from the prior.
    """

    def __init__(
        self, likelihood: NumericalLikelihood, tolerance: float, rng: "np.random.Generator"
    ) -> None:
        self.likelihood, self.tolerance, problem = likelihood, tolerance, likelihood.problem
        self.target = Target(problem, problem.parameters.keys() - set(likelihood.names))
        self.sets, dim = np.arange(problem.n_sets), self.target.dim

        self.from_prior = self.target.sample_prior(rng, self.sets, _PRIOR_DRAWS).swapaxes(0, 1)
        self._roughness = np.inf
        median = np.median(self.from_prior, axis=2, keepdims=True)
        starts = np.concatenate([0 * median, median, self.from_prior[..., :_STARTS]], axis=2)
        heights = self.rough_log_density(starts, self.sets)
        start = np.take_along_axis(starts, heights.argmax(axis=1)[:, None, None], axis=2)
        likelihood.centre_on(self.constrain(start, self.sets)[0])

        basis = np.tile(_FIRST_BASIS * np.eye(dim), (problem.n_sets, 1, 1))
        density = _RowDensity(self.rough_log_density, self.sets)
        mode = maximise(density, start, heights.max(axis=1), basis, _NEWTON_STEPS)
        # Over thousands of skewed groups, the first rule's errors add up, and displace the mode.
        self._roughness = _ROUGH_TOLERANCE
        height = self.rough_log_density(mode.centre, self.sets)[:, 0]
        if (np.abs(height - mode.log_density) > _ROUGH_TOLERANCE).any():
            likelihood.centre_on(self.constrain(mode.centre, self.sets)[0])
            mode = maximise(density, mode.centre, height, mode.factor, _NEWTON_STEPS)
        else:
            self._roughness = np.inf
        self.centre, self.top = mode.centre, mode.log_density[:, None]
        basis = np.linalg.qr(mode.factor.swapaxes(1, 2)).R.swapaxes(1, 2)
        is_slight = np.abs(basis) < _LEAST_SHEAR * np.abs(np.diagonal(basis, 0, 1, 2))[..., None]
        self.basis = np.where(is_slight, 0, basis)
        self._inverse_basis = np.linalg.pinv(np.nan_to_num(self.basis), rcond=0)
        likelihood.centre_on(self.constrain(self.centre, self.sets)[0])

    def accurate(self, values: Values, sets: Array) -> Array:
        """The log likelihood, within the error allowed at each point."""

        def depth(value: Array) -> Array:
            return self.place(values, sets)[1] - value - self.target.dim / 2

        return self.likelihood.within(values, sets, INTEGRATION_SHARE * self.tolerance, depth)

    def quick(self, values: Values, sets: Array) -> Array:
        """The same, but for hasty values at points that are both far away and far down."""

        def hasty(values: Values, sets: Array) -> Array:
            return self.likelihood.evaluate(values, sets, None)[0]

        if self.likelihood.is_exact:
            return hasty(values, sets)
        t, level = self.place(values, sets)
        is_far = ~(np.abs(t).max(axis=1) < _FAR)
        value = np.full(is_far.shape, np.inf)
        if is_far.any():
            value[is_far] = at_points(hasty, values, sets, is_far)
        if (matters := value > level - DEEP).any():
            value[matters] = at_points(self.accurate, values, sets, matters)
        return value

    def allowed(self, fall: Array, share: float = 1) -> Array:
        """The error allowed at a point. A typical draw falls by half the dimension."""
        return allowed_error(share * self.tolerance, fall - self.target.dim / 2)

    def confirm(self, z: Array, sets: Array) -> bool:
        """`NumericalLikelihood.confirm`, with the error that each point's fall allows."""
        if self.likelihood.is_exact:
            return True
        allowed = self.allowed(self.top[sets] - self.rough_log_density(z, sets))
        return self.likelihood.confirm(self.constrain(z, sets)[0], sets, allowed)

    def constrain(self, z: Array, sets: Array) -> tuple[Values, Array]:
        """The parameters at some points, and all of the log density but the likelihood."""
        values, log_prior = self.target.constrain(z.swapaxes(0, 1), sets)
        log_prior = log_prior + self.target.problem.log_term(values, sets)
        return values, np.broadcast_to(log_prior, (len(sets), z.shape[2]))  # flat ones are constant

    def place(self, values: Values, sets: Array) -> tuple[Array, Array]:
        """The standardised points of some values, and the log likelihood that means no fall."""
        z = self.target.unconstrain(dict(values), sets).swapaxes(0, 1)
        return self.standardised(z, sets), self.top[sets] - self.constrain(z, sets)[1]

    def standardised(self, z: Array, sets: Array) -> Array:
        return self._inverse_basis[sets] @ (z - self.centre[sets])

    def rough_log_density(self, z: Array, sets: Array) -> Array:
        values, log_prior = self.constrain(z, sets)
        rough = self.likelihood.evaluate(values, sets, self._roughness)[0]
        return np.fmax(log_prior + rough, -np.inf)
