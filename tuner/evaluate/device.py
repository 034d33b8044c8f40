"""The coordinator's end of a device worker, and the measurements that it asks for."""

import copy
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

from lowtune.config import SearchConfig
from lowtune.device.instruments import SCREENING_SECONDS
from lowtune.device.requests import Baseline, BenchRequest, Check, Measure, open_bench, use_bench
from lowtune.device.rules import ReferenceFile, Strictness
from lowtune.evaluate.task import BASELINE_SECONDS, TuningTask
from lowtune.launch.settings import Candidate
from lowtune.lowering.errors import LowtuneError
from lowtune.profiles.comparison import Comparison, compare
from lowtune.workers.full_disk import raise_if_disk_is_full
from lowtune.workers.pool import START_SECONDS, WorkerPool
from lowtune.workers.process import MAX_LOSSES, Failure, Reply, Worker, as_crash, expect, is_loss
from lowtune.workers.turns import waiting

# Launches that one request may make, as a multiple of which a slow kernel's deadline grows.
LAUNCHES_PER_REQUEST = 500
# For reading a capture from a slow disk.
BYTES_PER_SECOND = 20e6
# The pool replaces a worker between launches. Only a very long search has to wait seconds for a new one.
MOST_CALLS = 10_000
# For a cluster to replace its last GPU.
RETURN_SECONDS = 120
MIN_ROUNDS = 12
# Seconds for a reading, and rounds. The sign test needs 8 rounds for a 99% interval.
FINAL_READINGS, BRIEF_READINGS, SINGLE_READING = (0.7, 8), (SCREENING_SECONDS, 3), (1.0, 1)
# Another process may have held the GPU, or its memory, for a moment.
ATTEMPTS = 2
# A packet in the GPU's queue is the runtime's work, and a graph may leave a bad one for a later launch to meet.
BAD_PACKET = "HSA_STATUS_ERROR_INVALID_PACKET_FORMAT"
# The workers whose graphs have failed, each with a notice. It holds for their later launches too.
_without_graphs: WeakKeyDictionary[Worker, str] = WeakKeyDictionary()


class Device:
    """Opens the capture again whenever a candidate has taken the worker down."""

    def __init__(
        self,
        worker: Worker,
        task: TuningTask,
        run_timeout: float,
        strictness: Strictness | None = None,
        reference: ReferenceFile | None = None,
        pool: WorkerPool | None = None,
    ) -> None:
        """It moves to another GPU of the pool if its worker's machine is lost. A request holds its own baseline."""
        self.worker, self._task, self._strictness, self._reference = worker, task, strictness, reference
        self._spares, self._parts, self._has_opened = pool.devices if pool else [], pool.parts if pool else [], False
        usage = task.capture.usage
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * (usage.gpu_us or 0) / usage.count / 1e6
        # The user's function may be slow.
        self._reference_seconds = BASELINE_SECONDS if reference and reference.function_for(task.name) else 0
        self.baseline = self._open()
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * self.baseline.time_us / 1e6

    def on(self, worker: Worker) -> Self:
        """The same launch on another GPU, where it is not yet open."""
        twin = copy.copy(self)
        twin.worker, twin._has_opened = worker, False
        return twin

    def is_open(self) -> bool:
        """For an idle worker. One that has served its time is stopped first."""
        self.worker.retire_after(MOST_CALLS)
        return self._has_opened and self.worker.is_running

    def submit(self, request: BenchRequest[Any], extra_seconds: float = 0) -> None:
        if self.worker.is_busy or not self.is_open():
            self.baseline = replace(self.baseline, no_graphs=self._open().no_graphs)
        extra_seconds += self._reference_seconds if isinstance(request, Check) else 0
        self.worker.submit(use_bench, request, seconds=self._seconds + extra_seconds)

    def result(self) -> Any:
        value = self.worker.result()
        # An illegal access spoils the whole context. A binary that is too large to load does not.
        if isinstance(value, Failure) and not value.message.startswith("OutOfResources"):
            self.worker.stop()
            raise_if_disk_is_full(value.message)
            return self._unless_graphs_failed(value)
        return value

    def call(self, request: BenchRequest[Reply], extra_seconds: float = 0) -> Reply | Failure:
        losses = 0
        for _ in range(MAX_LOSSES + len(self._spares)):
            for worker in (self.worker, *self._spares):
                worker.wanted = None
            self.submit(request, extra_seconds=extra_seconds)
            outcome: Reply | Failure = self.result()
            if not (isinstance(outcome, Failure) and is_loss(outcome)):
                return outcome
            if (losses := losses + (outcome.kind == "lost")) == MAX_LOSSES:
                break
        return as_crash(outcome)

    def begin_opening(self) -> None:
        task, capture, worker = self._task, self._task.capture, self.worker
        seconds = START_SECONDS + capture.size / BYTES_PER_SECOND + self._seconds + self._reference_seconds
        reference = self._reference and replace(self._reference, path=worker.carry(self._reference.path))
        arguments = worker.carry(capture.folder.resolve()), task.target, task.survey.effects
        self._has_opened = False
        worker.submit(
            open_bench, *arguments, self._strictness, reference, _without_graphs.get(worker), seconds=round(seconds)
        )

    def finish_opening(self) -> Baseline | Failure:
        opened: Baseline | Failure = self.worker.result()
        self._has_opened = not isinstance(opened, Failure)
        if isinstance(opened, Failure):
            self.worker.stop()
            raise_if_disk_is_full(opened.message)
            return self._unless_graphs_failed(opened)
        return opened

    def _unless_graphs_failed(self, failure: Failure) -> Failure:
        """HIP's graphs are reported to abort. That becomes a loss, so the request is made again, without them.

        A worker passes its milestone at its first graph, which comes after a candidate's check.
        """
        is_in_graph = failure.is_past_milestone or BAD_PACKET in failure.message
        is_suspect = is_in_graph and not (is_loss(failure) or failure.message.startswith("OutOfMemoryError"))
        if self._task.target.vendor != "amd" or not is_suspect or self.worker in _without_graphs:
            return failure
        _without_graphs[self.worker] = f"launches are timed by events, since a HIP graph failed: {failure.message}"
        return Failure("lost", failure.message)

    def _find_worker(self) -> None:
        until = time.monotonic() + RETURN_SECONDS
        while not (found := [each for each in (self.worker, *self._spares) if each.is_available]):
            # Another search hands its GPUs over once it has finished its family.
            if not all(part.is_stranded for part in self._parts):
                until = time.monotonic() + RETURN_SECONDS
            if time.monotonic() > until:
                raise LowtuneError(f"every GPU of the cluster was lost, and none came back in {RETURN_SECONDS} s")
            with waiting():
                time.sleep(0.1)
        self.worker = found[0]
        if self.worker.is_busy:
            drain(self.worker)

    def _open(self) -> Baseline:
        capture = self._task.capture
        for _ in range(MAX_LOSSES + len(self._spares)):
            self._find_worker()
            self.begin_opening()
            if not is_loss(opened := self.finish_opening()):
                break
        if not isinstance(opened, Failure):
            return opened
        if opened.kind == "timeout":
            raise LowtuneError(f"its replay was {opened.message}; it may wait for another kernel or process")
        has_strayed = any(words in opened.message for words in ("illegal memory access", "Memory access fault"))
        is_cut = has_strayed and any(each.whole_size for each in capture.manifest.storages)
        raise LowtuneError(opened.message + is_cut * "; it may reach outside its views, beyond which nothing was saved")


