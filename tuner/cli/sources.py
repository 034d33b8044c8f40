"""The launches that a request's SOURCE holds or makes."""

from pathlib import Path

from lowtune.capture.program import collect
from lowtune.capture.recorder import is_wanted
from lowtune.capture.store import Capture, find_captures
from lowtune.capture.watched import Watched
from lowtune.cli.output import warn
from lowtune.cli.request import Request
from lowtune.files import unknown
from lowtune.lowering.errors import InputError


def captures_of(request: Request, folder: Path) -> list[Capture]:
    """A program's are saved in `folder`."""
    with request.started(folder) as program:
        return awaited_captures(request, program)


def awaited_captures(request: Request, program: Watched | None) -> list[Capture]:
    if program is not None:
        program.announce(request.target)
        return collect(program, warn)
    captures = find_captures(Path(request.source[0]))
    if not captures:
        raise InputError(f"{request.source[0]} holds no capture; `lowtune capture --out DIR PROGRAM` makes one")
    names = list(dict.fromkeys(capture.manifest.kernel for capture in captures))
    chosen = {name for name in names if is_wanted(name, request.patterns)}
    if not chosen:
        raise InputError(unknown("kernel", ", ".join(request.patterns), names))
    return [capture for capture in captures if capture.manifest.kernel in chosen]
