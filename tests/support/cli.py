import json
import os
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent.parent / "programs"
EXAMPLES = Path(__file__).parent.parent.parent / "examples"
# Some releases of HIP take an empty list for no list.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def lowtune(*words, cwd, gpu=False, code=0, env=None):
    environment = {**os.environ, **({} if gpu else NO_GPU), **(env or {})}
    command = [sys.executable, "-P", "-m", "lowtune", *map(str, words)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def lowtune_json(command, *words, **options):
    return json.loads(lowtune(command, "--json", *words, **options).stdout)
