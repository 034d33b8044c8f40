"""`lowtune verify`: a search whose only candidates are a preset's entries."""

from pathlib import Path

from lowtune.capture.store import Capture
from lowtune.cli.request import Request
from lowtune.cli.session import Session
from lowtune.cli.subjects import Prepared, prepare
from lowtune.device.tolerance import Strictness
from lowtune.lowering.errors import InputError
from lowtune.presets.schema import Entry, Preset
from lowtune.presets.store import read_presets
from lowtune.scratch import scratch_folder
from lowtune.search.space import Space, spelled
from lowtune.search.subject import BASELINE_SECONDS
from lowtune.search.tuning import Tuner
from lowtune.workers.crew import Crew


def verify(path: Path, request: Request, as_json: bool) -> int:
    """Exit code 1 says that a measured entry no longer passes its check."""
    presets = read_presets(path)
    if request.gpu is None:
        raise InputError("`verify` checks and times on a GPU, and this machine has none")
    out, has_failed = path if path.is_dir() else path.parent, False
    with Crew(request.config.workers) as crew, scratch_folder(out) as scratch:
        crew.start(with_device=True)
        captures = [capture for capture in request.captures(scratch) if _entries(presets, capture, request)]
        if not captures:
            raise InputError(f"no entry in {path} is for a launch of {request.typed_source} on {request.target.arch}")
        session = Session(request, out, len(captures))
        for capture, prepared in prepare(request, captures, crew):
            entries = _entries(presets, capture, request)
            budget = {"trials": 1 + len(entries), "time": BASELINE_SECONDS, "sampler": "guided"}
            # An entry is held to the rule that it was tuned under, unless the user gives another.
            if entries[0].evidence.check.reference and "reference" not in request.config.check_for(
                capture.manifest.kernel
            ):
                raise InputError(f"{capture.manifest.kernel} was tuned against a reference; give it with --reference")
            check = entries[0].evidence.check.model_dump(exclude={"reference"})
            budget |= check if request.config.strictness == Strictness() else {}
            tuner = Tuner(crew, request.config.model_copy(update=budget), request.target, request.gpu)
            result = session.tune(tuner, capture, prepared if isinstance(prepared, str) else _only(prepared, entries))
            were_measured = all(entry.evidence.kind == "measured" for entry in entries)
            has_failed |= were_measured and any(trial.status != "ok" for trial in result.history)
    return max(session.finish(as_json), has_failed)


def _entries(presets: list[Preset], capture: Capture, request: Request) -> list[Entry]:
    manifest = capture.manifest
    return [
        entry
        for preset in presets
        if (preset.kernel, preset.source_hash, preset.arch)
        == (manifest.kernel, manifest.source_hash, request.target.arch)
        for entry in preset.entries
        if entry.match.launch == manifest.match
    ]


def _only(prepared: Prepared, entries: list[Entry]) -> Prepared:
    subject, space = prepared
    for name in (name for entry in entries for name in entry.knobs if spelled(subject, name) not in space.unchanged):
        raise InputError(f"the preset sets {name}, which {subject.name} does not have; is LOWTUNE_KNOBS as it was?")
    settings = [{spelled(subject, name): value for name, value in entry.settings.items()} for entry in entries]
    names = [name for name in space.unchanged if any(name in each for each in settings)]
    start = {name: space.unchanged[name] for name in names}
    points = [start, *({name: each.get(name, start[name]) for name in names} for each in settings)]
    dimensions = {name: list(dict.fromkeys(point[name] for point in points)) for name in names}
    return subject, Space(dimensions, {}, {}, space.unchanged, seeds=points, permitted=points)
