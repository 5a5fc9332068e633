"""The record that every sampler returns, and the options that each receives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from posterity.core.linked import Array
from posterity.distributions import Distribution
from posterity.problem import Design


@dataclass(frozen=True)
class Options:
    """What the user asked of a fit. None leaves the choice to the sampler."""

    draws: int
    chains: int | None = None
    start: Mapping[str, Any] | None = None
    proposal: Any = None
    warmup: int | None = None
    thin: int | None = None
    budget: int | None = None
    progress: bool | None = None


class Solution(ABC):
    """A solved Problem. Its arrays are raw, `(*shape, sets, samples)`, with chains end to end."""

    method: str
    draws: int
    chains: int

    @property
    def failures(self) -> Mapping[int, str]:
        """Why each data set that cannot be trusted failed, by position."""
        return {}

    @property
    def statistics(self) -> Mapping[str, Array]:
        """What the sampler recorded: each `(sets, draws)`, or `(sets, 1)` for a whole run."""
        return {}

    @abstractmethod
    def values(self, name: str) -> Array:
        """The draws of a parameter. Always the same ones, and jointly drawn with the others."""

    def element(self, name: str, key: Any) -> Array | None:
        """`values(name)[key]` for a layer too large to draw whole; None for any other."""
        return None

    @abstractmethod
    def evidence(self) -> tuple[Array, Array]:
        """The log evidence and its standard error, each shaped `(sets,)`, for proper priors."""

    def marginal(self, name: str) -> Distribution | None:
        """A parameter's posterior as a Distribution, in the frame of the problem's data sets."""
        return None

    def predictive(self, design: Design) -> Mapping[str, Distribution]:
        """The joint distribution of new data, for each source that has a closed form."""
        return {}
