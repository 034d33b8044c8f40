"""A worker on a node, as the coordinator sees it."""

import pickle
from collections.abc import Callable
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from lowtune.cluster.link import Call, Cluster, Link
from lowtune.cluster.luggage import Luggage
from lowtune.workers.crew import DEVICE
from lowtune.workers.process import Failure, Worker


class RemoteWorker(Worker):
    """Its deadlines are kept on the node, so they do not run while files travel."""

    def __init__(self, cluster: Cluster, preload: str) -> None:
        super().__init__({}, preload)
        self._cache, self._is_running = cluster.cache, False
        self._luggage: list[Luggage] = []
        self.link = Link(cluster, preload)
        self.link.start()

    @property
    def is_running(self) -> bool:
        return self._is_running

    @property
    def is_available(self) -> bool:
        return self.link.is_ready

    @property
    def mask(self) -> None:
        return None

    def carry(self, path: Path) -> Path:
        self._luggage.append(Luggage.of(path))
        return Path(self._luggage[-1].place)

    def start(self) -> None:
        if not self._is_running:
            self.link.requests.put("start")
        self._is_running = True

    def stop(self) -> None:
        if self.is_busy:
            self._call.is_cancelled = True
            self._connection.close()
        if self._is_running:
            self.link.requests.put("stop")
        self._is_running, self.is_busy, self._calls = False, False, 0

    def submit(self, function: Callable[..., Any], *args: Any, seconds: float) -> None:
        self._take_on(function, *args)
        binaries = []
        if self._preload == DEVICE:
            binaries = self._cache.names() if self.wanted is None else [*self._cache.spared, *self.wanted]
        self._connection, bell = Pipe(duplex=False)
        self._call = Call(pickle.dumps((function, args)), seconds, not self._calls, self._luggage, binaries, bell)
        self._luggage, self._is_running, self.is_busy = [], True, True
        self._calls += 1
        self.link.requests.put(self._call)

    def result(self) -> Any:
        self._connection.poll(None)
        self._connection.close()
        self.is_busy, outcome = False, self._call.outcome
        if not self._call.has_survived:
            self.stop()
        return outcome if isinstance(outcome, Failure) else pickle.loads(outcome)
