"""Follows the program's CUDA graphs: nothing may be copied while one is recorded, and a replay repeats launches."""

import functools
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Graphs:
    def __init__(self, on_replay: Callable[[Counter[str]], None]) -> None:
        self._recording: weakref.WeakSet[Any] = weakref.WeakSet()
        self._launches: weakref.WeakKeyDictionary[Any, Counter[str]] = weakref.WeakKeyDictionary()
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)
        _precede("capture_begin", self._begin)
        _precede("replay", lambda graph: on_replay(self._launches.get(graph, Counter())))
        end = torch.cuda.CUDAGraph.capture_end

        @functools.wraps(end)
        def capture_end(graph: Any) -> None:
            try:
                end(graph)
            finally:
                self._recording.discard(graph)

        torch.cuda.CUDAGraph.capture_end = capture_end  # type: ignore[method-assign,assignment]

    @contextmanager
    def held_off(self) -> Iterator[bool]:
        """Keeps a recording from starting, and tells whether none is under way. Any thread's copy would spoil one."""
        with self._lock:
            yield not (self._recording or is_recording_here())

    def note(self, launch: str) -> None:
        """The launch went into the graph that is being recorded."""
        for graph in list(self._recording)[:1]:
            self._launches[graph][launch] += 1

    def _begin(self, graph: Any) -> None:
        with self._lock:
            self._recording.add(graph)
            self._launches[graph] = Counter()

    def _new_lock(self) -> None:
        self._lock = threading.RLock()


def is_recording_here() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


def _precede(method: str, action: Callable[[Any], None]) -> None:
    original = getattr(torch.cuda.CUDAGraph, method)

    @functools.wraps(original)
    def wrapper(graph: Any, *args: Any, **kwargs: Any) -> Any:
        action(graph)
        return original(graph, *args, **kwargs)

    setattr(torch.cuda.CUDAGraph, method, wrapper)
