"""Finds a request's launches, prepares them, and checks the user's overrides against their kernels."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lowtune.capture.recorder import is_wanted
from lowtune.capture.store import Capture, find_captures
from lowtune.device.rules import ReferenceFile
from lowtune.evaluate.admission import Rejected, job_or_rejected
from lowtune.evaluate.task import TuningTask
from lowtune.files import scratch_folder, unknown
from lowtune.launch.settings import show
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.knob import AUTO
from lowtune.lowering.knobs.registry import all_knobs, find_knob, with_folded_knob
from lowtune.search.space import Repairer, Space, build_space, override_refusal, spelled
from lowtune.session.called import Called
from lowtune.session.collecting import collect, collect_called
from lowtune.session.request import Request
from lowtune.startup.watched import Watched
from lowtune.workers.compiling import Binary, compile_job
from lowtune.workers.full_disk import raise_if_disk_is_full
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import Failure

Prepared = tuple[TuningTask, Space]


def prepare(
    request: Request, captures: Sequence[Capture], pool: WorkerPool
) -> Iterator[tuple[Capture, Prepared | str]]:
    """Each capture with its space. Only one is in memory at a time."""
    check_request(request, captures, pool)
    return ((capture, prepare_one(request, pool, capture)) for capture in captures)


def prepare_one(request: Request, pool: WorkerPool, capture: Capture) -> Prepared | str:
    """A string is the reason why it has no space."""
    try:
        task = TuningTask(capture, request.target, pool.compilers[0])
    except InputError:
        raise
    except LowtuneError as error:
        return str(error)
    task = task.naming(spelled(task, name) for name in request.overrides.values)
    return task, build_space(task, request.overrides)


def check_request(request: Request, captures: Sequence[Capture], pool: WorkerPool) -> None:
    """Raises `InputError` for what suits none of the captures."""
    prepared = functools.partial(prepare_one, request, pool)
    if request.overrides.values:
        # A kernel's own argument may have a knob's name.
        _check_knobs(request, {name for capture in captures for name in _parameters(capture)})
        _check_overrides(request, (each[0] for each in map(prepared, captures) if not isinstance(each, str)))
    if request.overrides.constraints:
        _check_constraints(request, (each for each in map(prepared, captures) if not isinstance(each, str)))
    if (file := request.config.reference_file) is not None:
        _check_reference(request, file, captures)
    if request.overrides.pinned and not request.overrides.values.keys() - request.overrides.pinned:
        _check_compiles(request, (each for each in map(prepared, captures) if not isinstance(each, str)), pool)


def _parameters(capture: Capture) -> list[str]:
    try:
        return list(capture.kernel.arg_names)
    except InputError:
        raise
    except LowtuneError:
        # `prepare` reports it.
        return []


def _check_knobs(request: Request, parameters: set[str]) -> None:
    target = request.target
    present = ", ".join(name for name, knob in all_knobs().items() if not knob.lacking(target))
    for name, written in request.overrides.values.items():
        head = name.partition(".")[0].lower()
        if name in parameters or head not in all_knobs() or (name != head and head in map(str.lower, parameters)):
            continue
        if (knob := find_knob(with_folded_knob(name))) is None:
            raise InputError(f"{name} names no knob; {head} alone sets it for the whole kernel")
        values = [knob.parse(value) for value in written]
        if values != [AUTO] and (reason := knob.lacking(target)):
            raise InputError(f"{target.arch} has no {knob.name}: {reason}. Its knobs are {present}")
        for reason in filter(None, (knob.lacking_value(value, target) for value in values)):
            raise InputError(f"{name} on {target.arch}: {reason}")


def _check_constraints(request: Request, launches: Iterator[Prepared]) -> None:
    """A constraint must suit at least one kernel. The others are tuned without it."""
    unsuited: dict[str, dict[str, None]] = {text: {} for text in request.overrides.constraints}
    used: set[str] = set()
    for task, space in launches:
        used |= set(space.constraints)
        for text in unsuited.keys() - set(space.constraints):
            unsuited[text][task.name] = None
        for name in space.dimensions.keys() & space.spellings.values():
            for value in space.dimensions[name]:
                # A rule that has no meaning for some value should fail now, not in the search.
                space.satisfies_constraints(space.start | {name: value})
        if not space.satisfies_constraints(space.start) and Repairer(space).repaired(space.start) is None:
            raise InputError(f"no candidate for {task.name} satisfies {' and '.join(map(repr, space.constraints))}")
    for text, kernels in unsuited.items():
        message = (
            f"the constraint '{text}' names something that is no knob, constexpr or number of {', '.join(kernels)}"
        )
        if kernels and text not in used:
            raise InputError(f"{message}; `lowtune knobs` lists the names")
        if kernels:
            request.observer.warn(message)


def _check_reference(request: Request, file: ReferenceFile, captures: Sequence[Capture]) -> None:
    kernels = list(dict.fromkeys(capture.manifest.kernel for capture in captures))
    if file.function and len(kernels) > 1:
        raise InputError(
            f"{file.function} is the reference for one kernel; choose from {', '.join(kernels)} with --kernel"
        )
    lacking = [kernel for kernel in kernels if not file.function_for(kernel)]
    if lacking == kernels:
        raise InputError(f"{file.path} has no function called {' or '.join(kernels)}; name one, as FILE.py:FUNCTION")
    if lacking:
        request.observer.warn(
            f"{file.path} has no function for {', '.join(lacking)}, so there the kernel as shipped is the reference"
        )


def _check_compiles(request: Request, launches: Iterator[Prepared], pool: WorkerPool) -> None:
    """Set values with which no kernel compiles are bad input, not a search in which everything fails."""
    reasons = []
    for task, space in launches:
        changes = space.changes({})
        if isinstance(job := job_or_rejected(task, changes), Rejected):
            outcome: Binary | Failure = Failure("error", job.message)
        else:
            outcome = pool.compilers[0].call(compile_job, job, seconds=request.config.compile_timeout)
        if not (changes and isinstance(outcome, Failure)) or outcome.kind in ("timeout", "crash"):
            return
        raise_if_disk_is_full(outcome.message)
        reasons.append(f"{task.name} does not compile with {show(changes)}: {outcome.message}")
    if reasons:
        raise InputError(reasons[0])


def _check_overrides(request: Request, tasks: Iterator[TuningTask]) -> None:
    """An override must suit at least one kernel. The others are tuned without it."""
    known = {name: None for name, knob in all_knobs().items() if not knob.lacking(request.target)}
    overrides = request.overrides.values
    wanted = [
        name
        for name in overrides
        if name.lower() not in all_knobs() or [str(v).lower() for v in overrides[name]] != [AUTO]
    ]
    refusals: dict[str, dict[str, str | None]] = {name: {} for name in wanted}
    is_empty = True
    for task in tasks:
        is_empty = False
        known |= dict.fromkeys(task.constexprs)
        for name in wanted:
            is_known = find_knob(spelled(task, name)) or spelled(task, name) in task.constexprs
            if is_known and refusals[name].get(task.name, "") is not None:
                refusals[name][task.name] = override_refusal(task, name)
    for name, by_kernel in refusals.items():
        if not (by_kernel or is_empty):
            raise InputError(unknown("knob or constexpr", name, known))
        reasons = [f"{name} does not apply to {kernel}: {reason}" for kernel, reason in by_kernel.items() if reason]
        if reasons and len(reasons) == len(by_kernel):
            raise InputError("; ".join(reasons))
        for reason in reasons:
            request.observer.warn(reason)


def captures_of(request: Request, folder: Path) -> list[Capture]:
    """A program's are saved in `folder`."""
    with request.started(folder) as program:
        return awaited_captures(request, program)


