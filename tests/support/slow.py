"""The benchmark's kernels that are each slow in one known way."""

import importlib
import sys

from support.cli import EXAMPLES

BENCHMARKS = EXAMPLES.parent / "benchmarks"
sys.path.append(str(BENCHMARKS))
SLOW = importlib.import_module("slow_kernels").SLOW
