"""Keeps the workers' private compile cache small."""

import shutil
import time
from pathlib import Path

# More than can be compiled and not yet measured at one time.
KEPT_BINARIES = 128
TRIM_SECONDS = 2


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spared: set[Path] = set()
        self._trimmed_at = 0.0

    def clear(self) -> None:
        self._spared = set()
        self._remove(self._binaries())

    def spare_present(self) -> None:
        """These may be needed at any time, as a baseline is."""
        self._spared = set(self._binaries())

    def trim(self) -> None:
        """Cheap enough to call after every trial."""
        if time.monotonic() - self._trimmed_at < TRIM_SECONDS:
            return
        self._trimmed_at = time.monotonic()
        self._remove(sorted(self._binaries(), key=lambda folder: folder.stat().st_mtime)[:-KEPT_BINARIES])

    def _binaries(self) -> list[Path]:
        # Triton writes this file last, so a compilation under way is left alone.
        return list({index.parent for index in self.folder.glob("*/__grp__*")} - self._spared)

    def _remove(self, folders: list[Path]) -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
