"""The base class of a user's own knob. It imports nothing of Triton."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

KNOB_FILES = "LOWTUNE_KNOBS"


class Knob(ABC):
    """A rewrite of the kernel's IR, as text, that is searched like lowtune's own knobs.

    Subclass it in a file that the environment variable `LOWTUNE_KNOBS` names.
    """

    name: ClassVar[str]
    # Whole numbers or lower-case words, likeliest first.
    values: ClassVar[Sequence[int | str]]
    # The form of the kernel that `rewrite` gets: ttir, ttgir or llir.
    stage: ClassVar[str] = "ttir"

    def refusal(self, ttir: str, arch: str) -> str | None:
        """Why the knob is useless or unsafe for this kernel on this architecture; None if it applies."""
        return None

    @abstractmethod
    def rewrite(self, text: str, value: int | str) -> str:
        """The IR with the value applied."""


def knob_files() -> list[Path]:
    return [Path(path).absolute() for path in os.environ.get(KNOB_FILES, "").split(os.pathsep) if path]
