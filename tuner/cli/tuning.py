"""`lowtune tune`."""

from pathlib import Path

from lowtune.cli.request import Request, output_folder
from lowtune.cli.session import Session
from lowtune.cli.subjects import prepare
from lowtune.scratch import scratch_folder
from lowtune.search.tuning import Tuner
from lowtune.workers.crew import Crew


def tune(request: Request, out: Path, as_json: bool) -> int:
    # Captures can be large, and the system's temporary folder is often small or in memory.
    with (
        Crew(request.config.workers) as crew,
        scratch_folder(output_folder(out)) as scratch,
    ):
        crew.start(with_device=request.gpu is not None)
        captures = request.captures(scratch)
        launches = prepare(request, captures, crew)
        session = Session(request, out, len(captures))
        for capture, prepared in launches:
            session.tune(Tuner(crew, request.config, request.target, request.gpu), capture, prepared)
    return session.finish(as_json)
