"""Runs inside the user's program: counts and times its launches, and saves those that the census asks for."""

import atexit
import contextlib
import fnmatch
import functools
import json
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from lowtune import frontends
from lowtune.capture.absent_gpu import answer_queries
from lowtune.capture.census import KEPT_LAUNCHES, KERNEL_CAPTURES, Census, Distinct
from lowtune.capture.clock import Clock
from lowtune.capture.extent import EVENTS, STARTED, Extent, announced_target
from lowtune.capture.graphs import Graphs, is_recording_here
from lowtune.capture.meter import Meter
from lowtune.capture.protection.guard import Guard
from lowtune.capture.sharing import SharedStorages
from lowtune.capture.snapshot import Snapshot
from lowtune.capture.store import PRIVATE_FILE, Capture
from lowtune.capture.undoing import after_fork
from lowtune.capture.usage import Ledger
from lowtune.frontends.intercepted import Intercepted, pick_first_configs, shipped_call
from lowtune.frontends.interface import COMPILED, Handler, Launchable, Run, run_as_shipped, thread
from lowtune.launch.arguments import tensors
from lowtune.launch.call import Launch, signature_of
from lowtune.launch.family import Outline
from lowtune.launch.identity import source_hash
from lowtune.launch.presence import has_gpu
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.triton_compat.launching import AbsentDriver, standing_in, watch_launches

# The program's other kernels are timed until this long after the last new one, since the profiler keeps each record.
METER_SECONDS, LONGEST_METER_SECONDS = 20, 300
# How long a process waits for a time that it may have no later chance to read.
WAIT_SECONDS = 0.5
IN_GRAPH = "it was launched only while a graph was being recorded, when nothing may be copied"
TOO_MANY = f"only {KERNEL_CAPTURES} launches of one kernel are kept"
PRECOMPILED = "it was launched as a binary, as after `warmup`, which no preset can reach"

_source_hash = functools.lru_cache(maxsize=1024)(source_hash)


def record(folder: str, patterns: list[str], guard: dict[str, Any], extent: dict[str, Any], disk_reserve: int) -> None:
    # A detached process may outlive the command and its folder, and then runs as shipped.
    if Path(folder).exists():
        place, span = Path(folder), Extent(**extent)
        meter = Meter(place, METER_SECONDS, min(LONGEST_METER_SECONDS, (span.capture_time or math.inf) / 2))
        frontends.install(Recorder(place, patterns, Guard(place, **guard), span, disk_reserve, meter))


def is_wanted(kernel: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatch.fnmatchcase(kernel, pattern) for pattern in patterns)


class Protection(Protocol):
    """Keeps the values of skipped launches out of the user's files."""

    def start(self) -> None:
        """The process has no GPU."""

    def stop(self) -> None:
        """It has one after all, or the capture is over."""

    def protect(self) -> None:
        """A launch was skipped, and is about to return."""


