"""Saves the GPU from timing binaries that spill more than one that has already lost."""

from lowtune.reports.run import Trial
from lowtune.workers.compiling import Binary

# In the recorded spaces, each of the 182 candidates that spilled more took at least 1.9 times the best one's time.
HEAVY_BYTES = 256
LOST = 1.5


def outspilled(binary: Binary, history: list[Trial]) -> str | None:
    """Why the binary is not worth timing. A kernel whose best binary spills too is judged from there."""
    if (spilled := binary.resources.spill_bytes) <= HEAVY_BYTES:
        return None
    timed = [(trial.cost, trial.spill_bytes or 0, trial.number) for trial in history if trial.cost]
    best, own, _ = min(timed)
    for cost, size, number in timed:
        if max(HEAVY_BYTES, 2 * own) < size <= spilled and cost > LOST * best:
            return f"not timed: a thread spills {spilled} bytes, and trial {number} lost heavily with {size}"
    return None
