"""The preset file. It is data: it holds no code, no path and no free compiler flag."""

import re
from typing import Annotated, Any, Literal

import pydantic

from lowtune.files import Document, unknown
from lowtune.launch.settings import Plain
from lowtune.lowering.errors import InputError
from lowtune.lowering.knobs.registry import all_knobs, find_knob, with_folded_knob

FORMAT = 1
Evidence = Annotated[
    Literal["measured", "recorded", "estimated"], pydantic.BeforeValidator(lambda label: str(label).lower())
]


def _unquoted(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,20}", value):
        return int(value)
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


# `"64"` reads as `64`. A string that looks like a number is stored with quotes inside it.
Value = Annotated[Plain, pydantic.BeforeValidator(_unquoted)]


class Match(Document):
    """When an entry applies. `grid` and `heuristics` are as evaluated with the entry's settings."""

    arguments: dict[str, Value]
    options: dict[str, Value] = {}
    overlap: list[dict[str, int]] = []
    heuristics: dict[str, Value] = {}
    grid: tuple[int, int, int]
    # Triton's own variables. They are compared, never set.
    environment: dict[str, Annotated[str, pydantic.BeforeValidator(str)]] = {}
    # The user's own knobs that the entry sets, each with a digest of its file.
    custom_knobs: dict[str, Annotated[str, pydantic.BeforeValidator(str)]] = {}

    @property
    def launch(self) -> dict[str, Any]:
        """The part that is known before any setting is applied."""
        return {"arguments": self.arguments, "options": self.options, "overlap": self.overlap}


class Check(Document):
    """What the user changed in the check. `reference` is a digest of its file."""

    exact: bool = False
    rtol: Annotated[float, pydantic.Field(ge=0, lt=1)] | None = None
    atol: Annotated[float, pydantic.Field(ge=0)] | None = None
    reference: Annotated[str, pydantic.BeforeValidator(str)] | None = None


class Support(Document):
    """Why an entry's settings were chosen."""

    kind: Evidence
    baseline_us: float | None = None
    best_us: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    tolerance: dict[str, float] = {}
    check: Check = Check()
    score: float | None = None


class Entry(Document):
    match: Match
    # Constexprs, and the options that the author's configs set.
    constexprs: dict[str, Value] = {}
    knobs: dict[str, int | str] = {}
    # What the author's autotuner picked.
    shipped: dict[str, Value] = {}
    evidence: Support

    @pydantic.field_validator("knobs", mode="before")
    @classmethod
    def _legal_knobs(cls, written: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(written, dict):
            return written
        knobs = {with_folded_knob(str(name)): value for name, value in written.items()}
        if len(knobs) < len(written):
            raise ValueError("a knob is given twice, in different letter case")
        # A preset opens without the code of its custom knobs; it then does not apply.
        custom = info.data["match"].custom_knobs if "match" in info.data else {}
        try:
            for name, value in knobs.items():
                if knob := find_knob(name):
                    knobs[name] = knob.parse(value)
                elif name not in custom:
                    raise ValueError(unknown("knob", name, all_knobs()))
        except InputError as error:
            raise ValueError(str(error)) from None
        return knobs

    @property
    def settings(self) -> dict[str, Plain]:
        return {**self.constexprs, **{name: value for name, value in self.knobs.items() if value != "auto"}}


class Preset(Document):
    format: int = FORMAT
    kernel: str
    source_hash: str
    # The GPU's model. A shortlist of estimates has none.
    gpu: str | None
    arch: str
    triton: str
    ptxas: str | None = None
    entries: list[Entry]
