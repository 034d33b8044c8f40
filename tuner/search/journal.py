"""A copy of the study on disk, for Optuna's own tools."""

import json
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage


class Journal(BaseJournalBackend):
    """Writes the file that `JournalFileBackend` reads.

    That one locks, syncs and reads the file for each parameter of each trial. A search resumes from its checkpoint,
    so it needs none of that.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unread: list[dict[str, Any]] = []
        self._first_unread = 0
        self._study = optuna.create_study(storage=JournalStorage(self))

    def add(self, trial: optuna.trial.FrozenTrial) -> None:
        self._study.add_trial(trial)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._path.open("a") as file:
            file.writelines(json.dumps(log, separators=(",", ":")) + "\n" for log in logs)
        # The storage would keep a copy of every distribution for each trial, and nobody asks it for them.
        self._unread += [log | {"params": {}, "distributions": {}} for log in logs]

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        del self._unread[: log_number_from - self._first_unread]
        self._first_unread = log_number_from
        return self._unread[:]
