"""Timing contenders side by side."""

import time
from statistics import median

import numpy as np

import posterity as po

ROUNDS = 3


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def seconds(*functions, calls=1):
    """The median time of a call to each function. They take turns, after one round of warm-up."""

    def once(function):
        return timed(lambda: [function() is None for _ in range(calls)])[0] / calls

    rounds = [[once(function) for function in functions] for _ in range(ROUNDS + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def smallest_ess(chains):
    """ArviZ's bulk ESS of the worst of the first 200 columns of a (chain, draw, column) array."""
    return po.diagnostics(x=po.Draws(np.asarray(chains)[..., :200]))["ess_bulk"].min()


def ess_per_second(fit, seed):
    """`fit(seed)` is timed, and returns a function that gives its draws as such an array."""
    elapsed, chains = timed(fit, seed)
    return smallest_ess(chains()) / elapsed


def race(ours, peers):
    """The median ESS per second of posterity and of the fastest peer, and that peer's name."""
    for fit in (ours, *peers.values()):
        fit(0)  # compilation is not counted
    name = (
        max(peers, key=lambda peer: ess_per_second(peers[peer], 0))
        if len(peers) > 1
        else min(peers)
    )
    rounds = [[ess_per_second(fit, s) for fit in (ours, peers[name])] for s in range(1, ROUNDS + 1)]
    return *np.median(rounds, axis=0), name


def columns(post, names=None):
    """A posterior's draws, as `race` wants them."""
    arrays = [post[name].values for name in names or post]
    return lambda: np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], axis=-1)


def duration(value):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if value >= scale:
            return f"{value / scale:.3g} {unit}"
    return f"{value * 1e6:.0f} µs"


def rounded(value):
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def header(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
