"""The log likelihood as a function of unconstrained coordinates.

Points are shaped `(rows, n, dim)`, and `sets` gives the data set of each row. The priors supply
only the parameters' shapes and ranges, and places to start from.
"""

from math import prod

import numpy as np

from posterity.arrays.linked import rearrange
from posterity.arrays.operations import flat
from posterity.arrays.vectorize import rejecting
from posterity.core.errors import InputError, NotConjugateError
from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.likelihood.objective import LINEAR_LIMIT, LOG_LIMIT, Objective
from posterity.problem import Problem
from posterity.problem.target import Target, Values
from posterity.samplers import collapsed
from posterity.samplers.collapsed.likelihood import MarginalLikelihood
from posterity.samplers.collapsed.numerical.likelihood import NumericalLikelihood
from posterity.samplers.metropolis.density import point_cost

MAX_DIM = 200  # a Newton step takes dim² evaluations

_BLOCK_ELEMENTS, _MIN_BLOCK_POINTS = 2**17, 16  # fits the cache; NumPy is slow on a short last axis
_SATURATED_LOG = 1e4  # its exponential is exactly 0 or infinite
_MAX_LOG10 = 150  # the square of a larger number is about to overflow
_NO_PRIOR = np.zeros((1, 1))  # the log prior that a likelihood adds


class Surface(Target):
    """A Problem's log likelihood, with any hierarchical layer integrated out.

    Attributes:
        priors: Each parameter's prior, at the problem's probe.
        continuous: The numbers of the coordinates that are not discrete.
        limits: The largest size of each coordinate.
        caps: The lowest and highest coordinates that are evaluated, `(2, sets, dim)`.
        is_numerical: Whether a layer is integrated numerically, which is costly.
    """

    def __init__(self, problem: Problem) -> None:
        self._layers = layers = _integrate_layers(problem)
        self.is_numerical = isinstance(layers, NumericalLikelihood)
        kept = problem.parameters.keys() - (layers.names if layers else ())
        super().__init__(problem, kept, layers.log_likelihood if layers else None)
        if self.dim > MAX_DIM:
            raise InputError(
                f"The likelihood has {self.dim:,} free numbers, and at most {MAX_DIM} can be "
                "maximised together. If the rows are separate data sets, mark them with po.each."
            )
        self.priors = {name: problem.prior(name, problem.probe) for name in self.parameters}
        discrete = [self.priors[self.parameter_of(k)].discrete for k in range(self.dim)]
        self.continuous = np.flatnonzero(np.logical_not(discrete))
        self.limits = np.concatenate([_limits(prior) for prior in self.priors.values()])
        self.caps = np.multiply.outer([-1, 1], np.tile(self.limits, (problem.n_sets, 1)))

    def transform(self, prior: Distribution, z: Array) -> tuple[Array, Array]:
        """A prior counts only through its support."""
        return prior.core.support.from_unconstrained(z)[0], _NO_PRIOR

    def __call__(self, z: Array, sets: Array, *, check: bool = False) -> Array:
        """The log likelihood, `(rows, n)`; -inf where it is undefined."""
        loglik, z = np.empty(z.shape[:2]), z.clip(*self.caps[:, sets, None])
        cost = self.problem.n_observations + self.dim

        def score(z: Array, sets: Array) -> Array:
            values, chosen, _ = self._values(z.transpose(1, 2, 0), sets)
            total = self.log_likelihood(values, chosen, check=check)
            return total.reshape(z.shape[1:]) if total.size == prod(z.shape[1:]) else total

        for rows in blocks(len(z), z.shape[1] * cost):
            for columns in blocks(z.shape[1], cost, max(_BLOCK_ELEMENTS, _MIN_BLOCK_POINTS * cost)):
                points = z[rows, columns].transpose(2, 0, 1)
                loglik[rows, columns] = rejecting(score, points, sets[rows])
                check = False
        loglik[np.isnan(loglik)] = -np.inf
        return loglik

    @property
    def cost(self) -> int:
        """About how long a point takes, in array elements."""
        return point_cost(self.elements, self.dim, self.problem.vectorized)

    @property
    def elements(self) -> int:
        """How many a point touches: one for each observation, or for each at every node."""
        numerical = self._layers if self.is_numerical else None
        return numerical.cost if numerical else self.problem.n_observations

    def objective(self, sets: Array) -> Objective:
        """The log likelihood of the data set of each row."""
        return Objective(self, sets, self.limits)

    def value(self, name: str, z: Array, sets: Array) -> Array:
        """A parameter at the points, shaped `(elements, rows, n)`."""
        values = self._values(z, sets)[0][name]
        return rearrange(values, lambda x: x.reshape(prod(x.shape[:-2]), *z.shape[:2]))

    def reported(self, name: str, z: Array, sets: Array) -> Array:
        """A parameter, `(elements, rows)`, at one point a row. A limit gives the boundary."""
        beyond = np.where(self.limits == LOG_LIMIT, _SATURATED_LOG, np.inf)
        boundary = np.where(np.abs(z) >= self.limits, np.sign(z) * beyond, z)
        exact, near = (np.asarray(self.value(name, x[:, None], sets)) for x in (boundary, z))
        return np.where(np.isnan(exact), near, exact)[..., 0]

    def starting_points(self, rng: "np.random.Generator", sets: Array, n: int) -> Array:
        """`n` points from the prior of each data set, well inside the limits."""
        points = np.moveaxis(self.sample_prior(rng, sets, n), 0, -1)
        return np.clip(points, -self.limits / 2, self.limits / 2)

    def confirm(self, z: Array, sets: Array) -> bool:
        """Whether the layers were integrated well at one point a row. If not, they now will be."""
        try:
            return not self._layers or self._layers.confirm(*self._values(z[:, None], sets)[:2])
        except NotConjugateError as error:
            raise InputError(f"{error} Use model.fit instead.") from None

    def overflows(self, z: Array, sets: Array) -> Array:
        """Whether, at one point a row, a parameter of the data's distribution nearly overflows.

        A drop to -inf there comes of the arithmetic, and not of the model.
        """
        values, chosen, hidden = self._values(z[:, None], sets)
        problem, found = self.problem, np.zeros(hidden, bool)
        if problem.definition.takes_data and len(values) == len(problem.parameters):
            for made in problem.likelihood(problem.experiments[0], values, chosen).values():
                for leaf in made.core.leaves():
                    size = np.abs(np.log10(np.abs(flat(np.asarray(leaf.raw)))))
                    found |= ((size > _MAX_LOG10) & (size < np.inf)).any(axis=0)
        return found.ravel()

    def _values(self, z: Array, sets: Array) -> tuple[Values, Array | None, tuple[int, ...]]:
        # One data set's points all go along the samples axis, where the families are fastest.
        chosen = sets if self.problem.sets else None
        hidden = z.shape[:2] if self.problem.sets else (1, prod(z.shape[:2]))
        columns = np.ascontiguousarray(z.transpose(2, 0, 1)).reshape(self.dim, *hidden)
        return self.constrain(columns, chosen)[0], chosen, hidden


