"""The joint distribution of new data under an exact posterior."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from posterity.core.errors import NotConjugateError
from posterity.core.hidden import join
from posterity.distributions import Distribution
from posterity.problem import Design
from posterity.samplers.conjugate.conditional import Conditional
from posterity.samplers.conjugate.observations import Observation, Tracer


def predict(
    tracer: Tracer,
    priors: Mapping[str, Distribution],
    observations: Sequence[Observation],
    design: Design,
) -> dict[str, Distribution]:
    found = {}
    frame = join([tracer.problem.frame, *(x.frame for x in design.known.values())])
    with suppress(NotConjugateError), np.errstate(all="ignore"):
        sources = tracer.likelihood(design)
        for source, shape in design.shapes.items():
            new = Observation(sources[source], np.empty((0, *shape, 1, 1)))
            conditional = Conditional(priors, [*observations, new])
            blocks = {conditional.block_of(name) for name in new.names}
            if len(blocks) == 1 and shape == new.distribution._event_shape:
                if rows := blocks.pop().predictive(new):
                    found[source] = rows._map(lambda x: frame.wrap(x.raw))
    return found


def averaged(*a):
    return None
