"""Runs lowtune's commands for the benchmarks."""

import json
import subprocess
import sys
from typing import Any


def command(*words: object) -> Any:
    """What it prints with `--json`."""
    line = [sys.executable, "-P", "-m", "lowtune", str(words[0]), "--json", *map(str, words[1:])]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
