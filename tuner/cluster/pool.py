"""Joins a Ray cluster, and adds its free cores and GPUs to a pool."""

import contextlib
import importlib
import logging
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import Pipe
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from lowtune.cluster.link import CLOSE_SECONDS, POLL_SECONDS, Call, Cluster, FileBundle, Link
from lowtune.launch.gpu import Gpu
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.workers.pool import COMPILER, DEVICE, MAX_COMPILERS, START_SECONDS, WorkerPool
from lowtune.workers.process import Arguments, Failure, Worker
from lowtune.workers.turns import waiting

# Once work can begin, the other workers get this long to show a fault. They may still join later.
STRAGGLER_SECONDS = 20
# By itself, Ray tries for many minutes.
REACH_SECONDS, JOIN_SECONDS = 5, 30
# Ray reads these as it is imported.
_SWITCHES = {
    # Otherwise any call without a connection starts a cluster.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Otherwise Ray swaps a loopback address for the one by which this machine reaches a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class RemoteWorker(Worker):
    """Its deadlines are kept on the node, so they do not run while files travel."""

    def __init__(self, cluster: Cluster, preload: str) -> None:
        super().__init__({}, preload)
        self._cache, self._is_running = cluster.cache, False
        self._bundles: list[FileBundle] = []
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
        self._bundles.append(FileBundle.of(path))
        return Path(self._bundles[-1].place)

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

    def submit(self, function: Callable[[*Arguments], object], *args: *Arguments, seconds: float) -> None:
        self._take_on(function, *args)
        binaries = []
        if self._preload == DEVICE:
            binaries = self._cache.names() if self.wanted is None else [*self._cache.spared, *self.wanted]
        self._connection, bell = Pipe(duplex=False)
        self._call = Call(pickle.dumps((function, args)), seconds, not self._calls, self._bundles, binaries, bell)
        self._bundles, self._is_running, self.is_busy = [], True, True
        self._calls += 1
        self.link.requests.put(self._call)

    def result(self) -> Any:
        with waiting():
            self._connection.poll(None)
        self._connection.close()
        self.is_busy, outcome = False, self._call.outcome
        if not self._call.has_survived:
            self.stop()
        return outcome if isinstance(outcome, Failure) else pickle.loads(outcome)


@contextlib.contextmanager
def ray_pool(
    pool: WorkerPool,
    address: str,
    compilers: int | None,
    warn: Callable[[str], None],
    arch_for: Callable[[Gpu | None], str],
) -> Iterator[Gpu | None]:
    """Gives the cluster's model of GPU. If it has none, the pool keeps its own device worker."""
    with joined(address) as ray:
        total, free = ray.cluster_resources(), ray.available_resources()
        cores, gpus = (max(int(free.get(name, 0)), int(total.get(name, 0) >= 1)) for name in ("CPU", "GPU"))
        if not (cores or gpus):
            raise InputError(f"the Ray cluster at {address} offers no CPU and no GPU")
        cluster = Cluster(ray, pool.cache, arch_for, has_gpus=bool(gpus))
        compiling = [RemoteWorker(cluster, COMPILER) for _ in range(min(cores, compilers or MAX_COMPILERS))]
        devices = [RemoteWorker(cluster, DEVICE) for _ in range(gpus)]
        workers = [*compiling, *devices]
        try:
            _wait_for(devices or compiling, workers, "GPU" if devices else "CPU")
            pool.compilers += compiling
            pool.devices = [*devices] or pool.devices
            yield cluster.gpus[0][0] if devices else None
            for refusal in dict.fromkeys(filter(None, (worker.link.refusal for worker in workers))):
                warn(f"a worker was left out: {refusal}")
        finally:
            cluster.is_closing = True
            until = time.monotonic() + 2 * CLOSE_SECONDS
            for worker in workers:
                worker.link.join(max(0, until - time.monotonic()))


def _wait_for(needed: list[RemoteWorker], workers: list[RemoteWorker], resource: str) -> None:
    until = time.monotonic() + START_SECONDS
    while time.monotonic() < until and not all(worker.is_available for worker in workers):
        for refusal in filter(None, (worker.link.refusal for worker in workers)):
            raise InputError(refusal)
        if any(worker.is_available for worker in needed):
            until = min(until, time.monotonic() + STRAGGLER_SECONDS)
        time.sleep(POLL_SECONDS / 5)
    if not any(worker.is_available for worker in needed):
        raise LowtuneError(f"no {resource} of the cluster came free in {START_SECONDS} s; see `ray status`")


@contextlib.contextmanager
def joined(address: str) -> Iterator[Any]:
    """The `ray` module, connected."""
    place = _host_and_port(address)
    ray = _import_ray()
    if place:
        try:
            socket.create_connection(place, REACH_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot reach a Ray cluster at {address}: {error}; is it running?") from None
    # Ray announces a lost node on standard output, which may hold our JSON.
    with contextlib.redirect_stdout(sys.stderr):
        with _switched():
            _join(ray, address)
        try:
            yield ray
        finally:
            ray.shutdown()


def _host_and_port(address: str) -> tuple[str, int] | None:
    if address == "auto":
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"ray://{address}")
        if parts.scheme == "ray" and parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    raise InputError(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not '{address}'")


def _import_ray() -> Any:
    try:
        with _switched():
            return importlib.import_module("ray")
    except ImportError as error:
        raise InputError(f"--ray needs Ray ({error}); install lowtune's extra, `lowtune[ray]`") from None


def _switched() -> contextlib.AbstractContextManager[object]:
    """Only for a moment: the user's program may use Ray itself, and must not inherit the switches."""
    return mock.patch.dict(os.environ, {**_SWITCHES, **os.environ, "RAY_USAGE_STATS_ENABLED": "0"})


def _join(ray: Any, address: str) -> None:
    errors: list[str] = []

    def join() -> None:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            # Ray's failures share no base class.
            errors.append(" ".join(str(error).split())[:600])

    thread = threading.Thread(target=join, daemon=True)
    thread.start()
    thread.join(JOIN_SECONDS)
    if thread.is_alive() or errors:
        # Ray waits for a node on this machine, and does not say so.
        cure = "" if "://" in address else "; from a machine that is none of its nodes, use ray://HOST:10001"
        reason = errors[0] if errors else f"no answer in {JOIN_SECONDS} s{cure}"
        raise InputError(f"cannot join the Ray cluster at {address}: {reason}")
