"""What goes wrong with a vendor's profiler."""

from lowtune.lowering.errors import LowtuneError


class ProfilerError(LowtuneError):
    """There are no counters, and the message gives the cause and the cure. All else can go on."""


class Damaged(Exception):
    """A profiler's output cannot be read. The message goes after the file's name."""


class Foreign(Damaged):
    """A file is no profiler's output."""


class NoDispatch(Damaged):
    """A profiler's table has no rows."""
