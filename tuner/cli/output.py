"""Standard output holds the answer alone; everything else goes to standard error."""

import functools
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lowtune.observer import Observer, Progress

if TYPE_CHECKING:
    from rich import progress

LOG_INTERVAL_SECONDS = 5


def warn(message: str) -> None:
    print(f"lowtune: warning: {message}", file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def print_rows(rows: dict[str, object], indent: str = "  ") -> None:
    width = max(map(len, rows), default=0)
    for name, value in rows.items():
        print(f"{indent}{name:<{width}}  {value}")


class Terminal(Observer):
    def warn(self, message: str) -> None:
        warn(message)

    def note(self, message: str) -> None:
        print(message, file=sys.stderr)

    @contextmanager
    def searching(self, title: str, is_measured: bool) -> Iterator[Progress]:
        """A live line on a terminal, and a line now and then in a log."""
        bar, started = self._bar, time.monotonic()
        task, logged = bar.add_task(f"{title}: preparing the baseline", total=1), started

        def update(trials: int, best: float, seconds_left: float) -> None:
            nonlocal logged
            now = time.monotonic()
            standing = f"{1 / best:.2f}x, unconfirmed" if is_measured else f"score {best:.2f}, estimated"
            text = f"{title}: {trials} trials, best so far {standing}, about {seconds_left:.0f} s left"
            bar.update(task, description=text, completed=(now - started) / (now - started + seconds_left))
            if bar.disable and now - logged > LOG_INTERVAL_SECONDS:
                logged = now
                self.note(text)

        bar.start()
        try:
            yield update
        finally:
            bar.remove_task(task)
            if not (bar.tasks or bar.disable):
                bar.stop()

    @functools.cached_property
    def _bar(self) -> "progress.Progress":
        """It has a line for each search under way."""
        from rich import progress
        from rich.console import Console

        console, text = Console(stderr=True), progress.TextColumn("{task.description}", markup=False)
        columns = progress.SpinnerColumn(), progress.BarColumn(16), text
        return progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
