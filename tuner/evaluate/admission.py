"""The one place that decides whether a compiled candidate may go on to the GPU."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowtune.device.faults import Fault
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Candidate, Settings
from lowtune.lowering.errors import KnobRefused
from lowtune.profiles.runs import Finding, Status
from lowtune.workers.compiling import Binary, Job, build_job
from lowtune.workers.full_disk import raise_if_disk_is_full
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import Failure, expect


class Rejected(NamedTuple):
    status: Status
    message: str


def admission(task: TuningTask, changes: Settings, outcome: Binary | Failure) -> Rejected | None:
    """Why a candidate may not be used, whatever the check would say. `outcome` is that of its compile job."""
    if isinstance(outcome, Failure):
        raise_if_disk_is_full(outcome.message)
        statuses: dict[str, Status] = {"refused": "refused", "too_large": "too_large", "timeout": "compile_timeout"}
        return Rejected(statuses.get(outcome.kind, "compile_error"), outcome.message)
    origin = task.provenance(changes)
    # No config of the author's has a tile that the user named, so the kernel as shipped sets the standard.
    if reason := origin.refusal or outcome.refusal or (origin.named and outcome.risks.beyond(task.baseline.risks)):
        return Rejected("refused", reason)
    if not outcome.resources.programs_per_unit:
        return Rejected("too_large", f"needs more {outcome.resources.limited_by} than the GPU has")
    return None


def compile_all(
    task: TuningTask, field: Sequence[Candidate], pool: WorkerPool, seconds: float
) -> list[Binary | Rejected]:
    """Compiles them side by side, which also brings each binary into the cache."""
    jobs = [job_or_rejected(task, *candidate) for candidate in field]
    outcomes = iter(pool.map(build_job, [job for job in jobs if isinstance(job, Job)], seconds))

    def admitted(candidate: Candidate) -> Binary | Rejected:
        outcome = next(outcomes)
        return admission(task, candidate.settings, outcome) or expect(outcome)

    return [admitted(each) if isinstance(job, Job) else job for each, job in zip(field, jobs, strict=True)]


def job_or_rejected(task: TuningTask, changes: Settings, varying: frozenset[str] = frozenset()) -> Job | Rejected:
    try:
        return task.job(changes, varying)
    except KnobRefused as refusal:
        return Rejected("refused", str(refusal))
    except Exception as error:
        # The user's grid, heuristics or hooks have no answer for these values.
        return Rejected("refused", f"{type(error).__name__}: {error}")


def jobs_for(task: TuningTask, field: Iterable[Settings]) -> list[Job]:
    return [job for changes in field if isinstance(job := job_or_rejected(task, changes), Job)]


def device_rejection(outcome: Failure | Fault) -> Rejected:
    """For what the device said against a candidate."""
    if isinstance(outcome, str):
        return Rejected("wrong", outcome)
    if outcome.kind == "timeout":
        return Rejected("run_timeout", outcome.message)
    return Rejected("too_large" if outcome.message.startswith("OutOfResources") else "run_error", outcome.message)


def is_fault(rejected: Rejected) -> bool:
    """Whether it shows a binary to be wrong or to crash. A check that ran out of time or memory shows nothing."""
    return rejected.status in ("wrong", "run_error") and not rejected.message.startswith("OutOfMemoryError")


def finding_of(message: str) -> Finding | None:
    return message.finding if isinstance(message, Fault) else None
