"""One sampler on one large target, in a new process. `large` runs this and reads what it pickles.

    python -m benchmarks.large_contenders CONTENDER TARGET FILE

A contender compiles the target, and returns a function from a seed to every parameter's draws. That
function is timed, warm-up included. The first answer counts imports and compilation too.
"""

import time

STARTED = time.perf_counter()

import logging
import os
import pickle
import sys

import numpy as np

from benchmarks.large_targets import TARGETS, Layer

ELEMENTS = 20  # of each parameter, whose ESS is measured
PEER_DRAWS = 2000  # on each of two cores
MAX_FITS, REPEATED_FOR = 3, 12  # seconds


def posterity(target):
    model = target.model()

    def fit(seed):
        post = model.fit(target.y, rng=seed)
        return {name: post[name].values for name in post}  # a collapsed layer is drawn here

    return fit


def peer_log_likelihood(target, xp, softplus, sample, keep):
    """State the priors through a peer's `sample(name, family, arguments, shape)` and `keep`."""
    values = {}
    for name, prior in target.priors.items():
        if not isinstance(prior, Layer):
            arguments = [x.raw.item() for x in prior.core.arguments.values()]
            values[name] = sample(name, type(prior).__name__, arguments, prior.shape)
            continue
        mean, sd = values.get(prior.mean, 0.0), prior.sd(values)
        if target.centred:
            values[name] = sample(name, "Normal", (mean, sd), prior.shape)
        else:
            score = sample(f"{name}_score", "Normal", (0.0, 1.0), prior.shape)
            values[name] = keep(name, mean + sd * score)
    eta, y = target.predictor(xp, *(values[name] for name in target.names)), target.y
    if target.family == "binomial":
        return (y * eta - target.trials * softplus(eta)).sum()
    if target.family == "poisson":
        return (y * eta - xp.exp(eta)).sum()
    return (-0.5 * ((y - eta) / values["noise"]) ** 2 - xp.log(values["noise"])).sum()


def numpyro(target):
    os.environ.update(JAX_ENABLE_X64="1", JAX_NUM_CPU_DEVICES="2")
    import jax
    from numpyro import deterministic, distributions, factor, infer, sample

    def draw(name, family, arguments, shape):
        return sample(name, getattr(distributions, family)(*arguments).expand(shape))

    def model():
        factor("data", peer_log_likelihood(target, jax.numpy, jax.nn.softplus, draw, deterministic))

    def chain(key):
        sampler = infer.MCMC(
            infer.NUTS(model), num_warmup=500, num_samples=PEER_DRAWS, progress_bar=False
        )
        sampler.run(key)
        return sampler.get_samples()

    def keys(seed):
        return jax.random.split(jax.random.key(seed), 2)

    compiled = jax.pmap(chain).lower(keys(0)).compile()
    return lambda seed: {name: np.asarray(x) for name, x in compiled(keys(seed)).items()}


def nutpie(target):
    import pymc
    from nutpie import compile_pymc_model, sample
    from pytensor import tensor

    logging.getLogger("pymc").setLevel(logging.ERROR)

    def draw(name, family, arguments, shape):
        return getattr(pymc, family)(name, *arguments, shape=shape)

    with pymc.Model() as model:
        total = peer_log_likelihood(target, tensor, tensor.softplus, draw, pymc.Deterministic)
        pymc.Potential("data", total)
    compiled = compile_pymc_model(model)

    def fit(seed):
        trace = sample(compiled, draws=PEER_DRAWS, chains=2, seed=seed, progress_bar=False)
        return {name: trace.posterior[name].values for name in target.priors}

    return fit


def main(contender, name, path):
    target = TARGETS[name]()
    fit, fits, first_answer = globals()[contender.lower()](target), [], None
    while len(fits) < MAX_FITS and sum(seconds for seconds, _ in fits) < REPEATED_FOR:
        start = time.perf_counter()
        draws = fit(len(fits))
        seconds = time.perf_counter() - start
        first_answer = first_answer or time.perf_counter() - STARTED
        parts = [draws[k].reshape(*draws[k].shape[:2], -1)[..., :ELEMENTS] for k in target.priors]
        fits.append((seconds, np.dstack(parts)))
    with open(path, "wb") as file:
        pickle.dump((first_answer, fits), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
