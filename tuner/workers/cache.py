"""Keeps the workers' private compile cache small, and moves its binaries between machines."""

import contextlib
import json
import math
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

# More than can be compiled and not yet measured at one time.
KEPT_BINARIES = 128
TRIM_SECONDS = 2
LONGEST_COMPILE_SECONDS = 900
# Triton writes this file last. It holds the absolute paths of a binary's other files.
INDEX = "__grp__"

Files = dict[str, bytes]


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # How many searches use it at once. Each spares and keeps its own binaries, by its thread.
        self.searches = 1
        self._baselines: dict[int, set[Path]] = {}
        self._kept: dict[int, Collection[str]] = {}
        self._trimmed_at, self._ahead_since = 0.0, math.inf

    def clear(self) -> None:
        """Binaries that were made since `work_ahead` stay, and so do all while another search may need them."""
        since, self._ahead_since = self._ahead_since, math.inf
        self._baselines.pop(threading.get_ident(), None)
        if self.searches == 1:
            self._remove([folder for folder in self._binaries() if folder.stat().st_mtime < since])

    def work_ahead(self) -> None:
        self._ahead_since = time.time()

    def spare(self, name: str) -> None:
        """This binary may be needed at any time, as a baseline is."""
        self._baselines.setdefault(threading.get_ident(), set()).add(self.folder / name)

    def trim(self, compile_seconds: float = LONGEST_COMPILE_SECONDS, keep: Collection[str] = ()) -> None:
        """Cheap enough to call after every trial. No compilation under way is older than `compile_seconds`."""
        self._kept[threading.get_ident()] = keep
        if time.monotonic() - self._trimmed_at < TRIM_SECONDS:
            return
        self._trimmed_at = time.monotonic()
        old = sorted(self._binaries(), key=lambda folder: folder.stat().st_mtime)[: -KEPT_BINARIES * self.searches]
        self._remove([folder for folder in old if not any(folder.name in each for each in self._kept.values())])
        # A compilation that failed, or was given up, leaves its first stages behind.
        begun = {file.parent for file in self.folder.glob("*/*.source")} - {*self._binaries(), *self._spared}
        self._remove([folder for folder in begun if folder.stat().st_mtime < time.time() - compile_seconds])

    @property
    def _spared(self) -> set[Path]:
        return set().union(*self._baselines.values())

    @property
    def spared(self) -> list[str]:
        return [folder.name for folder in self._spared]

    def names(self) -> list[str]:
        return [*self.spared, *(folder.name for folder in self._binaries())]

    def has(self, name: str) -> bool:
        return any((self.folder / name).glob(f"{INDEX}*"))

    def read(self, names: Iterable[str]) -> dict[str, Files]:
        """Those of these binaries that are still there."""
        found = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                for index in (self.folder / name).glob(f"{INDEX}*"):
                    files = [*json.loads(index.read_bytes())["child_paths"], index.name]
                    found[name] = {file: (index.parent / file).read_bytes() for file in files}
        return found

    def store(self, binaries: Mapping[str, Files]) -> None:
        """Takes in what another cache has read."""
        for name, files in binaries.items():
            (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
            *others, index = files
            paths = json.dumps({"child_paths": {file: str(folder / file) for file in others}}).encode()
            # It may be trimmed meanwhile.
            with contextlib.suppress(FileNotFoundError):
                for file, content in (files | {index: paths}).items():
                    (draft := folder / f"tmp.{uuid.uuid4()}").write_bytes(content)
                    draft.replace(folder / file)

    def _binaries(self) -> list[Path]:
        # A compilation under way has no index yet, and is left alone.
        return list({index.parent for index in self.folder.glob(f"*/{INDEX}*")} - self._spared)

    def _remove(self, folders: list[Path]) -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