def awaited_captures(request: Request, program: Watched | Called | None) -> list[Capture]:
    if isinstance(program, Called):
        return collect_called(program, request.observer)
    if program is not None:
        program.announce(request.target)
        return collect(program, request.observer)
    captures = find_captures(Path(request.source[0]))
    if not captures:
        raise InputError(f"{request.source[0]} holds no capture; `lowtune capture --out DIR PROGRAM` makes one")
    names = list(dict.fromkeys(capture.manifest.kernel for capture in captures))
    chosen = {name for name in names if is_wanted(name, request.patterns)}
    if not chosen:
        raise InputError(unknown("kernel", ", ".join(request.patterns), names))
    return [capture for capture in captures if capture.manifest.kernel in chosen]


@contextlib.contextmanager
def inspected(
    request: Request, with_device: bool = False
) -> Iterator[tuple[WorkerPool, Iterator[tuple[Capture, Prepared | str]]]]:
    """For work that tunes nothing: one compile worker, and the request's launches."""
    with WorkerPool(1) as pool, scratch_folder() as scratch:
        pool.start(with_device=with_device)
        yield pool, prepare(request, captures_of(request, scratch), pool)


def usable(
    request: Request, launches: Iterable[tuple[Capture, Prepared | str]], is_strict: bool = False
) -> Iterator[Prepared]:
    """Those that compile. Each of the others gets a warning, or with `is_strict` raises."""
    is_empty = True
    for capture, prepared in launches:
        if isinstance(prepared, str) and is_strict:
            raise LowtuneError(f"{capture.manifest.kernel}: {prepared}")
        for warning in [prepared] if isinstance(prepared, str) else prepared[0].survey.warnings:
            request.observer.warn(f"{capture.manifest.kernel}: {warning}")
        if not isinstance(prepared, str):
            is_empty = False
            yield prepared
    if is_empty:
        raise LowtuneError(f"no captured kernel compiles for {request.target.arch}")
