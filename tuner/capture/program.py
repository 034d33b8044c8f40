"""Runs the user's program with the recorder inside it."""

import json
import shlex
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from lowtune.capture.recorder import EVENTS
from lowtune.capture.store import Capture, find_captures
from lowtune.files import unknown
from lowtune.lowering.errors import InputError
from lowtune.lowering.targets import Target
from lowtune.scratch import scratch_folder
from lowtune.startup import environment_for


def capture_program(
    command: Sequence[str], out: Path, patterns: Sequence[str], target: Target, warn: Callable[[str], None]
) -> list[Capture]:
    """Saves the program's launches under `out`, in place of older captures of the same launches."""
    out.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out) as scratch:
        folder = scratch.resolve()
        (folder / EVENTS).touch()
        environment = environment_for(capture={"folder": str(folder), "patterns": patterns, "target": target.arch})
        # The interpreter would hide every launch.
        environment.pop("TRITON_INTERPRET", None)
        failure = _run(command, environment)
        events = [json.loads(line) for line in (folder / EVENTS).read_text(encoding="utf-8").splitlines()]
        captures = [_move(capture, out) for capture in find_captures(folder)]
    refusals = dict.fromkeys(f"{event['kernel']}: {event['refusal']}" for event in events if event["refusal"])
    if captures:
        for refusal in refusals:
            warn(f"a launch was not captured. {refusal}")
        if failure:
            warn(f"{failure}\nThe launches before that were captured.")
        return captures
    if refusals:
        raise InputError(f"no launch could be captured. {'; '.join(refusals)}")
    if failure:
        raise InputError(failure)
    if events and patterns:
        raise InputError(unknown("kernel", ", ".join(patterns), dict.fromkeys(event["kernel"] for event in events)))
    raise InputError(
        f"`{shlex.join(command)}` launched no Triton kernel. It must call kernel[grid](...) in a Python that has "
        "lowtune installed, and is not started with -I, -E or -S"
    )


def _run(command: Sequence[str], environment: dict[str, str]) -> str | None:
    """Why the program failed, if it did. Its output goes to standard error, which leaves ours clean for JSON."""
    try:
        process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        raise InputError(f"cannot run '{command[0]}': {error.strerror}") from None
    tail: deque[str] = deque(maxlen=1)
    with process:
        for line in process.stdout or ():
            sys.stderr.write(line)
            tail.extend([line.strip()] if line.strip() else [])
    if process.returncode == 0:
        return None
    return f"`{shlex.join(command)}` failed with exit code {process.returncode}" + "".join(f": {end}" for end in tail)


def _move(capture: Capture, out: Path) -> Capture:
    destination = out / capture.folder.name
    shutil.rmtree(destination, ignore_errors=True)
    return Capture(capture.folder.rename(destination))
