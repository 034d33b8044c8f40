"""What lowtune asks of either vendor's library."""

import os
from typing import Protocol

from lowtune.lowering.errors import LowtuneError
from lowtune.profiles.records import Telemetry

AMDSMI_MISMATCH = (
    "the amdsmi package finds no libamd_smi.so of its own version. Run `pip uninstall amdsmi`; lowtune then uses "
    "ROCm's own copy. Set ROCM_PATH if that ROCm is not under /opt"
)


class NoTelemetry(LowtuneError):
    """The card cannot be read; the message names the cause and the cure."""


class Card(Protocol):
    """Each answer is None where this card or its driver has none."""

    def sample(self) -> Telemetry:
        """The card now, bar its processes, which are slow to list. Throttling may date back to the last sample."""

    def watts(self) -> float | None: ...

    def joules(self) -> float | None:
        """A counter that rises in steps, from an arbitrary start."""

    def process_ids(self) -> list[int] | None: ...


def other_processes(card: Card) -> list[int | None] | None:
    """The ids of those that have the card open, each None where it is unknown. This process must be using the card."""
    if not (ids := card.process_ids()):
        # Even ours is missing, so the driver hides them.
        return None
    if os.getpid() in ids:
        # A worker's parent is the coordinator, which only asks for the GPU's name.
        return [number for number in ids if number not in (os.getpid(), os.getppid())]
    # In a container they are the host's ids, and one of them is ours.
    return [None] * (len(ids) - 1)
