"""The search: workers compile what comes next while the GPU checks and times what is ready."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from lowtune.device.faults import Fault
from lowtune.launch.settings import Settings
from lowtune.reports.run import Finding, Status, Trial
from lowtune.search.checkpoint import Checkpoint, Record
from lowtune.search.config import SearchConfig
from lowtune.search.device import Device, raise_if_disk_is_full
from lowtune.search.study import Proposal, Study
from lowtune.search.subject import Subject
from lowtune.workers.compiling import Binary, build_job, compile_job
from lowtune.workers.process import Failure, Worker, finished

# How often the progress display hears from a search in which nothing finishes.
TICK_SECONDS = 0.5
# Repeated binaries cost no budget, but a space may hold little else.
MAX_REPEATS_IN_A_ROW = 40
COMPILER_LIFETIME_CALLS = 100


@dataclass(frozen=True)
class _Compiled:
    proposal: Proposal
    binary: Binary
    # The same instructions on the same grid take the same time.
    identity: str


class Search:
    """With no device, a candidate's cost is its estimate."""

    def __init__(
        self,
        subject: Subject,
        study: Study,
        config: SearchConfig,
        baseline: Binary,
        device: Device | None,
        checkpoint: Checkpoint | None = None,
        is_finished: Callable[[list[Trial]], bool] | None = None,
    ) -> None:
        self._is_finished = is_finished
        self._subject, self._study, self._config = subject, study, config
        self._baseline, self._device = baseline, device
        self._started = time.monotonic()
        self.history = [self._trial(0, {}, "ok", 1.0, "", baseline)]
        self._costs: dict[str | None, float | None] = {_identity(baseline, subject.shipped_call.grid): 1.0}
        self._compiling: dict[Worker, tuple[Proposal, object]] = {}
        self._ready: deque[_Compiled] = deque()
        self._running: _Compiled | None = None
        self._repeats = 0
        self._is_exhausted = False
        self._checkpoint = checkpoint
        for record in checkpoint.trials if checkpoint else ():
            assert record.trial is not None
            self.history.append(record.trial)
            self._costs[record.identity] = record.trial.cost
            study.recall(record.point, record.trial.cost)
        self._started = time.monotonic() - self.history[-1].seconds

    def run(self, compilers: list[Worker], report: Callable[[list[Trial], float], None]) -> None:
        """`report` gets the trials so far and an estimate of the seconds left."""
        workers = [*compilers, *([self._device.worker] if self._device else [])]
        while (left := self._config.time - (time.monotonic() - self._started)) > 0:
            self._feed_device()
            self._feed_compilers(compilers)
            if not (self._compiling or self._running) or (self._is_finished and self._is_finished(self.history)):
                break
            pace = (self._config.time - left) / len(self.history)
            report(
                self.history, min(left, pace * (self._config.trials - len(self.history))) if self.history[1:] else left
            )
            for worker in finished(workers, min(left, TICK_SECONDS)):
                if worker in self._compiling:
                    self._compiled(*self._compiling.pop(worker), worker.result())
                    worker.retire_after(COMPILER_LIFETIME_CALLS)
                else:
                    self._measured()
        for worker in self._compiling:
            worker.stop()
        if self._running:
            self._measured()

    def _feed_compilers(self, compilers: list[Worker]) -> None:
        idle = [worker for worker in compilers if not worker.is_busy]
        while idle and self._wants_more(len(compilers)):
            if (proposal := self._study.ask()) is None:
                self._is_exhausted = True
                return
            try:
                job = self._subject.job(proposal.changes)
            except Exception as error:
                # The user's grid, heuristics or hooks have no answer for these values.
                self._record(proposal, "refused", message=f"{type(error).__name__}: {error}")
                continue
            self._compiling[idle[-1]] = proposal, job.facts.grid
            idle.pop().submit(build_job if self._device else compile_job, job, seconds=self._config.compile_timeout)
            if self._running and finished([self._device.worker] if self._device else [], 0):
                # Asking takes milliseconds, and the GPU should not wait for it.
                self._measured()
                self._feed_device()

    def _wants_more(self, compilers: int) -> bool:
        under_way = len(self._compiling) + len(self._ready) + (self._running is not None)
        has_budget = len(self.history) + under_way < self._config.trials
        # A long queue would hold proposals made from stale results.
        is_backed_up = len(self._ready) > max(2, compilers // 4)
        return has_budget and not (is_backed_up or self._is_exhausted or self._repeats >= MAX_REPEATS_IN_A_ROW)

    def _compiled(self, proposal: Proposal, grid: object, outcome: Binary | Failure) -> None:
        if isinstance(outcome, Failure):
            raise_if_disk_is_full(outcome)
            statuses: dict[str, Status] = {"refused": "refused", "timeout": "compile_timeout"}
            self._record(proposal, statuses.get(outcome.kind, "compile_error"), message=outcome.message)
        elif lines := newly_unsafe(outcome, self._baseline, self._subject):
            message = f"Triton would pipeline the loop at line {lines[0]}, where a load may read an earlier store"
            self._record(proposal, "refused", message=message, binary=outcome)
        elif outcome.resources.programs_per_unit == 0:
            message = f"needs more {outcome.resources.limited_by} than the GPU has"
            self._record(proposal, "too_large", message=message, binary=outcome)
        else:
            self._ready.append(_Compiled(proposal, outcome, _identity(outcome, grid)))
        self._feed_device()

    def _feed_device(self) -> None:
        while self._ready and self._running is None:
            compiled = self._ready.popleft()
            if compiled.identity in self._costs:
                self._repeats += 1
                self._study.tell(compiled.proposal, self._costs[compiled.identity])
            elif self._device is None:
                self._costs[compiled.identity] = cost = compiled.binary.cost / self._baseline.cost
                self._record(compiled.proposal, "ok", cost, binary=compiled.binary, identity=compiled.identity)
            else:
                self._running = compiled
                method = "screen_energy" if self._config.objective == "energy" else "screen"
                self._device.submit(method, self._subject.settings(compiled.proposal.changes))

    def _measured(self) -> None:
        assert self._device is not None and self._running is not None
        compiled, self._running, outcome = self._running, None, self._device.result()
        outcome, time_share = outcome if isinstance(outcome, tuple) else (outcome, None)
        self._costs[compiled.identity] = outcome if isinstance(outcome, float) else None
        if isinstance(outcome, float):
            self._record(compiled.proposal, "ok", outcome, "", compiled.binary, compiled.identity, time_share)
        else:
            status, message = rejection(outcome)
            self._record(compiled.proposal, status, None, message, compiled.binary, compiled.identity)

    def _record(
        self,
        proposal: Proposal,
        status: Status,
        cost: float | None = None,
        message: str = "",
        binary: Binary | None = None,
        identity: str | None = None,
        time_share: float | None = None,
    ) -> None:
        self._repeats, self._is_exhausted = 0, False
        self.history.append(self._trial(len(self.history), proposal.changes, status, cost, message, binary))
        self.history[-1].time = time_share
        if self._checkpoint:
            self._checkpoint.add(Record(trial=self.history[-1], point=proposal.point, identity=identity))
        self._study.tell(proposal, cost)

    def _trial(
        self, number: int, changes: Settings, status: Status, cost: float | None, message: str, binary: Binary | None
    ) -> Trial:
        shown = ("registers", "spill_bytes", "shared_bytes", "occupancy")
        return Trial(
            number=number,
            seconds=round(time.monotonic() - self._started, 2),
            changes=dict(changes),
            status=status,
            cost=cost,
            message=str(message),
            finding=finding_of(message),
            **{name: getattr(binary.resources, name) for name in shown if binary},
        )


def newly_unsafe(binary: Binary, baseline: Binary, subject: Subject) -> list[int | None]:
    """Other tiles, stages or folded sizes can make Triton pipeline a loop that the author never had it pipeline."""
    listed = [
        stages for config in subject.manifest.author_configs if isinstance(stages := config.get("num_stages"), int)
    ]
    shipped = baseline.unproven_pipelines
    return [
        line
        for line, depth in binary.unproven_pipelines.items()
        if line not in shipped or depth > max([shipped[line], *listed])
    ]


def _identity(binary: Binary, grid: object) -> str:
    return f"{binary.resources.digest} {grid}"


def finding_of(message: str) -> Finding | None:
    return message.finding if isinstance(message, Fault) else None


def rejection(outcome: Failure | str) -> tuple[Status, str]:
    """The status and message for what the device said against a candidate."""
    if isinstance(outcome, str):
        return "wrong", outcome
    if outcome.kind == "timeout":
        return "run_timeout", outcome.message
    return "too_large" if outcome.message.startswith("OutOfResources") else "run_error", outcome.message
