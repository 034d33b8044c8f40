"""`lowtune tune`. Importing torch takes seconds, so the program and the workers are started before that."""

from pathlib import Path

from lowtune.cli.request import Request, output_folder
from lowtune.cli.staffing import staffed
from lowtune.scratch import scratch_folder

# NVIDIA's, AMD's and WSL's. They are only a hint, since a device worker also starts when it is first needed.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def tune(request: Request, out: Path, as_json: bool, ray: str | None = None) -> int:
    # Captures can be large, and the system's temporary folder is often small or in memory.
    with (
        staffed(request, ray) as (crew, request),
        scratch_folder(output_folder(out)) as scratch,
    ):
        crew.start(with_device=any(Path(file).exists() for file in DRIVER_FILES))
        with request.started(scratch) as program:
            from lowtune.cli import sources, turns

            request = request.placed()
            captures = sources.awaited_captures(request, program)
        session = turns.tune_in_turn(request, captures, crew, out)
    return session.finish(as_json)
