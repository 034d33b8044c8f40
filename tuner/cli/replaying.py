"""`lowtune replay`."""

import sys
from pathlib import Path

from lowtune.cli.output import print_json
from lowtune.cli.reporting import write_report
from lowtune.cli.request import output_folder
from lowtune.cli.summary import described
from lowtune.files import unknown
from lowtune.lowering.errors import InputError
from lowtune.lowering.targets import find_target
from lowtune.profiles.recording import load_recording, recording_names
from lowtune.reports.run import Run
from lowtune.search import recorded
from lowtune.search.config import load_config


def replay(name: str, configs: list[str], trials: int | None, out: Path | None, as_json: bool) -> None:
    if name.lower() not in recording_names():
        raise InputError(unknown("recording", name, recording_names()))
    recording = load_recording(name.lower())
    config = load_config(configs, find_target(recording.arch), trials=trials)
    if config.set or config.space or config.constraints or config.objective != "time":
        raise InputError("a recording has its own space, and only times; remove set, space, constraints and objective")
    if out and (out / "runs").exists():
        raise InputError(f"{out} holds the report of a real run; give --out another folder")
    result = recorded.replay(recording, config)
    lines = described(result)
    if out:
        run = Run(triton=recording.triton, source=f"the recording {name.lower()}", launches=[result])
        lines += ["", f"Report: {write_report(run, output_folder(out))}"]
    print("\n".join(lines), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json([result.model_dump(mode="json")])
