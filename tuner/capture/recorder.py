"""Runs inside the user's program, and saves each distinct launch once."""

import fnmatch
import hashlib
import json
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner

from lowtune.capture.absent_driver import AbsentDriver
from lowtune.capture.snapshot import Snapshot
from lowtune.files import file_stem
from lowtune.launch.arguments import leaves, tensor_of
from lowtune.launch.call import Launch
from lowtune.launch.identity import source_hash
from lowtune.launch.intercept import Intercepted, intercept, last_keywords
from lowtune.launch.match import describe
from lowtune.launch.settings import Plain, plain
from lowtune.launch.wrappers import AutotuneLayer, Layer
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.targets import Target, find_target

# A kernel whose sizes change at every step would otherwise fill the disk.
LAUNCHES_PER_KERNEL = 16
EVENTS = "events.jsonl"


def record(folder: str, patterns: list[str], target: str) -> None:
    intercept(Recorder(Path(folder), patterns, find_target(target)))


class Recorder:
    def __init__(self, folder: Path, patterns: list[str], target: Target) -> None:
        self._folder, self._patterns = folder, patterns
        self._lock = threading.Lock()
        self._seen: set[str] = set()
        self._told: set[tuple[str, str | None]] = set()
        self._counts: Counter[str] = Counter()
        # Not `is_available`, which would keep a program that forks from using CUDA in its children.
        self._has_gpu = torch.cuda.device_count() > 0
        self._skipped_a_launch = False
        if not self._has_gpu:
            triton.runtime.driver.set_active(AbsentDriver(target))

    def __call__(self, stopped: Intercepted) -> Any:
        name = stopped.kernel.__name__
        self._tell(name, None)
        has_real_values = not self._skipped_a_launch
        snapshot = None
        # Whatever goes wrong in a capture, the program must run on.
        try:
            snapshot = self._snapshot(stopped.launch())
        except Exception as error:
            self._tell(name, _reason(error))
        result = None
        if self._has_gpu:
            result = stopped.proceed()
        else:
            self._skip(stopped)
        if snapshot is not None:
            try:
                self._save(stopped, snapshot, has_real_values)
            except Exception as error:
                self._tell(name, _reason(error))
        return result

    def _snapshot(self, launch: Launch) -> Snapshot | None:
        name = launch.kernel.__name__
        if self._patterns and not any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns):
            return None
        grid = None if callable(launch.grid) else [int(size) for size in launch.grid]
        identity = json.dumps([name, source_hash(launch.kernel), describe(launch), grid, len(launch.layers)])
        if identity in self._seen or (grid and 0 in grid):
            return None
        if launch.kernel.is_gluon():
            raise LowtuneError("it is a Gluon kernel, whose author has chosen the lowering")
        if self._has_gpu and torch.cuda.is_current_stream_capturing():
            raise LowtuneError("it was launched while a graph was being recorded, when nothing may be copied")
        for argument, value in leaves(launch.keywords):
            if hasattr(value, "data_ptr") and tensor_of(value) is None:
                raise LowtuneError(f"{argument} is a {type(value).__name__}, and only torch tensors can be saved")
        with self._lock:
            if identity in self._seen:
                return None
            if self._counts[name] >= LAUNCHES_PER_KERNEL:
                raise LowtuneError(f"only its first {LAUNCHES_PER_KERNEL} distinct launches are kept")
            self._seen.add(identity)
            self._counts[name] += 1
        folder = self._folder / f"{file_stem(name)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        return None if folder.exists() else Snapshot(launch, folder)

    def _skip(self, stopped: Intercepted) -> None:
        """With no GPU the author's autotuner cannot time anything, so its first config stands."""
        self._skipped_a_launch = True
        for wrapper, survivors in _surviving_configs(stopped):
            wrapper.best_config = survivors[0]

    def _save(self, stopped: Intercepted, snapshot: Snapshot, has_real_values: bool) -> None:
        launch, passed = stopped.launch(), last_keywords()
        autotuners = _surviving_configs(stopped)
        shipped = {key: value for wrapper, _ in autotuners for key, value in _values(wrapper.best_config).items()}
        # The hooks have run already; a second run would undo the kernel's work.
        call = replace(launch, layers=tuple(map(_without_hooks, launch.layers))).resolve(shipped)
        for key, value in (passed or {}).items() if stopped.wrappers else ():
            expected = call.keywords.get(key, value if key in ("grid", "warmup") else ())
            is_same = expected is value if tensor_of(value) is not None else plain(expected) == plain(value)
            if not is_same:
                raise LowtuneError(f"a wrapper sets {key} in a way that lowtune cannot repeat")
        snapshot.write(
            launch,
            call.grid,
            shipped=shipped,
            author_configs=[_values(config) for _, survivors in autotuners for config in survivors],
            configs_are_tied=any(
                wrapper.early_config_prune or len({config.pre_hook for config in wrapper.configs}) > 1
                for wrapper, _ in autotuners
            ),
            has_real_values=has_real_values,
        )

    def _tell(self, kernel: str, refusal: str | None) -> None:
        if (kernel, refusal) not in self._told:
            self._told.add((kernel, refusal))
            with (self._folder / EVENTS).open("a", encoding="utf-8") as events:
                events.write(json.dumps({"kernel": kernel, "refusal": refusal}) + "\n")


def _surviving_configs(stopped: Intercepted) -> list[tuple[Any, list[Any]]]:
    """Each autotuner, with the configs that its own pruning leaves for this launch."""
    found = []
    positional = dict(zip(stopped.kernel.arg_names, stopped.args, strict=False))
    kwargs = dict(stopped.kwargs)
    for wrapper in stopped.wrappers:
        if not isinstance(wrapper, Autotuner):
            for name, heuristic in wrapper.values.items():
                kwargs[name] = heuristic(positional | kwargs)
            continue
        before, wrapper.nargs = getattr(wrapper, "nargs", None), positional
        survivors = list(wrapper.prune_configs(kwargs) if len(wrapper.configs) > 1 else wrapper.configs)
        wrapper.nargs = before
        found.append((wrapper, survivors))
        kwargs |= survivors[0].all_kwargs()
    return found


def _without_hooks(layer: Layer) -> Layer:
    if not isinstance(layer, AutotuneLayer):
        return layer
    return AutotuneLayer([triton.Config(**{**vars(config), "pre_hook": None}) for config in layer.configs])


def _values(config: Any) -> dict[str, Plain]:
    return {key: plain(value) for key, value in config.all_kwargs().items()}


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, LowtuneError) else f"{type(error).__name__}: {error}"
