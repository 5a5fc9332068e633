"""Maximum likelihood and profile-likelihood intervals, for all data sets at once.

`surface` gives the log likelihood on free coordinates. `search` finds its peaks, each by an
`ascent` of `newton` steps and `sweep`s, and `profile` walks down from them to an interval's ends.
`wholes` chooses the values at which whole-number parameters are held meanwhile.
"""

from posterity.likelihood.result import MaximumLikelihood, maximize

__all__ = ["MaximumLikelihood", "maximize"]
