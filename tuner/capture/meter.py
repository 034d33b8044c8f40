"""Runs torch's profiler inside the user's program, for the time of all its kernels."""

import atexit
import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Iterator
from multiprocessing import util
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler

from lowtune.capture.graphs import is_recording_here
from lowtune.frontends.interface import accountants
from lowtune.lowering.triton_compat.autotuners import around_benchmarks
from lowtune.profiles.program_time import Aliases, ProgramTime, Span

STOP_SECONDS = 120


class Meter:
    """It measures one stretch of a process, and gives way to a profiler of the program's own."""

    # When the stretch ends. None before it has begun.
    _until: float | None

    def __init__(self, folder: Path, seconds: float = math.inf, longest: float = math.inf) -> None:
        """The stretch lasts `seconds`, or if it is prolonged up to `longest`."""
        self._folder, self._seconds, self._longest = folder, seconds, longest
        self._aliases = Aliases()
        accountants.append(self)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.stop)
        # A child that multiprocessing forks runs no `atexit` function.
        util.register_after_fork(self, lambda meter: util.Finalize(None, meter.stop, exitpriority=0))
        around_benchmarks(self.leaving_out)
        prepare = profiler.profile._prepare_trace

        @functools.wraps(prepare)
        def prepare_trace(profile: Any) -> None:
            if profile is not self._profile:
                self.stop()
            prepare(profile)  # type: ignore[no-untyped-call]

        profiler.profile._prepare_trace = prepare_trace  # type: ignore[method-assign]

    def tick(self) -> None:
        """Call it before a launch. The first call starts the stretch."""
        if is_recording_here():
            return
        with self._lock:
            if self._until is None:
                self._until, self._latest = time.monotonic() + self._seconds, time.monotonic() + self._longest
                self._start()
            elif time.monotonic() > min(self._until, self._latest):
                self.stop()

    def prolong(self) -> None:
        """A kernel is launched for the first time, as a backward pass's are after it has compiled."""
        with self._lock:
            if self._until is not None and self._until > -math.inf:
                self._until = time.monotonic() + self._seconds

    def alias(self, binary: str, kernel: str) -> None:
        with self._lock:
            self._aliases.add(binary, kernel)

    def stop(self) -> None:
        with self._lock:
            self._until = -math.inf
            if self._keeper is not None:
                self._is_wanted.set()
                self._keeper.join(STOP_SECONDS)
            elif threading.current_thread() is threading.main_thread():
                self._finish()

    def _reset(self) -> None:
        self._lock, self._is_wanted = threading.RLock(), threading.Event()
        self._profile: Any = None
        self._keeper: threading.Thread | None = None
        self._until, self._latest = None, math.inf
        self._benchmarks: list[Span] = []

    def _start(self) -> None:
        """A profiler must end on the thread that began it, and only the main one is sure to live until the exit."""
        if threading.current_thread() is threading.main_thread():
            self._begin()
            return
        has_begun, device = threading.Event(), torch.cuda.current_device()

        def keep() -> None:
            torch.cuda.set_device(device)
            self._begin()
            has_begun.set()
            self._is_wanted.wait()
            self._finish()

        self._keeper = threading.Thread(target=keep, daemon=True)
        self._keeper.start()
        has_begun.wait(STOP_SECONDS)

    def _begin(self) -> None:
        try:
            self._profile = profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False)
            self._profile.__enter__()
        except Exception:
            # This build of torch cannot profile. Whoever reads the folder finds no time there.
            self._profile = None

    def _finish(self) -> None:
        profile, self._profile = self._profile, None
        # After a fault on the GPU nothing can be read. The program will meet that fault itself.
        with contextlib.suppress(RuntimeError, OSError):
            if profile is not None:
                profile.__exit__(None, None, None)
                ProgramTime.of(_kernels(profile, self._aliases), self._benchmarks).write(self._folder)

    @contextlib.contextmanager
    def leaving_out(self) -> Iterator[None]:
        """An autotuner's benchmarks are no work of the program's. Presets skip them, which must not pass for a gain."""
        self._wait()
        started = time.time_ns()
        try:
            yield
        finally:
            self._wait()
            self._benchmarks.append(Span(started, time.time_ns()))

    def _wait(self) -> None:
        if self._profile is not None and not is_recording_here():
            torch.cuda.synchronize()


def _kernels(profile: Any, aliases: Aliases) -> Iterator[Span]:
    for event in profile.kineto_results.events():
        is_work = event.device_type().name == "CUDA" and not event.is_user_annotation()
        if is_work and not event.name().startswith(("Memcpy HtoD", "Memcpy DtoH")):
            yield Span(event.start_ns(), event.start_ns() + event.duration_ns(), aliases[event.name()])
