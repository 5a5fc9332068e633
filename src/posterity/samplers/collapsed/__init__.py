"""Sampling only the hard parameters: those that are conjugate given them are integrated out.

- `choice` finds the parameters to integrate.
- `likelihood` scores the rest, by the exact sampler's evidence along the samples axis. `compress`
  and `tally` make that cheap for many rows and for many groups.
- `solve` samples them, and draws the others exactly; `layer` summarises a large one.
"""

from posterity.samplers.collapsed.choice import collapse
from posterity.samplers.collapsed.solve import solve

__all__ = ["collapse", "solve"]
