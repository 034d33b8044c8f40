"""The coordinator's end of the device worker."""

import errno
import os
from typing import Any

from lowtune.device.reference import ReferenceFile
from lowtune.device.service import Baseline, open_bench, use_bench
from lowtune.device.tolerance import Strictness
from lowtune.lowering.errors import LowtuneError
from lowtune.search.subject import BASELINE_SECONDS, Subject
from lowtune.workers.process import Failure, Worker

# Launches that one request may make, as a multiple of which a slow kernel's deadline grows.
LAUNCHES_PER_REQUEST = 500
# For starting the worker, and for reading a capture from a slow disk.
START_SECONDS, BYTES_PER_SECOND = 120, 20e6
# A new worker takes about ten seconds to start.
LIFETIME_CALLS = 1000


class Device:
    """Opens the capture again whenever a candidate has taken the worker down."""

    def __init__(
        self,
        worker: Worker,
        subject: Subject,
        run_timeout: float,
        strictness: Strictness | None = None,
        reference: ReferenceFile | None = None,
    ) -> None:
        self.worker, self._subject, self._check = worker, subject, (strictness, reference)
        usage = subject.capture.usage
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * (usage.gpu_us or 0) / usage.count / 1e6
        # The user's function may be slow.
        self._reference_seconds = BASELINE_SECONDS if reference and reference.function_for(subject.name) else 0
        self.baseline = self._open()
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * self.baseline.time_us / 1e6

    def submit(self, method: str, *args: Any, extra_seconds: float = 0) -> None:
        self.worker.retire_after(LIFETIME_CALLS)
        if not self.worker.is_running:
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
        self.submit(method, *args, extra_seconds=extra_seconds)
        return self.result()

    def _open(self) -> Baseline:
        subject, capture = self._subject, self._subject.capture
        seconds = START_SECONDS + capture.size / BYTES_PER_SECOND + self._seconds + self._reference_seconds
        arguments = capture.folder.resolve(), subject.target, subject.survey.effects, *self._check
        opened: Baseline | Failure = self.worker.call(open_bench, *arguments, seconds=round(seconds))
        if not isinstance(opened, Failure):
            return opened
        self.worker.stop()
        raise_if_disk_is_full(opened)
        if opened.kind == "timeout":
            raise LowtuneError(f"its replay was {opened.message}; it may wait for another kernel or process")
        has_strayed = any(words in opened.message for words in ("illegal memory access", "Memory access fault"))
        is_cut = has_strayed and any(each.whole_size for each in capture.manifest.storages)
        raise LowtuneError(opened.message + is_cut * "; it may reach outside its views, beyond which nothing was saved")


def raise_if_disk_is_full(failure: Failure) -> None:
    """That is no fault of the candidate's, and must not be recorded as one."""
    if os.strerror(errno.ENOSPC) in failure.message:
        raise OSError(errno.ENOSPC, "the disk that holds the temporary folder is full")
