"""Counters in words, for the terminal and the report."""

from collections.abc import Callable

from lowtune.profiles.records import Counters

NOT_KNOWN = "-"


def rows(counters: Counters) -> dict[str, str]:
    """The same labels for every dispatch, so that two can stand side by side."""
    stalls = ", ".join(f"{cause} {share:.0%}" for cause, share in counters.stalls.items())
    return {
        "time under the profiler": _shown(counters.time_us, "{:,.1f} us".format),
        "bytes read": _shown(counters.bytes_read, "{:,}".format),
        "bytes written": _shown(counters.bytes_written, "{:,}".format),
        "L2 hit rate": _shown(counters.l2_hit_rate, "{:.1%}".format),
        "bank conflicts": _conflicts(counters),
        "matrix-unit use": _shown(counters.matrix_use, "{:.1%}".format),
        "occupancy": _shown(counters.occupancy, "{:.1%}".format),
        "main stalls": stalls or NOT_KNOWN,
    }


def _shown(value: float | None, show: Callable[[float], str]) -> str:
    return NOT_KNOWN if value is None else show(value)


def _conflicts(counters: Counters) -> str:
    count, rate = counters.bank_conflicts, counters.bank_conflict_rate
    if rate is None:
        return _shown(count, "{:,}".format)
    return f"{rate:.2f} per access" if count is None else f"{count:,} ({rate:.2f} per access)"
