"""Run the benchmarks whose names match: `python -m benchmarks 'boost/*' --data DIRECTORY`."""

import argparse
import fnmatch
import importlib
import pkgutil
from pathlib import Path

from benchmarks import cases
from benchmarks.harness import COMPARISONS, STUDIES, run_comparison

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("patterns", nargs="*", help="names or globs; with none, list the names")
parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the public datasets")
parser.add_argument("--repeats", type=int, help="runs of each library")
parser.add_argument("--peer", action="append", default=[], help="compare with this peer only")
options = parser.parse_args()

for module in pkgutil.iter_modules(cases.__path__):
    importlib.import_module(f"{cases.__name__}.{module.name}")

for name in [*COMPARISONS, *STUDIES]:
    if not options.patterns:
        print(name)
    elif any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
        if name in COMPARISONS:
            run_comparison(name, options.data, options.repeats, options.peer)
        else:
            STUDIES[name](options.data)
