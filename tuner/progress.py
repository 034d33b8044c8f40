"""Shows a session's progress, in a terminal, a log or a notebook. Nothing goes to standard output."""

import functools
import html
import importlib
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lowtune.observer import Observer, Progress

if TYPE_CHECKING:
    from rich import progress

LOG_INTERVAL_SECONDS = 5
# Jupyter drops the output of a cell that sends too much.
NOTEBOOK_INTERVAL_SECONDS = 0.25
PREPARING = "preparing the baseline"


def warn(message: str) -> None:
    print(f"lowtune: warning: {message}", file=sys.stderr)


def for_this_process() -> Observer:
    ipython = sys.modules.get("IPython")
    return Notebook() if ipython and hasattr(ipython.get_ipython(), "kernel") else Terminal()


class Terminal(Observer):
    def warn(self, message: str) -> None:
        warn(message)

    def note(self, message: str) -> None:
        print(message, file=sys.stderr)

    @contextmanager
    def searching(self, title: str, is_measured: bool) -> Iterator[Progress]:
        """A live line on a terminal, and a line now and then in a log."""
        bar, started = self._bar, time.monotonic()
        task, logged = bar.add_task(f"{title}: {PREPARING}", total=1), started

        def update(trials: int, best: float, seconds_left: float) -> None:
            nonlocal logged
            text = f"{title}: {_standing(trials, best, seconds_left, is_measured)}"
            bar.update(task, description=text, completed=_share_done(started, seconds_left))
            if bar.disable and time.monotonic() - logged > LOG_INTERVAL_SECONDS:
                logged = time.monotonic()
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
        # Importing rich draws from the generator that a caller may have seeded.
        seeded = random.getstate()
        from rich import progress
        from rich.console import Console

        random.setstate(seeded)
        console, text = Console(stderr=True), progress.TextColumn("{task.description}", markup=False)
        columns = progress.SpinnerColumn(), progress.BarColumn(16), text
        # What a caller's other threads print must stay on standard output.
        return progress.Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
        )


class Notebook(Terminal):
    """One output of the cell has a bar for each search under way. rich's own bars would need ipywidgets."""

    def __init__(self) -> None:
        self._bars: dict[object, tuple[str, float]] = {}
        self._output = importlib.import_module("IPython.display").DisplayHandle()
        self._shown_at: float | None = None

    @contextmanager
    def searching(self, title: str, is_measured: bool) -> Iterator[Progress]:
        key, started = object(), time.monotonic()

        def update(trials: int, best: float, seconds_left: float) -> None:
            text = f"{title}: {_standing(trials, best, seconds_left, is_measured)}"
            self._bars[key] = text, _share_done(started, seconds_left)
            if time.monotonic() - (self._shown_at or 0) > NOTEBOOK_INTERVAL_SECONDS:
                self._show()

        self._bars[key] = f"{title}: {PREPARING}", 0
        self._show()
        try:
            yield update
        finally:
            del self._bars[key]
            self._show()

    def _show(self) -> None:
        bars = self._bars.values()
        rows = (f'<div><progress value="{done:.3f}"></progress> {html.escape(text)}</div>' for text, done in bars)
        forms = {"text/plain": "\n".join(text for text, _ in bars), "text/html": "".join(rows)}
        (self._output.display if self._shown_at is None else self._output.update)(forms, raw=True)
        self._shown_at = time.monotonic()


def _standing(trials: int, best: float, seconds_left: float, is_measured: bool) -> str:
    cost = f"{1 / best:.2f}x, unconfirmed" if is_measured else f"score {best:.2f}, estimated"
    return f"{trials} trials, best so far {cost}, about {seconds_left:.0f} s left"


def _share_done(started: float, seconds_left: float) -> float:
    spent = time.monotonic() - started
    return spent / (spent + seconds_left)
