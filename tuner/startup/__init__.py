"""Gets lowtune into a program, and into its children, with no edit to it.

This folder goes first on their PYTHONPATH, where Python finds its `sitecustomize`. So it must hold
no other module, which would shadow one of the program's.
"""

import json
import os
from pathlib import Path


def environment_for(**task: object) -> dict[str, str]:
    """This process's environment, with a task for every Python process started under it."""
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), "LOWTUNE_TASK": json.dumps(task)}
