"""The coordinator's end of the device worker."""

from typing import Any

from lowtune.device.service import Baseline, open_bench, use_bench
from lowtune.search.subject import BASELINE_SECONDS, Subject, expect
from lowtune.workers.process import Failure, Worker

# Launches that one request may make, as a multiple of which a slow kernel's deadline grows.
LAUNCHES_PER_REQUEST = 500


class Device:
    """Opens the capture again whenever a candidate has taken the worker down."""

    def __init__(self, worker: Worker, subject: Subject, run_timeout: float) -> None:
        self.worker, self._subject = worker, subject
        self.baseline = self._open()
        self._seconds = run_timeout + LAUNCHES_PER_REQUEST * self.baseline.time_us / 1e6

    def submit(self, method: str, *args: Any, extra_seconds: float = 0) -> None:
        if not self.worker.is_running:
            self._open()
        self.worker.submit(use_bench, method, *args, seconds=self._seconds + extra_seconds)

    def result(self) -> Any:
        value = self.worker.result()
        # An illegal access spoils the whole context. A binary that is too large to load does not.
        if isinstance(value, Failure) and not value.message.startswith("OutOfResources"):
            self.worker.stop()
        return value

    def call(self, method: str, *args: Any, extra_seconds: float = 0) -> Any:
        self.submit(method, *args, extra_seconds=extra_seconds)
        return self.result()

    def _open(self) -> Baseline:
        subject = self._subject
        arguments = subject.capture.folder.resolve(), subject.target, subject.survey.effects
        opened = self.worker.call(open_bench, *arguments, seconds=BASELINE_SECONDS)
        if isinstance(opened, Failure):
            self.worker.stop()
        baseline: Baseline = expect(opened, context="")
        return baseline
