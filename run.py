"""Set up what a task needs in a virtual environment, then run it. Only Python is required.

python run.py examples/quickstart.py    run a script
python run.py test [pytest options]     run the tests
python run.py lint                      run ruff and mypy
python run.py docs                      build the manual into site/
python run.py oldest                    run the tests on the oldest supported dependencies
python run.py benchmarks [names]        time posterity beside its peers
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent

# For each task: the dependency groups that it needs, and the modules that it runs.
TASKS = {
    "test": (["test"], [["pytest", "-n", "auto", "--dist", "worksteal"]]),
    "lint": (["test", "lint"], [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
    "docs": (["docs"], [["mkdocs", "build", "--strict"]]),
    "oldest": (["test", "oldest"], [["pytest", "-n", "auto", "--dist", "worksteal"]]),
    "benchmarks": (["benchmarks"], [["benchmarks"]]),
}


def prepare(task, groups):
    """The Python of an environment that has posterity and these groups installed."""
    apart = f"-{task}" if task in ("oldest", "benchmarks", "nutpie") else ""
    folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}{apart}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    project = (ROOT / "pyproject.toml").read_bytes()
    stamp = folder / f"installed-{'-'.join(groups)}"
    if not stamp.exists() or stamp.read_bytes() != project:
        venv.create(folder, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "pip>=25.1"], check=True)
        options = [f"--group={group}" for group in groups]
        subprocess.run([*install, "--editable", ".", *options], cwd=ROOT, check=True)
        stamp.write_bytes(project)
    return python


def main(task="", *arguments):
    if task.endswith(".py"):
        return subprocess.call([prepare(task, []), task, *arguments])
    if task not in TASKS:
        return __doc__
    groups, commands = TASKS[task]
    python = prepare(task, groups)
    codes = [subprocess.call([python, "-m", *c, *arguments], cwd=ROOT) for c in commands]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
