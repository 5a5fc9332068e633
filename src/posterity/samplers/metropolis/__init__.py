"""Metropolis-Hastings that tunes itself, and is right or says that it is not.

Read the modules in the order in which a fit meets them:

- `solve` and `adapter` turn a Problem into a `density` on unconstrained coordinates.
- `modes` and `climb` find the modes; `tails` probes far beyond them.
- `warmup` and `fitting` improve the proposal, a `mixture`, in stages, helped by `warps`.
- `reshape` straightens a funnel or a banana that defeats them, by way of `slices`.
- `run` makes the chains from the `moves`, which share one `accept` step.
- `driver` takes each data set on until it meets the `contract`, or `explain` says why it cannot.
- `textbook` is the plain algorithm, for a proposal of the user's own.
"""

from posterity.samplers.metropolis.solve import solve
from posterity.samplers.metropolis.textbook import RandomWalk

__all__ = ["RandomWalk", "solve"]
