"""The compiled peers at their best: 64-bit, on two devices, the whole run inside one function."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import MCMC, NUTS
from scipy.optimize import minimize

from benchmarks.targets import HITS, READS, proportion


def on_two_devices(chains, shape=(2,)):
    """A contender for `race`, from a function of random keys."""
    run = jax.pmap(chains)

    def fit(seed):
        draws = np.asarray(run(jax.random.split(jax.random.key(seed), shape)))
        return lambda: draws.reshape(-1, *draws.shape[-2:])

    return fit


def walk(log_density, start, scale, steps, key):
    kernel = blackjax.normal_random_walk(log_density, scale)

    def step(state, key):
        state, _ = kernel.step(key, state)
        return state, state.position

    return jax.lax.scan(step, kernel.init(start), jax.random.split(key, steps))[1]


def random_walk(target):
    """BlackJAX with 16 chains, handed the mode and the Laplace covariance for free."""
    dim = target.dim

    def log_density(z):
        return target.log_density(jnp, z)

    if target.tuning:
        start, cov = target.tuning["start"], target.tuning["cov"]
    else:
        start = minimize(lambda z: -target.log_density(np, z), np.zeros(dim)).x
        cov = np.linalg.inv(-jax.hessian(log_density)(start))
    scale = jnp.array(np.linalg.cholesky(cov) * 2.38 / dim**0.5)

    def chain(key):
        return walk(log_density, jnp.array(start), scale, 24_000 * dim, key)[100 * dim :]

    return on_two_devices(jax.vmap(chain), (2, 8))


def random_walk_per_gene():
    def chain(key, y, n):
        p = (y + 0.5) / (n + 1)
        scale = 2.38 / jnp.sqrt(n * p * (1 - p) + 1 / 1.5**2)
        start = jnp.log(p / (1 - p))[None]
        return walk(lambda z: proportion(jnp, z, y, n), start, scale[None], 2500, key)[100:, 0]

    genes = jax.vmap(chain, out_axes=1)
    return on_two_devices(lambda key: genes(jax.random.split(key, len(HITS)), HITS, READS))


def nuts(log_density, start, draws=64_000, dense=True, keep=None):
    """NumPyro with two chains, returning the first `keep` coordinates."""

    def chain(key):
        kernel = NUTS(potential_fn=lambda z: -log_density(jnp, z), dense_mass=dense)
        sampler = MCMC(kernel, num_warmup=500, num_samples=draws, progress_bar=False)
        sampler.run(key, init_params=jnp.array(start))
        return sampler.get_samples()[:, :keep]

    return on_two_devices(chain)
