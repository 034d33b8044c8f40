"""Follows the program's CUDA graphs: nothing may be copied while one is recorded, and a replay repeats launches."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lowtune.capture.undoing import after_fork, wrapped


class Graphs:
    def __init__(self, on_replay: Callable[[Counter[Any]], None]) -> None:
        self._recording: weakref.WeakSet[Any] = weakref.WeakSet()
        self._launches: weakref.WeakKeyDictionary[Any, Counter[Any]] = weakref.WeakKeyDictionary()
        self._new_lock()
        self._on_replay = on_replay

    @contextmanager
    def following(self) -> Iterator[None]:
        with (
            after_fork(self._new_lock),
            wrapped(torch.cuda.CUDAGraph, "capture_begin", self._begin),
            wrapped(torch.cuda.CUDAGraph, "capture_end", self._end),
            wrapped(torch.cuda.CUDAGraph, "replay", self._replay),
        ):
            yield

    @contextmanager
    def held_off(self) -> Iterator[bool]:
        """Keeps a recording from starting, and tells whether none is under way. Any thread's copy would spoil one."""
        with self._lock:
            yield not (self._recording or is_recording_here())

    def note(self, launch: Hashable) -> bool:
        """Tells whether the launch goes into a graph that is being recorded, and if so counts it there."""
        recording = list(self._recording)[:1] if self._recording and is_recording_here() else []
        for graph in recording:
            self._launches[graph][launch] += 1
        return bool(recording)

    def _begin(self, begin: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            self._recording.add(graph)
            self._launches[graph] = Counter()
        return begin(graph, *args, **kwargs)

    def _end(self, end: Callable[..., Any], graph: Any) -> Any:
        try:
            return end(graph)
        finally:
            self._recording.discard(graph)

    def _replay(self, replay: Callable[..., Any], graph: Any) -> Any:
        self._on_replay(self._launches.get(graph, Counter()))
        return replay(graph)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()


def is_recording_here() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]
