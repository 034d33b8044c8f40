"""The actor on a node. Its worker is an ordinary child process, so deadlines, kills and crashes are as at home."""

import contextlib
import hashlib
import os
import pickle
import shutil
import socket
from importlib import metadata
from pathlib import Path

import triton

from lowtune.files import scratch_folder
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.lowering.user_knob import KNOB_FILES
from lowtune.workers.cache import Cache, Files
from lowtune.workers.pool import COMPILER, worker_environment
from lowtune.workers.process import Failure, Worker, finished

CAPTURES = "captures"


def versions(arch: str) -> dict[str, str]:
    """What must be the same on every machine, for this target. A digest tells two checkouts apart."""
    walk = os.walk(Path(__file__).parents[1], followlinks=True)
    texts = [Path(folder, name).read_bytes() for folder, _, names in walk for name in names if name.endswith(".py")]
    digest = hashlib.sha256(b"".join(sorted(texts))).hexdigest()[:8]
    found = {"Triton": triton.__version__, "lowtune": f"{metadata.version('lowtune')} ({digest})", "ptxas": "none"}
    # A node's Triton may come without it.
    with contextlib.suppress(RuntimeError):
        found["ptxas"] = compiler_versions(arch)["ptxas"] or "none"
    return found


def relayed(call: bytes) -> bytes:
    """Calls and values pass the actor as bytes, which spares it torch and the user's code."""
    function, args = pickle.loads(call)
    return pickle.dumps(function(*args))


class Host:
    """Paths are relative to its scratch folder, in which the worker runs."""

    def introduce(self, arch: str) -> tuple[str, dict[str, str]]:
        return socket.gethostname(), versions(arch)

    def prepare(self, preload: str, knob_files: list[str]) -> None:
        self._cleanup = contextlib.ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        self._cache, self._is_compiler = Cache(self._folder / "cache"), preload == COMPILER
        environment = worker_environment(self._folder, self._cache) | {KNOB_FILES: os.pathsep.join(knob_files)}
        self._worker = Worker(environment, preload, self._folder)

    def write(self, name: str, offset: int, content: bytes) -> None:
        path = self._folder / name
        if name.startswith(f"{CAPTURES}/") and not path.parent.exists():
            # Captures are large, and a worker holds one at a time.
            shutil.rmtree(self._folder / CAPTURES, ignore_errors=True)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        with path.open("ab" if offset else "wb") as file:
            file.write(content)

    def lacking(self, binaries: list[str]) -> list[str]:
        self._cache.trim()
        return [name for name in binaries if not self._cache.has(name)]

    def store(self, binaries: dict[str, Files]) -> None:
        self._cache.store(binaries)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()

    def submit(self, call: bytes, seconds: float) -> None:
        self._worker.submit(relayed, call, seconds=seconds)

    def poll(self, seconds: float) -> tuple[bytes | Failure, bool, dict[str, Files]] | None:
        """Once the call has ended: its outcome, whether the worker lives, and the binaries that it made."""
        if not finished([self._worker], seconds):
            return None
        outcome, binaries = self._worker.result(), {}
        if self._is_compiler:
            binaries = self._cache.read(self._cache.names())
            self._cache.clear()
        return outcome, self._worker.is_running, binaries

    def close(self) -> None:
        self._worker.stop()
        self._cleanup.close()
