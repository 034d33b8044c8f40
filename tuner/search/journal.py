"""Optuna's journal, for a study with one writer."""

import json
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend


class Journal(BaseJournalBackend):
    """Writes the file that `JournalFileBackend` reads.

    That one locks, syncs and reads the file for each parameter of each trial. A search resumes from its checkpoint,
    so it needs none of that.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unread: list[dict[str, Any]] = []
        self._first_unread = 0
        self._unwritten: list[str] = []

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._unread += logs
        self._unwritten += [json.dumps(log, separators=(",", ":")) + "\n" for log in logs]

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        del self._unread[: log_number_from - self._first_unread]
        self._first_unread = log_number_from
        return self._unread[:]

    def flush(self) -> None:
        with self._path.open("a") as file:
            file.writelines(self._unwritten)
        self._unwritten.clear()
