"""Large models against the NUTS of NumPyro and nutpie: ESS per second, and the first answer.

    python -m benchmarks.large [name ...]

Each contender has a process of its own, in turn: see `large_contenders`. The peers' layers are
written in whichever form suits them.
"""

import pickle
import subprocess
import sys
from contextlib import suppress
from statistics import geometric_mean, median
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np

import posterity as po
import run
from benchmarks.large_targets import TARGETS, UNTUNED
from benchmarks.timing import duration, header, rounded, row, smallest_ess

TIME_LIMIT = 300  # seconds, for one contender on one target


class Result(NamedTuple):
    rate: float  # the median ESS per second
    first_answer: float  # seconds
    draws: po.Draws


def measure(contender, name):
    """None if it ran out of time."""
    python = run.prepare("nutpie", ["nutpie"]) if contender == "nutpie" else sys.executable
    with NamedTemporaryFile() as file, suppress(subprocess.TimeoutExpired):
        command = [python, "-m", "benchmarks.large_contenders", contender, name, file.name]
        subprocess.run(command, check=True, timeout=TIME_LIMIT, cwd=run.ROOT)
        first_answer, fits = pickle.load(file)
        rate = median(smallest_ess(draws) / seconds for seconds, draws in fits)
        return Result(rate, first_answer, po.Draws(fits[0][1]))
    return None


def disagreement(first, second):
    """The largest gap between two samplers' means, in Monte Carlo standard errors."""
    variance = sum(x.var() / po.diagnostics(x=x)["ess_bulk"].to_numpy() for x in (first, second))
    return np.abs((first.mean() - second.mean()) / np.sqrt(variance)).max()


def main(names=TARGETS):
    peer_names, ratios = ("NumPyro", "nutpie"), []
    rates = "posterity, ESS/s", *peer_names, "ratio"
    header("target", *rates, "first answer", "sooner peer's", "ratio", "largest gap, MCSEs")
    for name in names:
        ours, *peers = (measure(contender, name) for contender in ("posterity", *peer_names))
        shown = [rounded(x.rate) if x else f"over {TIME_LIMIT} s" for x in (ours, *peers)]
        if not (peers := [peer for peer in peers if peer]):
            row(name, *shown, "", duration(ours.first_answer), "", "", "")
            continue
        best, soonest = max(peers, key=lambda x: x.rate), min(x.first_answer for x in peers)
        first = (
            duration(ours.first_answer),
            duration(soonest),
            f"{soonest / ours.first_answer:.1f}×",
        )
        gap = disagreement(ours.draws, best.draws)
        row(name, *shown, f"{ours.rate / best.rate:.1f}×", *first, f"{gap:.1f}")
        ratios += [] if name in UNTUNED else [ours.rate / best.rate]
    if ratios:
        print(f"\nGeometric mean of the {len(ratios)} tuned ratios: {geometric_mean(ratios):.1f}×")


if __name__ == "__main__":
    main(sys.argv[1:] or TARGETS)
