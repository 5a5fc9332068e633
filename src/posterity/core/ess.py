"""A cheap effective sample size and R-hat, for arrays shaped `(..., chain, draw)`."""

import numpy as np

from posterity.core.linked import Array


def _split(x: Array) -> Array:
    half = x.shape[-1] // 2
    return np.concatenate([x[..., :half], x[..., x.shape[-1] - half :]], axis=-2)


def ess(x: Array) -> Array:
    """Geyer's initial monotone sequence estimate on split chains. Constant draws count in full."""
    total = x.shape[-2] * x.shape[-1]
    if x.shape[-1] < 8:
        return np.full(x.shape[:-2], float(total))
    x = _split(x)
    length = x.shape[-1]
    means = x.mean(axis=-1, keepdims=True)
    spectrum = np.fft.rfft(x - means, n=1 << (2 * length - 1).bit_length())
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=-2)) / length
    between = means.var(axis=-2, ddof=1)
    with np.errstate(all="ignore"):
        correlation = (covariance[..., : length // 2 * 2] + between) / (
            covariance[..., :1] + between
        )
    pairs = correlation[..., 0::2] + correlation[..., 1::2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs, axis=-1), 0).sum(axis=-1) - 1
    return np.asarray(total / np.fmax(time, 1))


def split_rhat(x: Array) -> Array:
    x = _split(x)
    within = x.var(axis=-1, ddof=1).mean(axis=-1)
    between = x.mean(axis=-1).var(axis=-1, ddof=1)
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(1 - 1 / x.shape[-1] + between / within))
