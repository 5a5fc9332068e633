"""Run the benchmarks and print Markdown tables. Use an idle machine."""

import argparse
import importlib

SUITES = ["metropolis", "hierarchical", "calls", "studies", "scaling"]

parser = argparse.ArgumentParser(prog="python run.py benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default, all")
for suite in parser.parse_args().suites or SUITES:
    print(f"\n## {suite}\n", flush=True)
    importlib.import_module(f"benchmarks.{suite}").main()