class Recorder(Handler):
    """It changes the process from its construction until `close`. A meter cannot be taken back."""

    captures = True

    def __init__(
        self,
        folder: Path,
        patterns: Sequence[str],
        guard: Protection,
        extent: Extent,
        disk_reserve: int,
        meter: Meter | None = None,
    ) -> None:
        self._folder, self._patterns, self._extent, self._disk_reserve = folder, patterns, extent, disk_reserve
        self._guard, self._meter = guard, meter
        self._told: set[str] = set()
        self._has_gpu = has_gpu()
        self._skipped_a_launch = self._has_started = False
        self._clock, self._graphs = Clock(), Graphs(self._replayed)
        self._start_counting()
        with contextlib.ExitStack() as changes:
            self._absence = changes.enter_context(contextlib.ExitStack())
            if not self._has_gpu:
                self._absence.enter_context(standing_in(AbsentDriver(announced_target(folder))))
                self._absence.enter_context(answer_queries(announced_target(folder)))
                guard.start()
                self._absence.callback(guard.stop)
            changes.enter_context(self._clock.running())
            changes.enter_context(self._graphs.following())
            changes.enter_context(after_fork(self._start_counting))
            changes.callback(atexit.unregister, atexit.register(self._collect_times, WAIT_SECONDS))
            changes.callback(self._collect_times, WAIT_SECONDS)
            changes.enter_context(watch_launches(self._notice_binary))
            self._changes = changes.pop_all()

    def close(self) -> None:
        """Call it after `frontends.remove`."""
        self._changes.close()

    def _start_counting(self) -> None:
        self._lock = threading.RLock()
        self._ledger = Ledger(self._folder)
        self._census, self._shared = Census(), SharedStorages(self._folder, PRIVATE_FILE)
        self._calls: Counter[str] = Counter()
        self._clock.forget()

    def redirect(self, launched: Launchable) -> Run:
        if self._meter:
            self._meter.prolong()
        if launched.graph:
            return self._redirect_in_graph(launched)

        def run(*args: Any, **kwargs: Any) -> Any:
            if thread.is_inside or kwargs.get("warmup") or "grid" not in kwargs:
                return launched.run(*args, **kwargs)
            return self._intercept(Intercepted(launched, args, kwargs))

        return run

    def _redirect_in_graph(self, launched: Launchable) -> Run:
        from lowtune.frontends.graph_kernel import GraphIntercepted

        # A profile of the program shows Inductor's name.
        if self._patterns and is_wanted(launched.graph.own_name, self._patterns):
            self._patterns = [*self._patterns, launched.kernel.__name__]
        if (refusal := launched.graph.refusal) and is_wanted(launched.kernel.__name__, self._patterns):
            self._tell(COMPILED, refusal)

        def run(*args: Any, **kwargs: Any) -> Any:
            if thread.is_inside or kwargs.keys() != {"stream"}:
                return run_as_shipped(launched.run, *args, **kwargs)
            return self._intercept(GraphIntercepted(launched, args, kwargs))

        return run

    def unreachable(self, kernel: str, reason: str) -> None:
        if kernel == COMPILED or is_wanted(kernel, self._patterns):
            self._tell(kernel, reason)

    def _intercept(self, stopped: Intercepted) -> Any:
        try:
            return run_as_shipped(self._capture, stopped)
        finally:
            # Holding on to the arguments would keep the program's tensors alive.
            thread.last_keywords = None
            # This may end the program, so the launch is saved first.
            if self._skipped_a_launch:
                self._guard.protect()

    def _capture(self, stopped: Intercepted) -> Any:
        kernel, has_real_values = stopped.launched.kernel.__name__, not self._skipped_a_launch
        distinct = snapshot = None
        with self._harmless(kernel):
            stopped_at = stopped.through_autotuner() or stopped
            self._notice_gpu(launch := stopped_at.launch())
            if not (stopped.launched.graph and stopped.launched.graph.refusal):
                distinct = self._count(launch, is_direct=stopped_at is not stopped)
        if distinct:
            with self._harmless(kernel, distinct.name):
                snapshot = self._snapshot(launch, distinct)
        try:
            result = self._run(stopped, distinct)
        except BaseException:
            # The program may catch this, and launch again.
            if distinct and snapshot:
                distinct.is_settled = False
            raise
        if distinct and snapshot:
            with self._harmless(kernel, distinct.name):
                self._save(stopped_at, snapshot, distinct, has_real_values)
        self._collect_times(WAIT_SECONDS if snapshot else 0)
        return result

    def _notice_gpu(self, launch: Launch) -> None:
        """A worker process may be shown its GPU only after its imports."""
        if not self._has_gpu and any(tensor.is_cuda for tensor in tensors(launch.keywords).values()):
            self._has_gpu = True
            self._absence.close()

    def _count(self, launch: Launch, is_direct: bool) -> Distinct | None:
        """None for a launch that the user has not asked for, or that does nothing."""
        kernel = launch.kernel.__name__
        self._tell(kernel)
        if not (self._is_time() and is_wanted(kernel, self._patterns)):
            return None
        if 0 in ((outline := Outline.of(launch, signature_of(launch))).grid or ()):
            return None
        with self._lock:
            self._calls[kernel] += 1
            if self._calls[kernel] <= self._extent.skip:
                return None
            distinct = self._census.distinct(kernel, _source_hash(launch.kernel), outline)
        first = distinct.family.saved[0] if distinct.family.saved else distinct
        for name in (name for name, value in outline.integers.items() if value != distinct.family.integers[name]):
            self._tell(kernel, launch=first.name, varied=name)
        if is_direct:
            self._tell(kernel, launch=first.name, is_direct=True)
        if is_recording_here():
            self._graphs.note(distinct.name)
        else:
            self._add(distinct, 1)
        return distinct

    def _is_time(self) -> bool:
        """Whether the capture has begun. All the program's processes go by the first launch of any."""
        if not self._has_started:
            extent, mark = self._extent, self._folder / STARTED
            if extent.start_after and not mark.exists():
                mark.touch()
            is_late = not extent.start_after or time.time() - mark.stat().st_mtime >= extent.start_after
            self._has_started = mark.exists() if extent.start_on_signal else is_late
        return self._has_started

    def _snapshot(self, launch: Launch, distinct: Distinct) -> Snapshot | None:
        with self._graphs.held_off() as may_copy:
            family, folder = distinct.family, self._folder / distinct.name
            if may_copy and self._has_gpu and self._meter:
                self._meter.tick()
            if distinct.is_settled and not (may_copy and distinct.has_grown(launch.keywords)):
                return None
            if distinct not in family.saved:
                if not family.wants(distinct, self._census.captures[distinct.kernel]):
                    distinct.counted_as = family.nearest(distinct.sizes).name
                    self._add(distinct, 0)
                    if len(family.launches) < KEPT_LAUNCHES:
                        self._tell(distinct.kernel, launch=distinct.name, is_passed=True)
                    return None
                if self._census.captures[distinct.kernel] >= KERNEL_CAPTURES:
                    raise LowtuneError(TOO_MANY)
            if not may_copy:
                raise LowtuneError(IN_GRAPH)
            distinct.is_settled = True
            if distinct not in family.saved and folder.exists():
                # Another process of the program has saved it.
                self._saved(distinct, Capture(folder).size)
                return None
            snapshot = Snapshot(launch, folder, self._shared, self._disk_reserve)
            distinct.take(launch.keywords)
            return snapshot

    def _run(self, stopped: Intercepted, distinct: Distinct | None) -> Any:
        if not self._has_gpu:
            self._skipped_a_launch = True
            return pick_first_configs(stopped)
        graph = stopped.launched.graph
        if distinct is None or not distinct.is_due_for_timing or (graph and not graph.is_settled):
            return stopped.launched.run(*stopped.args, **stopped.kwargs)
        listener = functools.partial(self._timed, distinct)
        with self._clock.around(listener) if graph else self._clock.timing(stopped.launched.wrappers, listener):
            return stopped.launched.run(*stopped.args, **stopped.kwargs)

    def _save(self, stopped: Intercepted, snapshot: Snapshot, distinct: Distinct, has_real_values: bool) -> None:
        with self._graphs.held_off() as may_copy:
            if not may_copy:
                distinct.is_settled = False
                raise LowtuneError(IN_GRAPH)
            call, fields = shipped_call(stopped)
            if 0 in call.grid:
                distinct.is_settled = False
                return
            self._saved(distinct, snapshot.write(stopped.launch(), call, has_real_values=has_real_values, **fields))

    def _saved(self, distinct: Distinct, size: int) -> None:
        if distinct not in distinct.family.saved:
            distinct.family.saved.append(distinct)
            distinct.family.saved_bytes += size
            self._census.captures[distinct.kernel] += 1
            distinct.counted_as = distinct.name
            self._add(distinct, 0)

    def _add(self, distinct: Distinct, count: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            distinct.count += count
            total_us = distinct.count * distinct.typical_us
            distinct.row = self._ledger.write(distinct.row, distinct.counted_as, distinct.count, total_us)

    def _timed(self, distinct: Distinct, time_us: float) -> None:
        with self._lock:
            distinct.timed(time_us)
            self._add(distinct, 0)

    def _replayed(self, counts: Counter[str]) -> None:
        for name in counts.keys() & self._census.launches.keys():
            self._add(self._census.launches[name], counts[name])

    def _collect_times(self, seconds: float) -> None:
        # After a fault on the GPU no event can be read. The program will meet that fault itself.
        with self._graphs.held_off() as may_ask, contextlib.suppress(RuntimeError):
            if may_ask:
                self._clock.collect(seconds)

    def _notice_binary(self, kernel: str) -> None:
        if not thread.is_inside:
            self.unreachable(kernel, PRECOMPILED)

    @contextlib.contextmanager
    def _harmless(self, kernel: str, launch: str = "") -> Iterator[None]:
        """Whatever goes wrong in a capture, the program must run on."""
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, LowtuneError) else f"{type(error).__name__}: {error}"
            self._tell(kernel, reason, launch)

    def _tell(self, kernel: str, refusal: str | None = None, launch: str = "", **notes: object) -> None:
        line = json.dumps({"kernel": kernel, "refusal": refusal, "launch": launch, **notes}) + "\n"
        if line not in self._told:
            self._told.add(line)
            with contextlib.suppress(OSError), (self._folder / EVENTS).open("a", encoding="utf-8") as events:
                events.write(line)
