"""A thread that keeps one actor on the cluster, and makes a remote worker's calls through it in their order."""

import contextlib
import hashlib
import math
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, Self

from lowtune.cluster.host import CAPTURES, Host, versions
from lowtune.launch.gpu import Gpu, current_gpu
from lowtune.lowering.errors import InputError
from lowtune.lowering.user_knob import knob_files
from lowtune.workers.cache import Cache
from lowtune.workers.pool import DEVICE, START_SECONDS
from lowtune.workers.process import MAX_LOSSES, Failure

# An actor answers at once, whatever its worker is doing. One that takes this long is lost.
SILENCE_SECONDS = 60
POLL_SECONDS, HEARTBEAT_SECONDS, CLOSE_SECONDS = 0.25, 2, 3
CHUNK_BYTES = 2**23


@dataclass(frozen=True)
class FileBundle:
    # Of the capture or the Python file, on the node.
    place: str
    # Each file's place there, and its path here.
    files: tuple[tuple[str, Path], ...]

    @classmethod
    def of(cls, path: Path) -> Self:
        name = hashlib.sha256(bytes(path)).hexdigest()[:16]
        if path.is_dir():
            place = f"{CAPTURES}/{name}"
            return cls(place, tuple((f"{place}/{each.name}", each) for each in path.iterdir() if each.is_file()))
        files = [path, *_imported_from(path.parent)]
        return cls(
            f"code/{name}/{path.name}", tuple((f"code/{name}/{each.relative_to(path.parent)}", each) for each in files)
        )

    def chunks(self) -> Iterator[tuple[str, int, bytes]]:
        """Each piece's file, offset and content."""
        for place, path in self.files:
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size or 1, CHUNK_BYTES):
                    yield place, offset, file.read(CHUNK_BYTES)


@dataclass
class Cluster:
    """What all links share."""

    ray: Any
    # Every binary passes through the coordinator's cache.
    cache: Cache
    # Gives the target's architecture, which may follow from the cluster's GPU.
    arch_for: Callable[[Gpu | None], str]
    has_gpus: bool
    knobs: list[FileBundle] = field(default_factory=lambda: [*map(FileBundle.of, knob_files())])
    # With their nodes, in the order in which they were found. The first sets the model.
    gpus: list[tuple[Gpu, str]] = field(default_factory=list)
    is_closing: bool = False


@dataclass
class Call:
    pickled: bytes
    seconds: float
    # A later call may need what earlier ones left in the worker, which a new actor lacks.
    is_first: bool = True
    bundles: list[FileBundle] = field(default_factory=list)
    binaries: list[str] = field(default_factory=list)
    # Closed once the outcome is there.
    bell: Connection | None = None
    outcome: bytes | Failure = field(default=Failure("absent", "its node was lost"))
    has_survived: bool = False
    is_cancelled: bool = False


