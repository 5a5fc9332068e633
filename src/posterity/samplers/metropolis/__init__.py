"""Metropolis-Hastings that tunes itself, and is right or says that it is not.

Read the modules in the order in which a fit meets them:

- `solve` and `adapter` turn a Problem into a `density` on unconstrained coordinates.
- `modes` and `climb` find the modes; `tails` probes far beyond them.
- `warmup` takes a `cohort` of data sets through stages: a `pilot` and `walkers` test the proposal,
  a `mixture`, and `fitting` improves it, helped by `warps` of single coordinates.
- `reshape` straightens a funnel or a banana that defeats the quick stages, by way of `slices`.
- `run` follows one of the `plans`, making chains from `moves` that share one `accept` step.
- `driver` takes each data set on until it meets the `contract`, or `explain` says why it cannot.
- `textbook` is the plain algorithm, for a proposal of the user's own.
"""

from posterity.samplers.metropolis.solve import solve
from posterity.samplers.metropolis.textbook import RandomWalk

__all__ = ["RandomWalk", "solve"]
