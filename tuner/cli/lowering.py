"""`lowtune lower`."""

import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lowtune.cli.output import print_json, print_rows
from lowtune.cli.request import Request
from lowtune.cli.subjects import prepare
from lowtune.files import unknown
from lowtune.launch.settings import Settings, show
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.search.subject import BASELINE_SECONDS, Subject, expect
from lowtune.workers.compiling import compile_job, emit_job
from lowtune.workers.crew import Crew
from lowtune.workers.process import Failure, Worker

STAGES = ("ttir", "ttgir", "llir", "asm")


def lower(request: Request, emit: str | None, as_json: bool) -> None:
    if emit is not None and emit.lower() not in STAGES:
        raise InputError(unknown("stage", emit, STAGES))
    launches = []
    with Crew(1) as crew, tempfile.TemporaryDirectory(prefix="lowtune-") as scratch:
        crew.start(with_device=False)
        for capture, prepared in prepare(request, request.captures(Path(scratch)), crew):
            if isinstance(prepared, str):
                raise LowtuneError(f"{capture.manifest.kernel}: {prepared}")
            subject, space = prepared
            launches.append(_lowered(subject, space.changes({}), emit, crew.compilers[0]))
    if as_json:
        print_json(launches)
        return
    for launch in launches:
        if emit:
            print(launch["text"])
        else:
            _explain(launch)


def _lowered(subject: Subject, changes: Settings, emit: str | None, worker: Worker) -> dict[str, Any]:
    def work(function: Callable[..., Any], changes: Settings, *args: object) -> Any:
        try:
            job = subject.job(changes)
        except Exception as error:
            # The user's grid, heuristics or hooks have no answer for these values.
            raise InputError(f"{subject.name} cannot be launched with {show(changes)}: {error}") from error
        outcome = worker.call(function, job, *args, seconds=BASELINE_SECONDS)
        if isinstance(outcome, Failure) and outcome.kind == "refused":
            raise InputError(f"{subject.name}: {outcome.message}")
        return expect(outcome, f"{subject.name} does not compile")

    found = {"kernel": subject.name, "target": subject.target.arch, "config": subject.settings(changes)}
    if emit:
        return found | {"text": work(emit_job, changes, emit.lower())}
    return found | {
        "changes": changes,
        "resources": asdict(work(compile_job, changes).resources),
        "stock": asdict(work(compile_job, {}).resources),
    }


def _explain(launch: dict[str, Any]) -> None:
    def figures(resources: dict[str, Any]) -> dict[str, str]:
        return {
            "registers": f"{resources['registers']}",
            "spilled": f"{resources['spill_bytes']} bytes",
            "shared memory": f"{resources['shared_bytes']} bytes",
            "occupancy": f"{resources['occupancy']:.0%}, limited by {resources['limited_by']}",
            **{f"{kind} instructions".replace("_", " "): str(n) for kind, n in resources["instructions"].items()},
        }

    now, stock = figures(launch["resources"]), figures(launch["stock"])
    print(f"{launch['kernel']} on {launch['target']}: {show(launch['config']) or 'as shipped'}")
    rows = {name: value + (f"  (stock: {stock[name]})" if value != stock[name] else "") for name, value in now.items()}
    print_rows({name: value for name, value in rows.items() if value != "0"})
    if launch["changes"] and launch["resources"]["digest"] == launch["stock"]["digest"]:
        print("  The instructions are the same as stock Triton's.")
    if not launch["resources"]["programs_per_unit"]:
        print(f"  It cannot run: it needs more {launch['resources']['limited_by']} than {launch['target']} has.")
