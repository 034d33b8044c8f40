"""Steady-state times: launches replayed from graphs, in alternation, with a cold cache; and who disturbs them."""

import gc
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from lowtune.lowering.errors import LowtuneError
from lowtune.profiles.telemetry.card import NoTelemetry, other_processes
from lowtune.profiles.telemetry.watching import open_card

# A replay this long hides the few microseconds that starting it takes.
REPLAY_US = 2000
MAX_LAUNCHES = 128
# Under a hook that waits for the GPU, no head start is long enough.
MOST_HEAD_START = 512
# Copies of a launch's data together exceed the last-level cache this many times.
CACHE_MULTIPLE = 3
# AMD's Infinity Cache lies beyond the L2 that the driver reports.
AMD_LAST_LEVEL_BYTES = 256 * 2**20
# The GPU takes turns between processes about every 2 ms. A short replay fits inside one turn, and a long one does not.
SHORT_LAUNCHES, LONG_LAUNCHES, PROBE_ELEMENTS = 32, 1024, 2**22
SLOWDOWN = 1.4
ROUNDS = 3


def last_level_cache_bytes() -> int:
    level_two = int(torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size)
    return max(level_two, AMD_LAST_LEVEL_BYTES) if torch.version.hip else level_two


@dataclass
class Timer:
    """How this process times launches. A driver whose graphs fail leaves only events round direct launches."""

    uses_graphs: bool = True
    # Called before any work with a graph, since a fault in that may end the process.
    before_graph: Callable[[], None] = lambda: None


TIMER = Timer()


class Replay:
    """Launches that are timed together. They are recorded in a graph, so that the host's cost stays out of it."""

    def __init__(self, launches: Sequence[Callable[[], object]]) -> None:
        self.count = len(launches)
        # Triton unloads a binary once nothing refers to it, and the graph does not count.
        self._launches = launches
        self.graph = _recorded(launches) if TIMER.uses_graphs else None
        # With no graph: the passes over the evictor that keep the GPU busy until the host has queued every launch.
        self.head_start = 1

    def run(self) -> None:
        if self.graph is None:
            for launch in self._launches:
                launch()
        else:
            TIMER.before_graph()
            self.graph.replay()


def _recorded(launches: Sequence[Callable[[], object]]) -> torch.cuda.CUDAGraph:
    torch.cuda.synchronize()
    TIMER.before_graph()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    # The collector may free an older graph, which would ruin this recording.
    gc.disable()
    try:
        # Not `torch.cuda.graph`: that collects garbage and empties the allocator's cache each time.
        with torch.cuda.stream(stream):
            graph.capture_begin()
            try:
                for launch in launches:
                    launch()
            finally:
                graph.capture_end()
    finally:
        gc.enable()
    return graph


def require_sound_graphs(launch: Callable[[], object], fault: Callable[[Callable[[], object]], str | None]) -> None:
    """Raises `LowtuneError` if a launch is right alone and wrong in a graph. `fault` runs it and checks its output."""
    replay = Replay([launch])
    if (found := next(filter(None, (fault(replay.run) for _ in range(ROUNDS))), None)) and not fault(launch):
        raise LowtuneError(f"the kernel as shipped is wrong only in a graph: {found}")


class Stopwatch:
    def __init__(self, restore: Callable[[], None]) -> None:
        """`restore` puts back what the launches overwrite and then read; it runs outside the timed span."""
        self._restore = restore
        self._evictor = torch.zeros(2 * last_level_cache_bytes() // 4, device="cuda")
        self._order = random.Random(0)

    def alternate(self, replays: Sequence[Replay], rounds: int) -> list[list[float]]:
        """Microseconds per launch, for each replay and round. A first round warms up and is dropped."""
        spans: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in replays]
        for _ in range(1 + rounds):
            for index in self._order.sample(range(len(replays)), len(replays)):
                spans[index].append(self._enqueue(replays[index]))
        torch.cuda.synchronize()
        return [
            [1000 * start.elapsed_time(end) / replay.count for start, end in each[1:]]
            for replay, each in zip(replays, spans, strict=True)
        ]

    def _enqueue(self, replay: Replay) -> tuple[torch.cuda.Event, torch.cuda.Event]:
        while True:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
            self._restore()
            # Reading evicts the cache without leaving dirty lines for the timed launches to write back.
            for _ in range(replay.head_start):
                self._evictor.sum()
            start.record()
            replay.run()
            end.record()
            # A GPU that has already begun the span may have waited in it for the host.
            if replay.graph is not None or replay.head_start >= MOST_HEAD_START or not start.query():  # type: ignore[no-untyped-call]
                return start, end
            replay.head_start *= 2


def find_neighbours(stopwatch: Stopwatch) -> str | None:
    """A warning, if there are any. In a container the driver may list no process, so they are also felt for."""
    others = _listed_processes()
    who = f"another process ({', '.join(others)})" if others else "another process"
    if _takes_turns(stopwatch):
        return f"{who} is computing on this GPU, so these times are not to be trusted"
    return f"{who} has this GPU open, and would disturb the times if it computed" if others else None


def _listed_processes() -> list[str]:
    try:
        ids = other_processes(open_card()) or []
    except NoTelemetry:
        return []
    return list(dict.fromkeys("id unknown" if number is None else str(number) for number in ids))


def _takes_turns(stopwatch: Stopwatch) -> bool:
    probe = torch.zeros(PROBE_ELEMENTS, device="cuda")
    probe.neg_()
    short, long = stopwatch.alternate(
        [Replay([probe.neg_] * count) for count in (SHORT_LAUNCHES, LONG_LAUNCHES)], ROUNDS
    )
    return statistics.median(long) > SLOWDOWN * min(short)
