"""Exact posteriors, for models whose structure proves them conjugate.

Read the modules in the order in which a fit meets them:

- `observations` calls the model's functions with `symbols`, which record their `forms`.
- `conditional` sorts the parameters into independent blocks: `elementwise`, `linear` or `scaled`.
- The table in `rules` gives each likelihood's statistics, in one of the `kernels`; `updates`
  multiplies the `priors` by it. `confirm` checks the result, and `explain` words a refusal.
- `solve` gives the Solution, with its `draws` and `predictive`.
- `enumeration` needs none of this: it takes any likelihood, with priors on finitely many values.
"""

from posterity.samplers.conjugate.rules import add_conjugate_rule
from posterity.samplers.conjugate.solve import solve

__all__ = ["add_conjugate_rule", "solve"]
