"""Hardware counters for one launch, under the profiler of the target's vendor."""

import functools
import json
import math
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from lowtune.device import replay
from lowtune.launch.arguments import tensors
from lowtune.launch.settings import Settings
from lowtune.profiles.counters import amd, ncu, nvidia, rocprofv3
from lowtune.profiles.counters.errors import ProfilerError
from lowtune.profiles.counters.running import Finished
from lowtune.profiles.records import Counters
from lowtune.scratch import scratch_folder
from lowtune.search.subject import Subject
from lowtune.workers.command import run_command

# For one start of the profiler, with the compilations.
TIMEOUT_SECONDS = 600
REPLAY = (sys.executable, "-P", "-m", replay.__name__)


def profile_settings(
    subject: Subject, field: Sequence[Settings], mask: Mapping[str, str] | None = None
) -> list[Counters]:
    """For each of these full settings, one launch on the captured inputs with a cold cache. Raises `ProfilerError`."""
    arch, folder = subject.target.arch, subject.capture.folder.resolve()
    task = {"folder": str(folder), "arch": arch, "field": [*map(dict, field)], "owner": os.getpid()}
    with scratch_folder() as scratch:
        # ncu writes numbers as the locale does.
        environment = {replay.TASK: json.dumps(task), "TRITON_CACHE_DIR": str(scratch / "cache"), "LC_ALL": "C.UTF-8"}
        run = functools.partial(_run, environment={**environment, **(mask or {})})
        if subject.target.vendor == "nvidia":
            writable = _writable_bytes(subject)
            found = [nvidia.translate(each, writable) for each in ncu.collect(REPLAY, arch, scratch, run)]
        else:
            found = [*map(amd.translate, rocprofv3.collect(REPLAY, arch, subject.name, scratch, run))]
    if len(found) != len(field):
        raise ProfilerError(f"{found[0].profiler} saw {len(found)} launches, where {len(field)} were made")
    return found


def _run(command: Sequence[str], environment: dict[str, str]) -> Finished:
    name = Path(command[0]).name
    try:
        return Finished(*run_command(command, environment, TIMEOUT_SECONDS))
    except subprocess.TimeoutExpired:
        raise ProfilerError(
            f"{name} was stopped after {TIMEOUT_SECONDS} s; stop any other profiler on this GPU, "
            "or capture a smaller launch"
        ) from None
    except OSError as error:
        raise ProfilerError(f"cannot start {command[0]}: {error.strerror}; install {name} again") from None


def _writable_bytes(subject: Subject) -> float:
    effects, named = subject.survey.effects, tensors(subject.shipped_call.arguments)
    if effects.foreign_addresses or not effects.written <= named.keys():
        return math.inf
    # A kernel may write outside the view that it is given.
    return sum(named[name].untyped_storage().nbytes() for name in effects.written)
