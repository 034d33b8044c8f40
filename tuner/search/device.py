"""The coordinator's end of a device worker."""

import copy
import errno
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from lowtune.device.reference_file import ReferenceFile
from lowtune.device.service import Baseline, open_bench, use_bench
from lowtune.device.strictness import Strictness
from lowtune.lowering.errors import LowtuneError
from lowtune.search.subject import BASELINE_SECONDS, Subject
from lowtune.workers.crew import START_SECONDS
from lowtune.workers.process import MAX_LOSSES, Failure, Worker, as_crash, is_loss

# Launches that one request may make, as a multiple of which a slow kernel's deadline grows.
LAUNCHES_PER_REQUEST = 500
# For reading a capture from a slow disk.
BYTES_PER_SECOND = 20e6
# A new worker takes about ten seconds to start.
LIFETIME_CALLS = 1000
# For a cluster to replace its last GPU.
RETURN_SECONDS = 120


class Device:
    """Opens the capture again whenever a candidate has taken the worker down."""

    def __init__(
        self,
        worker: Worker,
        subject: Subject,
        run_timeout: float,
        strictness: Strictness | None = None,
        reference: ReferenceFile | None = None,
        spares: Sequence[Worker] = (),
    ) -> None:
        """It moves to one of `spares` if its worker's machine is lost. A request holds its own baseline."""
        self.worker, self._subject, self._strictness, self._reference = worker, subject, strictness, reference
        self._spares, self._has_opened = spares, False
        usage = subject.capture.usage
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * (usage.gpu_us or 0) / usage.count / 1e6
        # The user's function may be slow.
        self._reference_seconds = BASELINE_SECONDS if reference and reference.function_for(subject.name) else 0
        self.baseline = self._open()
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * self.baseline.time_us / 1e6

    def on(self, worker: Worker) -> Self:
        """The same launch on another card, where it is not yet open."""
        twin = copy.copy(self)
        twin.worker, twin._has_opened = worker, False
        return twin

    def is_open(self) -> bool:
        """For an idle worker. One that has served its time is stopped first."""
        self.worker.retire_after(LIFETIME_CALLS)
        return self._has_opened and self.worker.is_running

    def submit(self, method: str, *args: Any, extra_seconds: float = 0) -> None:
        if self.worker.is_busy or not self.is_open():
            self._open()
        extra_seconds += self._reference_seconds if method == "recheck" else 0
        self.worker.submit(use_bench, method, *args, seconds=self._seconds + extra_seconds)

    def result(self) -> Any:
        value = self.worker.result()
        # An illegal access spoils the whole context. A binary that is too large to load does not.
        if isinstance(value, Failure) and not value.message.startswith("OutOfResources"):
            self.worker.stop()
            raise_if_disk_is_full(value)
        return value

    def call(self, method: str, *args: Any, extra_seconds: float = 0) -> Any:
        losses = 0
        for _ in range(MAX_LOSSES + len(self._spares)):
            for worker in (self.worker, *self._spares):
                worker.wanted = None
            self.submit(method, *args, extra_seconds=extra_seconds)
            if not is_loss(outcome := self.result()):
                return outcome
            if (losses := losses + (outcome.kind == "lost")) == MAX_LOSSES:
                break
        return as_crash(outcome)

    def begin_opening(self) -> None:
        subject, capture, worker = self._subject, self._subject.capture, self.worker
        seconds = START_SECONDS + capture.size / BYTES_PER_SECOND + self._seconds + self._reference_seconds
        reference = self._reference and replace(self._reference, path=worker.carry(self._reference.path))
        arguments = worker.carry(capture.folder.resolve()), subject.target, subject.survey.effects
        self._has_opened = False
        worker.submit(open_bench, *arguments, self._strictness, reference, seconds=round(seconds))

    def finish_opening(self) -> Baseline | Failure:
        opened: Baseline | Failure = self.worker.result()
        self._has_opened = not isinstance(opened, Failure)
        if isinstance(opened, Failure):
            self.worker.stop()
            raise_if_disk_is_full(opened)
        return opened

    def _find_worker(self) -> None:
        until = time.monotonic() + RETURN_SECONDS
        while not (found := [each for each in (self.worker, *self._spares) if each.is_available]):
            if time.monotonic() > until:
                raise LowtuneError(f"every GPU of the cluster was lost, and none came back in {RETURN_SECONDS} s")
            time.sleep(0.1)
        self.worker = found[0]
        if self.worker.is_busy:
            drain(self.worker)

    def _open(self) -> Baseline:
        capture = self._subject.capture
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
    """Drops the answer of a card that was still opening a launch when its search ended."""
    if isinstance(worker.result(), Failure):
        worker.stop()


def raise_if_disk_is_full(failure: Failure) -> None:
    """That is no fault of the candidate's, and must not be recorded as one."""
    if os.strerror(errno.ENOSPC) in failure.message:
        raise OSError(errno.ENOSPC, "the disk that holds the temporary folder is full")
