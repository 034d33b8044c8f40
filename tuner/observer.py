"""How work that prints nothing tells its caller what happens."""

import contextlib
from collections.abc import Callable

# Gets the trials so far, the best one's cost as a share of the baseline's, and an estimate of the seconds left.
Progress = Callable[[int, float, float], None]


class Observer:
    """This one ignores everything. Its methods are called one at a time, from any thread, and must not raise."""

    def warn(self, message: str) -> None:
        """Something that the user asked for is not done, or not as asked."""

    def note(self, message: str) -> None:
        """A step that explains a wait, or a change in the program's behaviour."""

    def searching(self, title: str, is_measured: bool) -> contextlib.AbstractContextManager[Progress]:
        """Spans one launch's search. On several GPUs, searches overlap."""
        return contextlib.nullcontext(lambda trials, best, seconds_left: None)


SILENT = Observer()