class Link(threading.Thread):
    def __init__(self, cluster: Cluster, preload: str) -> None:
        super().__init__(daemon=True)
        self._cluster, self._preload = cluster, preload
        self.requests: queue.SimpleQueue[Call | Literal["start", "stop"]] = queue.SimpleQueue()
        self.is_ready = False
        # Why it has given up.
        self.refusal: str | None = None
        self._actor: Any = None
        self._is_prepared = self._is_new = False

    def run(self) -> None:
        false_starts = 0
        while not (self._cluster.is_closing or self.refusal):
            try:
                self._place()
                self.is_ready, false_starts = True, 0
                self._serve()
            except InputError as error:
                self.refusal = str(error)
            except Exception as error:
                # Ray's failures share no base class.
                if (false_starts := false_starts + 1) == MAX_LOSSES:
                    self.refusal = f"a node cannot start a worker; is lowtune installed there? {_gist(error)}"
            self.is_ready = False
            self._dismiss()
        while not self._cluster.is_closing:
            self._turn_away()
            time.sleep(POLL_SECONDS)

    def _place(self) -> None:
        cluster, is_device = self._cluster, self._preload == DEVICE
        self._actor = cluster.ray.remote(num_cpus=int(not is_device), num_gpus=int(is_device))(Host).remote()
        self._carried: set[str] = set()
        # This waits until the cluster has room. No target is known yet.
        node = self._check_versions("")
        self._ask(self._actor.prepare, self._preload, [each.place for each in cluster.knobs])
        self._is_prepared = True
        self._carry(cluster.knobs)
        if is_device:
            self._check_gpu(node)
        # Which ptxas counts depends on the target.
        while cluster.has_gpus and not (cluster.gpus or cluster.is_closing):
            time.sleep(POLL_SECONDS / 5)
        self._check_versions(cluster.arch_for(cluster.gpus[0][0] if cluster.gpus else None))
        self._is_new = True

    def _check_versions(self, arch: str) -> str:
        """Gives the node's name."""
        node, found = self._ask(self._actor.introduce, arch, patience=math.inf)
        for name, ours in versions(arch).items():
            if found.get(name) != ours:
                raise InputError(
                    f"the node {node} has {name} {found.get(name)}, and this machine has {ours}; install the same"
                )
        return str(node)

    def _check_gpu(self, node: str) -> None:
        self._make(call := Call(pickle.dumps((current_gpu, ())), START_SECONDS))
        if isinstance(call.outcome, Failure):
            raise RuntimeError(call.outcome.message)
        if (gpu := pickle.loads(call.outcome)) is None:
            raise InputError(f"Ray lists a GPU on the node {node}, but torch finds none there")
        self._cluster.gpus.append((gpu, node))
        first, home = self._cluster.gpus[0]
        if gpu != first:
            raise InputError(
                f"the cluster's GPUs differ: {home} has {first.model}, and {node} has {gpu.model}; "
                "a preset is for one model, so use a cluster that has only that one"
            )

    def _serve(self) -> None:
        asked_at = time.monotonic()
        while not self._cluster.is_closing:
            try:
                request = self.requests.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if time.monotonic() - asked_at < HEARTBEAT_SECONDS:
                    continue
                self._ask(self._actor.lacking, [])
            else:
                if isinstance(request, Call):
                    self._make(request)
                else:
                    self._ask(self._actor.start if request == "start" else self._actor.stop)
            asked_at = time.monotonic()

    def _make(self, call: Call) -> None:
        cache = self._cluster.cache
        try:
            self._carry(call.bundles)
            # This also shows that the actor was alive before the call.
            for name in self._ask(self._actor.lacking, call.binaries):
                self._ask(self._actor.store, cache.read([name]))
            if call.is_cancelled or (self._is_new and not call.is_first):
                return
            self._is_new = False
            self._ask(self._actor.submit, call.pickled, call.seconds)
            call.outcome = Failure("lost", "its node was lost")
            while not call.is_cancelled:
                if answer := self._ask(self._actor.poll, POLL_SECONDS):
                    cache.store(answer[2])
                    call.outcome, call.has_survived, _ = answer
                    return
        except Exception as error:
            # Before the bell, so that the next call goes elsewhere.
            self.is_ready = False
            assert isinstance(call.outcome, Failure)
            call.outcome = Failure(call.outcome.kind, f"{call.outcome.message}: {_gist(error)}")
            raise
        finally:
            if call.bell:
                call.bell.close()

    def _carry(self, bundles: list[FileBundle]) -> None:
        for each in bundles:
            if each.place not in self._carried:
                for chunk in each.chunks():
                    self._ask(self._actor.write, *chunk)
                if each.place.startswith(CAPTURES):
                    self._carried = {place for place in self._carried if not place.startswith(CAPTURES)}
                self._carried.add(each.place)

    def _ask(self, method: Any, *args: Any, patience: float = SILENCE_SECONDS) -> Any:
        ray, until = self._cluster.ray, time.monotonic() + patience
        answer = method.remote(*args)
        while not ray.wait([answer], timeout=POLL_SECONDS)[0]:
            if self._cluster.is_closing or time.monotonic() > until:
                raise TimeoutError(f"no answer in {patience:g} s")
            if not self.is_ready:
                self._turn_away()
        return ray.get(answer)

    def _turn_away(self) -> None:
        while not self.requests.empty():
            if isinstance(request := self.requests.get(), Call) and request.bell:
                request.bell.close()

    def _dismiss(self) -> None:
        """The worker dies with the actor in any case. Closing first removes its files."""
        with contextlib.suppress(Exception):
            if self._is_prepared:
                self._cluster.ray.wait([self._actor.close.remote()], timeout=CLOSE_SECONDS)
        with contextlib.suppress(Exception):
            self._cluster.ray.kill(self._actor)
        self._actor, self._is_prepared = None, False


def _gist(error: Exception) -> str:
    """Ray's messages hold whole tracebacks."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return next((line for line in reversed(lines) if "Error: " in line), lines[0])[:300]


def _imported_from(folder: Path) -> list[Path]:
    """The user's file has been run here, so the neighbours that it imports are among the modules."""
    found = []
    for name, module in [*sys.modules.items()]:
        stem = f"{folder}/{name.replace('.', '/')}"
        if (file := getattr(module, "__dict__", {}).get("__file__")) in (f"{stem}.py", f"{stem}/__init__.py"):
            found.append(Path(file))
    return found