def drain(worker: Worker) -> None:
    """Drops the answer of a GPU that was still opening a launch when its search ended."""
    if isinstance(worker.result(), Failure):
        worker.stop()


class DeviceGroup:
    """The GPUs of one search. Each opens the launch by itself, so that no other waits for it."""

    def __init__(self, first: Device, workers: Sequence[Worker] = ()) -> None:
        self._devices = [first, *(first.on(worker) for worker in workers if worker is not first.worker)]
        self._is_alone = len(self._devices) == 1
        self._opening: dict[Worker, Device] = {}
        self._losses: Counter[Worker] = Counter()
        # Why GPUs were left out.
        self.notices: list[str] = []

    @property
    def workers(self) -> list[Worker]:
        return [device.worker for device in self._devices]

    def judge(self) -> Device:
        """The one GPU on which the finalists meet the baseline."""
        if self._is_alone:
            return self._devices[0]
        return next((each for each in self._devices if not each.worker.is_busy and each.is_open()), self._devices[0])

    def idle(self) -> list[Device]:
        """Those that can take a candidate now. The other idle ones begin to open the launch."""
        idle = [device for device in self._devices if not device.worker.is_busy]
        if self._is_alone:
            # Its `submit` opens the launch, and nothing could be measured meanwhile.
            return idle
        for device in idle:
            if not device.is_open() and device.worker.is_available:
                device.begin_opening()
                self._opening[device.worker] = device
        return [device for device in idle if not device.worker.is_busy and device.is_open()]

    def opened(self, worker: Worker) -> None:
        """Takes the answer of a worker that was not measuring."""
        if (device := self._opening.pop(worker, None)) is None:
            drain(worker)
            return
        outcome = device.finish_opening()
        self._losses[worker] = self._losses[worker] + 1 if is_loss(outcome) else 0
        if not isinstance(outcome, Failure):
            device.baseline = outcome
        elif not 0 < self._losses[worker] < MAX_LOSSES:
            self._devices.remove(device)
            if not self._devices:
                raise LowtuneError(outcome.message)
            self.notices.append(f"a GPU was left out, since the launch did not open on it: {outcome.message}")


def time_in_alternation(
    device: Device, field: Sequence[Candidate], config: SearchConfig, extra_seconds: float = 0
) -> list[list[float]] | Failure:
    """Each one's times, taken over half of `confirm_time`."""
    seconds = config.confirm_time / 2
    return device.call(Measure(field, seconds, MIN_ROUNDS), 5 * seconds + extra_seconds)


def compare_timings(
    device: Device, field: Sequence[Candidate], config: SearchConfig, is_final: bool = False
) -> list[Comparison]:
    """The others against the first. Where the objective is energy, joules stand for microseconds."""
    for _ in range(ATTEMPTS):
        if config.objective == "energy":
            outcome = _joules(device, field, *(FINAL_READINGS if is_final else BRIEF_READINGS))
        else:
            outcome = time_in_alternation(device, field, config)
        if not isinstance(outcome, Failure):
            break
    first, *others = expect(outcome, "the final comparison failed")
    return [compare(first, each) for each in others]


def read_joules(device: Device, field: Sequence[Candidate]) -> list[float] | str:
    """For one launch of each, or why they cannot be read."""
    found = device.baseline.no_telemetry or _joules(device, field, *SINGLE_READING)
    if isinstance(found, Failure):
        return found.message
    return found if isinstance(found, str) else [each[0] for each in found]


def _joules(device: Device, field: Sequence[Candidate], seconds: float, rounds: int) -> list[list[float]] | Failure:
    return device.call(Measure(field, seconds, rounds, is_for_energy=True), (2 * rounds + 3) * len(field))
