"""Starts lowtune's task once the program has imported both Triton and torch, and costs nothing until then."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from . import FAILED, LAUNCHED, STARTED, TASK, leave_mark
from .lending import Lender

_NEEDED = ("triton", "torch")
_OLDEST_PYTHON = (3, 11)


def watch() -> None:
    """A second call does nothing, even through another copy of this module."""
    if any(hasattr(finder, "lowtune_task") for finder in sys.meta_path):
        return
    task = json.loads(os.environ[TASK])
    if "capture" in task:
        sys.excepthook = _brief_excepthook
    lender = Lender(**task["lent"])
    lender.install()
    watcher = _Watcher(task, lender)
    sys.meta_path.insert(0, watcher)
    watcher.start_if_ready()


class _Watcher:
    """Neither library can be imported early: the program may still have to set their environment variables."""

    def __init__(self, task: dict[str, Any], lender: Lender) -> None:
        self.lowtune_task, self._lender = task, lender
        # The task needs these modules whole. lowtune's own count, since they may be what imports torch or Triton.
        self._loading: list[str] = []
        self._searching: set[str] = set()
        self._has_started = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if self._has_started or name in self._searching or not (name in _NEEDED or name.startswith("lowtune.")):
            return None
        self._searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                self._loading.append(name)
                try:
                    execute(module)
                finally:
                    self._loading.remove(name)
                self.start_if_ready()

            spec.loader.exec_module = exec_module
        return spec

    def start_if_ready(self) -> None:
        if self._has_started or self._loading or not all(map(sys.modules.get, _NEEDED)):
            return
        self._has_started = True
        try:
            _start(self.lowtune_task, self._lender)
        except Exception as error:
            # Raised from an import, it could be swallowed by `site` or by the program.
            _give_up(self.lowtune_task, error)


def _start(task: dict[str, Any], lender: Lender) -> None:
    if sys.version_info < _OLDEST_PYTHON:
        raise RuntimeError(f"lowtune needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    from lowtune.versions import require_torch_and_triton

    require_torch_and_triton()
    if "capture" in task:
        # What the recorder borrows cannot be hidden: psutil, for one, looks itself up in `sys.modules`.
        from lowtune.capture.recorder import record

        record(**task["capture"])
        return
    with lender.unseen():
        from lowtune.presets.applying import apply_presets, usage_log, watch_kernels

        folder = Path(task["marks"])
        usage = folder if task.get("is_metered") else task["usage"]
        for copy, original in task["presets"]:
            apply_presets(copy if Path(copy).exists() else original, task["strict"], usage)
        meter = None
        if task.get("is_metered"):
            from lowtune.capture.meter import Meter

            watch_kernels()
            meter = Meter(folder)

    def on_kernel() -> None:
        leave_mark(task["marks"], LAUNCHED)
        if meter is not None:
            meter.tick()

    usage_log.on_kernel = on_kernel
    leave_mark(task["marks"], STARTED)


def _give_up(task: dict[str, Any], error: Exception) -> None:
    cure = "; install lowtune there" if isinstance(error, ImportError) else ""
    cause = f"cannot start in {sys.executable}: {type(error).__name__}: {error}{cure}"
    if "marks" in task:
        leave_mark(task["marks"], FAILED)
    if not task.get("strict"):
        print(f"lowtune: warning: {cause}. That process runs as shipped", file=sys.stderr)
        return
    with contextlib.suppress(OSError):
        print(f"lowtune: error: {cause}", file=sys.stderr, flush=True)
        print(end="", flush=True)
    os._exit(1)


def _brief_excepthook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Under capture, a failure is one line: lowtune repeats it in its own message."""
    frames = [frame for frame in traceback.extract_tb(trace) if "site-packages" not in frame.filename]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    sys.stderr.write(f"{kind.__name__}: {' '.join(str(error).split())}{where}\n")
