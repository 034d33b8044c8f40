"""Samples a card while a measurement runs."""

import contextlib
import statistics
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lowtune.profiles.records import Telemetry
from lowtune.profiles.telemetry.card import Card, other_processes

# The sensors move about ten times a second, and each query takes a lock in the driver.
SAMPLE_SECONDS = 0.1


@dataclass
class Watch:
    # Filled in when the block ends.
    telemetry: Telemetry = field(default_factory=Telemetry)


@contextlib.contextmanager
def watch(card: Card) -> Iterator[Watch]:
    """The block should end as soon as the GPU has finished, or an idle card's figures are mixed in."""
    samples: list[Telemetry] = []
    is_over = threading.Event()

    def keep_sampling() -> None:
        while not is_over.wait(SAMPLE_SECONDS):
            samples.append(card.sample())

    # Dropped: it tells of what came before.
    card.sample()
    sampler = threading.Thread(target=keep_sampling, name="lowtune telemetry", daemon=True)
    sampler.start()
    try:
        yield (result := Watch())
    finally:
        is_over.set()
        sampler.join()
    samples.append(card.sample())
    others = other_processes(card)
    result.telemetry = _typical(samples, None if others is None else len(others))


def _typical(samples: Sequence[Telemetry], others: int | None) -> Telemetry:
    """The median of each figure, and every cause of throttling that was seen."""
    medians = {
        name: statistics.median(values)
        for name in Telemetry.model_fields
        if (values := [value for sample in samples if isinstance(value := getattr(sample, name), float)])
    }
    causes = list(dict.fromkeys(cause for sample in samples for cause in sample.throttling))
    return Telemetry.model_validate(medians | {"throttling": causes, "other_processes": others})
