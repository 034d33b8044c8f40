"""Captures a function's launches in the caller's own process, and then takes the recorder out of it again."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from lowtune import frontends
from lowtune.capture.extent import Extent
from lowtune.capture.limits import disk_reserve
from lowtune.capture.protection.in_process import InProcessGuard, WriteRefused
from lowtune.capture.recorder import Recorder
from lowtune.observer import Observer


def capture_call(work: Callable[[], object], folder: Path, patterns: Sequence[str], observer: Observer) -> str | None:
    """Gives the reason if skipped launches ended `work` early. Any other exception of its own is raised.

    There is no meter: torch has one profiler, which the caller may be using, and which slows launches after its end.
    """
    guard = InProcessGuard(folder, observer)
    with contextlib.closing(Recorder(folder, patterns, guard, Extent(), disk_reserve(folder))) as recorder:
        try:
            frontends.install(recorder)
            work()
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                # Kernels that are still queued would disturb the first times.
                torch.cuda.synchronize()
        except Exception as error:
            if not guard.has_skipped:
                raise
            if not isinstance(error, WriteRefused | AssertionError):
                error.add_note("lowtune: there is no GPU, so launches were skipped, and their outputs mean nothing")
                raise
            said = traceback.format_exception_only(error)[0].partition("\n")[0]
            return f"`work` ended early, as it does if it writes a file or checks a result with no GPU: {said}"
        finally:
            frontends.remove(recorder)
    return None
