"""What sampling returns, whichever kernels made the draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from posterity.core.types import Array
from posterity.problem.target import Values
from posterity.samplers.metropolis.convergence import Cause, Refusal
from posterity.samplers.solution import Solution

# For the data sets whose evidence takes a run of its own: what gives its log, and the error.
DeferredEvidence = dict[int, Callable[[], tuple[float, float]]]


@dataclass
class SamplingResult:
    """The draws of every data set in unconstrained coordinates, filled in as runs finish."""

    z: Array  # (dim, sets, draws), with the chains end to end
    chains: int
    evidence: Array  # (2, sets): its log and the error of that; NaN if no kernel estimated it
    statistics: dict[str, Array] = field(default_factory=dict)  # each (sets, 1) or (sets, draws)
    refusals: dict[int, Refusal] = field(default_factory=dict)
    deferred_evidence: DeferredEvidence = field(default_factory=dict)
    # Refuses draws of a data set, made by any kernel, if they leave out mass that a search found.
    coverage: dict[int, Callable[[Array], Refusal | None]] = field(default_factory=dict)

    @classmethod
    def empty(cls, dim: int, n_sets: int, draws: int, chains: int) -> "SamplingResult":
        return cls(np.empty((dim, n_sets, draws)), chains, np.full((2, n_sets), np.nan))

    def note(self, sets: Array, **statistics: Array | float | str) -> None:
        """Record statistics of a run, or of each draw, by name. They are zero for other sets."""
        for name, given in statistics.items():
            value = np.array(given, object if isinstance(given, str) else None)
            value = value if value.ndim == 2 else value.reshape(-1, 1)
            empty = np.zeros((self.z.shape[1], value.shape[1]), value.dtype)
            self.statistics.setdefault(name, empty)[sets] = value

    def forget(self, index: int) -> None:
        """Clear what is recorded of a data set that is to be sampled again."""
        self.refusals.pop(index, None)
        self.evidence[:, index] = np.nan
        for values in self.statistics.values():
            values[index] = 0

    def adopt(self, other: "SamplingResult", index: int) -> "SamplingResult":
        """The result with one data set's run taken from another."""
        if self.z.shape[1] == 1:
            return other
        self.forget(index)
        self.z[:, index], self.evidence[:, index] = other.z[:, index], other.evidence[:, index]
        self.note(np.array([index]), **{k: x[[index]] for k, x in other.statistics.items()})
        if index in other.refusals:
            self.refusals[index] = other.refusals[index]
        return self

    def refuse(self, sets: Array, cause: Cause, coordinates: Array | None = None) -> None:
        """Record a refusal, unless a set already has one."""
        for position, index in enumerate(sets.tolist()):
            coordinate = 0 if coordinates is None else int(coordinates[position])
            self.refusals.setdefault(index, Refusal(cause, coordinate))


@dataclass
class MetropolisSolution(Solution):
    """The draws on the parameters' own scales, with a message for each refusal."""

    parameters: Values
    draws: int
    chains: int
    log_evidence: Array  # (2, sets): with its error
    recorded: dict[str, Array]
    reasons: dict[int, str] = field(default_factory=dict)
    deferred_evidence: DeferredEvidence = field(default_factory=dict)

    method = "metropolis"

    @property
    def failures(self) -> Mapping[int, str]:
        return self.reasons

    @property
    def statistics(self) -> Mapping[str, Array]:
        return {name: x.reshape(len(x), -1) for name, x in self.recorded.items()}

    def values(self, name: str) -> Array:
        return self.parameters[name]

    def evidence(self) -> tuple[Array, Array]:
        for index, estimate in self.deferred_evidence.items():
            if np.isnan(self.log_evidence[0, index]):
                self.log_evidence[:, index] = estimate()
        return self.log_evidence[0], self.log_evidence[1]