def _integrate_layers(problem: Problem) -> MarginalLikelihood | NumericalLikelihood | None:
    """The marginal likelihood, if some parameters reach the data only through others."""
    hyperparameters = {
        name
        for name, parameter in problem.parameters.items()
        if name not in problem.definition.likelihood.names and 0 not in parameter.free_shape
    }
    if not hyperparameters:
        return None
    refusal = (
        f"{' and '.join(sorted(hyperparameters))} can be estimated only by integrating out the "
        "layer between them and the data, and that cannot be done here. Use model.fit instead."
    )
    try:
        layer = collapsed.integrate_layers(problem)
    except NotConjugateError as error:
        raise InputError(f"{refusal} {error}") from None
    for name, prior in problem.priors.items():
        dependent = not isinstance(prior, Distribution) and hyperparameters & set(prior.names)
        if dependent and name not in layer.names:
            raise InputError(f"{refusal} The layer {name} cannot be integrated out.")
    return layer


def _limits(prior: Distribution) -> Array:
    """A coordinate that leaves the Jacobian alone is linear. Any other is a log or a logit."""
    count = prod(prior.core.unconstrained_shape)
    if count == 0:
        return np.empty(0)
    moves = np.eye(count + 1, count, -1).reshape(count + 1, *prior.core.unconstrained_shape, 1, 1)
    log_jacobians = np.array(
        [np.sum(prior.core.support.from_unconstrained(move)[1]) for move in moves]
    )
    return np.where(log_jacobians[1:] == log_jacobians[0], LINEAR_LIMIT, LOG_LIMIT)
