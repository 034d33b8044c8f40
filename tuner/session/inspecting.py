"""What can be learnt of launches without tuning them, as the documents of `--json`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lowtune.capture.store import Capture
from lowtune.evaluate.diagnostics import counting_work, find_roofline
from lowtune.evaluate.task import BASELINE_SECONDS, TuningTask
from lowtune.files import unknown
from lowtune.launch.settings import Settings, show
from lowtune.launch.signature import first_shape
from lowtune.lowering.errors import InputError
from lowtune.lowering.explain.explanation import Explanation, explanation_text
from lowtune.observer import Observer
from lowtune.reports import wording
from lowtune.search.space import Space
from lowtune.session.diagnosing import choices_of, diagnosis, find_activity
from lowtune.session.request import Request, output_folder
from lowtune.session.tasks import captures_of, inspected, usable
from lowtune.workers.compiling import compile_job, emit_job, explain_job
from lowtune.workers.process import Failure, expect

STAGES = ("ttir", "ttgir", "llir", "asm")


def capture(request: Request, out: Path) -> list[Capture]:
    if request.command is None:
        raise InputError(f"{request.source[0]} is a folder; `capture` takes a .py file or `-- command`")
    return captures_of(request, output_folder(out))


def spaces(request: Request) -> list[dict[str, Any]]:
    """What would be searched, and why the rest would not."""
    with inspected(request) as (_, launches):
        return [_described(*each) for each in usable(request, launches)]


def lowerings(request: Request, emit: str | None) -> list[dict[str, Any]]:
    """What the compiler makes: its findings, or with `emit` the text of that stage."""
    if emit is not None and emit.lower() not in STAGES:
        raise InputError(unknown("stage", emit, STAGES))
    with inspected(request) as (_, launches):
        found = usable(request, launches, is_strict=True)
        return [_lowered(task, space, emit, request.observer) for task, space in found]


def _described(task: TuningTask, space: Space) -> dict[str, Any]:
    def note(name: str) -> dict[str, str]:
        if line := task.survey.loops.get(name.partition(".")[2]):
            return {"note": f"the loop at line {line}"}
        if name in task.constexprs and name in space.named:
            return {"note": "you named these, and only the check stands behind them"}
        if isinstance(proof := task.tiles.get(name), list):
            return {"note": "proved from the IR not to change the result; each value is proved before it runs"}
        whole = "from the author's configs, each taken whole; name others with --space"
        is_tied = any(name in each for each in space.permitted)
        return {"note": whole + (f" (not proved: {proof})" if proof else "")} if is_tied else {}

    return {
        "kernel": task.name,
        "target": task.target.arch,
        "arguments": task.manifest.match["arguments"],
        "knobs": [{"name": name, "values": values, **note(name)} for name, values in space.dimensions.items()],
        "fixed": [{"name": name, "reason": reason} for name, reason in space.fixed.items()],
        "constraints": space.constraints,
    }


def _lowered(task: TuningTask, space: Space, emit: str | None, observer: Observer) -> dict[str, Any]:
    def work(function: Callable[..., Any], changes: Settings, *args: object) -> Any:
        try:
            job = task.job(changes)
        except Exception as error:
            # The user's grid, heuristics or hooks have no answer for these values.
            raise InputError(f"{task.name} cannot be launched with {show(changes)}: {error}") from error
        outcome = task.compiler.call(function, job, *args, seconds=BASELINE_SECONDS)
        if isinstance(outcome, Failure) and outcome.kind == "refused":
            raise InputError(f"{task.name}: {outcome.message}")
        return expect(outcome, f"{task.name} does not compile")

    changes = space.changes({})
    found: dict[str, Any] = {"kernel": task.name, "target": task.target.arch, "config": task.settings(changes)}
    if emit:
        return found | {"text": work(emit_job, changes, emit.lower())}

    def explained(changes: Settings) -> Any:
        resources = work(compile_job, changes).resources
        outcome = task.compiler.call(explain_job, task.job(changes), seconds=BASELINE_SECONDS)
        if isinstance(outcome, Failure):
            observer.warn(f"{task.name} compiles, but its lines cannot be explained: {outcome.message}")
            return Explanation(None, resources, 0, [], [], [], [])
        return outcome

    steered = explained(changes)
    activity = find_activity(task, changes)
    roofline = find_roofline(counting_work(task)(), task.target.arch, None, [])
    causes = diagnosis(activity, choices_of(task, space, changes), roofline)
    stock = explained({}) if changes else steered
    added, removed = steered.findings_not_in(stock), stock.findings_not_in(steered)
    title = f"{task.name} {first_shape(task.manifest.match['arguments'])}".strip()
    text = explanation_text(title, task.target, show(found["config"]), steered, stock if changes else None)
    text += "".join(f"\n  {line}" for line in wording.diagnosis(causes, is_timed=False))
    found |= asdict(steered) | {"changes": changes, "stock": asdict(stock.resources)}
    found |= {"diagnosis": [each.model_dump() for each in causes]}
    difference = {"added": [*map(asdict, added)], "removed": [*map(asdict, removed)]}
    return found | {"difference": difference, "explanation": text}
