"""The search: workers compile what comes next while the GPUs check and time what is ready."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from lowtune.config import SearchConfig
from lowtune.device.bench import Screened
from lowtune.device.requests import Screen
from lowtune.evaluate.admission import Rejected, admission, device_rejection, finding_of, job_or_rejected, jobs_for
from lowtune.evaluate.device import Device, DeviceGroup
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Settings
from lowtune.lowering.triton_compat.fitting import Fit
from lowtune.profiles.runs import Status, Trial
from lowtune.search.budget import outgrows, outspilled
from lowtune.search.checkpoint import Checkpoint, Record
from lowtune.search.space import Space
from lowtune.search.study import Proposal, Study
from lowtune.workers.compiling import Binary, Job, build_job, compile_job, fill_cache
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import MAX_LOSSES, Failure, Worker, as_crash, finished, is_loss

# How often the progress display hears from a search in which nothing finishes.
TICK_SECONDS = 0.5
# Repeated binaries cost no budget, but a space may hold little else.
MAX_REPEATS_IN_A_ROW = 40
COMPILER_LIFETIME_CALLS = 100
# Later proposals depend on the first times.
FIRST_PROPOSALS_EACH = 3
# It gets the trials so far, and an estimate of the seconds left.
Report = Callable[[list[Trial], float], None]
# What to do with the answers of compile workers that were busy before the search began.
Awaited = dict[Worker, Callable[[object], None]]


@dataclass
class _Asked:
    proposal: Proposal
    job: Job
    losses: int = 0


@dataclass(eq=False)
class _Compiled:
    proposal: Proposal
    binary: Binary
    # The same instructions on the same grid take the same time.
    identity: str
    losses: int = 0


class Search:
    """A candidate's cost is a share of the baseline's on the same GPU. With no GPU, it is its estimate."""

    def __init__(
        self,
        task: TuningTask,
        study: Study,
        config: SearchConfig,
        baseline: Binary,
        devices: DeviceGroup | None,
        checkpoint: Checkpoint | None = None,
        is_finished: Callable[[list[Trial]], bool] | None = None,
    ) -> None:
        self._is_finished = is_finished
        self._task, self._study, self._config = task, study, config
        self._baseline, self._devices = baseline, devices
        self._started = time.monotonic()
        self.history = [self._trial(0, {}, "ok", 1.0, "", baseline)]
        if devices is None and not baseline.resources.programs_per_unit:
            self.history[0].status, self.history[0].cost = "too_large", None
        self._costs: dict[str | None, float | None] = {_identity(baseline, task.shipped_call.grid): 1.0}
        self._compiling: dict[Worker, _Asked] = {}
        # Their compile workers were lost.
        self._lost: deque[_Asked] = deque()
        self._ready: deque[_Compiled] = deque()
        self._running: dict[Worker, tuple[Device, _Compiled]] = {}
        # The costs of the best binaries so far, with their places in the cache.
        self._leaders: list[tuple[float, str]] = []
        # Where the baseline spills, a candidate that must spill may still be faster.
        self._fit = Fit.SHARED_MEMORY if baseline.resources.spill_bytes else Fit.REGISTERS_TOO
        # The points whose tiles did not fit.
        self._too_large: list[Settings] = []
        self._repeats = 0
        self._is_exhausted = False
        self._checkpoint = checkpoint
        for record in checkpoint.trials if checkpoint else ():
            assert record.trial is not None
            self.history.append(record.trial)
            self._costs[record.identity] = record.trial.cost
            study.recall(record.point, record.trial.cost)
        self._started = time.monotonic() - self.history[-1].seconds

    def run(self, compilers: list[Worker], report: Report, awaited: Awaited) -> None:
        # Compilations still under way are left to finish, since a killed worker takes seconds to replace.
        self._search(compilers, report, dict(awaited))
        for worker in [*self._running]:
            self._measured(worker)

    def _search(self, compilers: list[Worker], report: Report, awaited: Awaited) -> None:
        while (left := self._config.time - (time.monotonic() - self._started)) > 0:
            if self._is_finished and self._is_finished(self.history):
                break
            self._feed_devices()
            self._feed_compilers(compilers)
            if not (self._under_way or awaited):
                break
            pace = (self._config.time - left) / len(self.history)
            needed = pace * (self._config.trials - len(self.history)) if self.history[1:] else left
            report(self.history, min(left, needed))
            for worker in finished([*compilers, *self._device_workers], min(left, TICK_SECONDS)):
                if worker in self._compiling:
                    self._compiled(self._compiling.pop(worker), worker.result())
                    # Each has its own limit, so that they do not all start again at once.
                    worker.retire_after(COMPILER_LIFETIME_CALLS + 3 * compilers.index(worker))
                elif worker in self._running:
                    self._measured(worker)
                elif worker in awaited:
                    awaited.pop(worker)(worker.result())
                elif worker in compilers:
                    worker.drop()
                elif self._devices:
                    self._devices.opened(worker)

    @property
    def leading_binaries(self) -> list[str]:
        """Those that the final comparison is likely to need."""
        return [folder for _, folder in self._leaders]

    @property
    def _device_workers(self) -> list[Worker]:
        return self._devices.workers if self._devices else []

    @property
    def _under_way(self) -> int:
        return len(self._lost) + len(self._compiling) + len(self._ready) + len(self._running)

    def _feed_compilers(self, compilers: list[Worker]) -> None:
        idle = [worker for worker in compilers if not worker.is_busy and worker.is_available]
        while idle and (self._lost or self._wants_more(len(compilers))):
            if self._lost:
                self._compile(self._lost.popleft(), idle.pop())
                continue
            if (proposal := self._study.ask()) is None:
                self._is_exhausted = True
                return
            if any(outgrows(proposal.point, each) for each in self._too_large):
                self._repeats += 1
                self._study.tell(proposal, None)
                continue
            if isinstance(job := job_or_rejected(self._task, proposal.changes), Rejected):
                self._record(proposal, job.status, message=job.message)
                continue
            self._compile(_Asked(proposal, replace(job, must_fit=self._fit)), idle.pop())
            # Asking takes milliseconds, and the GPU should not wait for it.
            for worker in finished(self._running, 0):
                self._measured(worker)
                self._feed_devices()

    def _compile(self, asked: _Asked, worker: Worker) -> None:
        self._compiling[worker] = asked
        worker.submit(build_job if self._devices else compile_job, asked.job, seconds=self._config.compile_timeout)

    def _wants_more(self, compilers: int) -> bool:
        has_budget = len(self.history) + self._under_way < self._config.trials
        # A long queue would hold proposals made from stale results.
        is_backed_up = len(self._ready) > max(2, compilers // 4, len(self._device_workers))
        return has_budget and not (is_backed_up or self._is_exhausted or self._repeats >= MAX_REPEATS_IN_A_ROW)

    def _compiled(self, asked: _Asked, outcome: Binary | Failure) -> None:
        proposal = asked.proposal
        if isinstance(outcome, Failure) and is_loss(outcome):
            asked.losses += outcome.kind == "lost"
            if asked.losses < MAX_LOSSES:
                self._lost.append(asked)
                return
            outcome = as_crash(outcome)
        if isinstance(outcome, Failure) and outcome.kind == "too_large":
            self._too_large.append(proposal.point)
        rejected = admission(self._task, proposal.changes, outcome)
        if rejected or isinstance(outcome, Failure):
            assert rejected is not None
            binary = None if isinstance(outcome, Failure) else outcome
            self._record(proposal, rejected.status, None, rejected.message, binary)
        elif self._devices and self._config.objective == "time" and (reason := outspilled(outcome, self.history)):
            self._record(proposal, "refused", message=reason, binary=outcome)
        else:
            self._ready.append(_Compiled(proposal, outcome, _identity(outcome, asked.job.facts.grid)))
        self._feed_devices()

    def _feed_devices(self) -> None:
        idle = self._devices.idle() if self._devices else []
        while idle or self._devices is None:
            # A twin of what another GPU is measuring waits for that answer.
            running = {each.identity for _, each in self._running.values()}
            if (compiled := next((each for each in self._ready if each.identity not in running), None)) is None:
                return
            self._ready.remove(compiled)
            if compiled.identity in self._costs:
                self._repeats += 1
                self._study.tell(compiled.proposal, self._costs[compiled.identity], is_repeat=True)
            elif self._devices is None:
                self._costs[compiled.identity] = cost = compiled.binary.cost / self._baseline.cost
                self._record(compiled.proposal, "ok", cost, binary=compiled.binary, identity=compiled.identity)
            else:
                device, candidate = idle.pop(), self._task.candidate(compiled.proposal.changes)
                device.worker.wanted = [compiled.binary.folder]
                device.submit(Screen(candidate, self._config.objective == "energy"))
                self._running[device.worker] = device, compiled

    def _measured(self, worker: Worker) -> None:
        device, compiled = self._running.pop(worker)
        if is_loss(outcome := device.result()):
            compiled.losses += outcome.kind == "lost"
            if compiled.losses < MAX_LOSSES:
                self._ready.appendleft(compiled)
                return
            outcome = as_crash(outcome)
        self._costs[compiled.identity] = outcome.cost if isinstance(outcome, Screened) else None
        if isinstance(outcome, Screened):
            leaders = sorted([*self._leaders, (outcome.cost, compiled.binary.folder)])
            self._leaders = leaders[: 2 * self._config.finalists]
            self._record(compiled.proposal, "ok", outcome.cost, "", compiled.binary, compiled.identity, outcome.time)
        else:
            status, message = device_rejection(outcome)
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


def _identity(binary: Binary, grid: object) -> str:
    return f"{binary.resources.digest} {grid}"


def compile_first_proposals(
    task: TuningTask, space: Space, config: SearchConfig, pool: WorkerPool, is_ahead: bool = False
) -> None:
    """A study proposes alike until it is told a cost, so the real one will find these in the cache.

    `is_ahead` is for a launch whose turn has not come. It adds the baseline, and leaves half of the workers free.
    """
    # A worker on another machine fills no cache that the search reads.
    if any(worker.mask is None for worker in pool.spare_compilers):
        return
    study, count = Study(space, config), len(pool.spare_compilers) // (1 + is_ahead)
    proposals = itertools.islice(iter(study.ask, None), min(FIRST_PROPOSALS_EACH * count, config.trials - 1))
    jobs = jobs_for(task, [*[{}] * is_ahead, *(proposal.changes for proposal in proposals)])
    pool.begin(fill_cache, [jobs[first::count] for first in range(min(count, len(jobs)))], config.compile_timeout)
