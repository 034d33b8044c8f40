"""Which part of a program's run is captured."""

from dataclasses import dataclass

from lowtune.lowering.errors import InputError


@dataclass(frozen=True)
class Extent:
    """docs/capture.md describes each flag."""

    skip: int = 0
    stop_after: int | None = None
    capture_time: float | None = None

    def __post_init__(self) -> None:
        if self.skip < 0:
            raise InputError(f"--skip must be 0 or more, not {self.skip}")
        for flag, value in (("--stop-after", self.stop_after), ("--capture-time", self.capture_time)):
            if value is not None and not value > 0:
                raise InputError(f"{flag} must be above 0, not {value}")
