"""Run the benchmarks and print Markdown tables. Use an idle machine."""

import argparse
import compileall
import importlib
import os

os.environ.update(JAX_ENABLE_X64="1", JAX_NUM_CPU_DEVICES="2")  # before any peer imports JAX

SUITES = ["metropolis", "hierarchical", "large", "calls", "studies", "scaling"]

parser = argparse.ArgumentParser(prog="python run.py benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default, all")
compileall.compile_dir("src", quiet=1)  # as pip has done for the peers
for suite in parser.parse_args().suites or SUITES:
    print(f"\n## {suite}\n", flush=True)
    importlib.import_module(f"benchmarks.{suite}").main()
