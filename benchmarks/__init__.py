"""posterity beside its peers. `python run.py benchmarks --help` lists the suites."""
