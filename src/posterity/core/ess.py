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


def _normal_scores(x: Array) -> Array:
    """Each draw's rank among all chains, with ties averaged, on about the normal scale."""
    flat = x.reshape(-1, x.shape[-2] * x.shape[-1])
    n = flat.shape[1]
    order = (np.argsort(flat, axis=1) + np.arange(0, flat.size, n)[:, None]).ravel()
    ordered = flat.ravel()[order]
    new = np.r_[True, ordered[1:] != ordered[:-1]]
    new[::n] = True
    first = np.flatnonzero(new)
    ties = np.diff(first, append=flat.size)
    share = (first % n + ties / 2 + 0.125) / (n + 0.25)
    scores = np.empty(flat.size)
    # Tukey's lambda approximation to the normal quantile, which spares importing SciPy.
    scores[order] = np.repeat(4.91 * (share**0.14 - (1 - share) ** 0.14), ties)
    return scores.reshape(x.shape)


def rank_diagnostics(x: Array) -> tuple[Array, Array, Array]:
    """Bulk ESS, tail ESS (at 5% and 95%) and rank R-hat, within a few percent of ArviZ's."""
    low, middle, high = np.quantile(x, [0.05, 0.5, 0.95], axis=(-2, -1), keepdims=True)
    scores = _normal_scores(x)
    rhat = np.fmax(split_rhat(scores), split_rhat(_normal_scores(np.abs(x - middle))))
    return ess(scores), np.minimum(ess(1.0 * (x <= low)), ess(1.0 * (x <= high))), np.fmax(rhat, 1)


# Cuts that are equally spaced on the normal scale, so that counting them gives a normal score.
_CUTS = np.array([0.003, 0.05, 0.292, 0.708, 0.95, 0.997])


def ess_floor(x: Array) -> tuple[Array, Array]:
    """Cautious bulk and tail ESS of chains laid end to end, at a fortieth of the cost.

    Draws are reduced to one bit for each of six quantiles, and bits are counted in batches. The
    variance of those counts gives the autocorrelation time, for short batches and for long ones.
    The result is 0 where there are too few draws, or too few distinct values, to tell.
    """
    n = x.shape[-1] // 32 * 32
    if n < 1024:
        return np.zeros(x.shape[:-1]), np.zeros(x.shape[:-1])
    sample = np.sort(x[..., :: max(3, n // 4096)], axis=-1)
    cuts = np.moveaxis(sample[..., (_CUTS * sample.shape[-1]).astype(int)], -1, 0)[..., None]
    bits = np.stack([np.packbits(x[..., :n] > cut, axis=-1) for cut in cuts])
    counts = np.bitwise_count(bits.view(np.uint32))
    above = counts.sum(axis=-1) / n
    # The score is the number of cuts passed, and passing one implies passing all below it.
    score_variance = np.tensordot(np.arange(1, 12, 2), above, 1) - above.sum(axis=0) ** 2
    variance = np.stack([score_variance, *(above * (1 - above))[[1, 4]]])
    batches = np.stack([counts.sum(axis=0, dtype=np.uint8), counts[1], counts[4]]).astype(float)

    with np.errstate(all="ignore"):
        length, noise = 32, np.sqrt(64 / n)
        time = batches.var(axis=-1) / length
        while (count := batches.shape[-1] // 4) >= 24:
            batches = sum(batches[..., start : 4 * count : 4] for start in range(4))
            length *= 4
            time = np.maximum(time, batches.var(axis=-1) / length / (1 + np.sqrt(2 / count)))
        floor = np.nan_to_num(x.shape[-1] * variance / time / (1.2 + 2.5 * noise), posinf=0)
    return floor[0], floor[1:].min(axis=0)
