"""What every knob has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from lowtune.lowering.errors import InputError
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

AUTO = "auto"
KnobValue = int | str


@dataclass(frozen=True)
class Knob(ABC):
    """One decision of the compiler that can be steered. The docstring's first line is shown to users."""

    name: ClassVar[str]
    accepted: ClassVar[Sequence[KnobValue]]
    # Triton takes these as launch options, so they need no steering.
    is_option: ClassVar[bool] = False

    def lacking(self, target: Target) -> str | None:
        """Why the target has no such knob, whatever the kernel."""
        return None

    @abstractmethod
    def offer(self, site: Site) -> Sequence[KnobValue]:
        """The values worth trying, likeliest first. Raises `KnobRefused` where none is useful or safe."""

    @abstractmethod
    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        """Adds the value's changes to the pipeline. Called only where `offer` does not refuse."""

    @property
    def summary(self) -> str:
        return (self.__doc__ or "").partition("\n")[0]

    @property
    def choices(self) -> str:
        if isinstance(self.accepted, range):
            return f"{AUTO}, {self.accepted[0]} to {self.accepted[-1]}"
        return ", ".join(map(str, [AUTO, *self.accepted]))

    def parse(self, written: object) -> KnobValue:
        """The value that a user typed, or that YAML made of it (`on` arrives as True)."""
        text = str(written).strip().lower()
        text = {"true": "on", "false": "off"}.get(text, text)
        if text == "off" and 0 in self.accepted:
            text = "0"
        value = int(text) if text.isdecimal() and len(text) < 10 else text
        if value != AUTO and value not in self.accepted:
            raise InputError(f"{self.name} cannot be '{written}'; choose from {self.choices}")
        return value
