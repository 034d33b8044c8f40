"""Shows the search as it goes: a live line on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from lowtune.reports.run import Trial
from lowtune.search import tuning

LOG_INTERVAL_SECONDS = 5


@contextmanager
def show_progress(title: str, is_measured: bool) -> Iterator[tuning.Progress]:
    console = Console(stderr=True)
    columns = SpinnerColumn(), BarColumn(16), TextColumn("{task.description}", markup=False)
    started = logged = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"{title}: preparing the baseline", total=1)

        def update(history: list[Trial], seconds_left: float) -> None:
            nonlocal logged
            best, now = min((trial.cost for trial in history if trial.cost), default=1), time.monotonic()
            standing = f"{1 / best:.2f}x, unconfirmed" if is_measured else f"score {best:.2f}, estimated"
            text = f"{title}: {len(history)} trials, best so far {standing}, about {seconds_left:.0f} s left"
            bar.update(task, description=text, completed=(now - started) / (now - started + seconds_left))
            if not console.is_terminal and now - logged > LOG_INTERVAL_SECONDS:
                logged = now
                print(text, file=sys.stderr)

        yield update
