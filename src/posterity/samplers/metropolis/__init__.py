"""Metropolis-Hastings that tunes itself, and is right or says that it is not.

Start at `driver`, which follows the steps in docs/metropolis.md.

- `solve` chooses the `self_tuning` sampler, or the `textbook` one for a user's own proposal.
- `choice` picks the kernel: the independence `driver`, or that of the `hamiltonian` package.
- `adapter` presents the problem as a `density`; `points` holds the array operations.
- `adaptation` learns the coordinates and the mixture `proposal`; `tuning` then plans the run.
- `chains` runs the `kernels`, which never adapt, and sums the weights for the `evidence`.
- `convergence` judges the draws, `result` records them, and `explain` words a refusal.
"""

from posterity.samplers.metropolis.choice import has_gradient, is_quicker_whole
from posterity.samplers.metropolis.kernels.random_walk import RandomWalk
from posterity.samplers.metropolis.solve import solve

__all__ = ["RandomWalk", "has_gradient", "is_quicker_whole", "solve"]
