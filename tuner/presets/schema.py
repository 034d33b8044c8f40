"""The preset file. It is data: it holds no code, no path and no free compiler flag.

Applying must start fast, so this uses pydantic's validator without its models.
"""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as core

from lowtune.files import AmbiguousNumber, folded_keys, unambiguous, unknown
from lowtune.launch.settings import Plain
from lowtune.launch.signature import (
    ANY_BOOL,
    ANY_INT,
    Argument,
    Dimension,
    Signature,
    Size,
    has_range,
    read_argument,
    read_size,
    written,
)
from lowtune.lowering.errors import InputError
from lowtune.lowering.knobs.registry import all_knobs, find_knob, with_folded_knob
from lowtune.lowering.launch_plan import MOST_PROGRAMS

FORMAT = 1
_before, _after = core.no_info_before_validator_function, core.no_info_after_validator_function
# The most programs along a grid's second or third axis.
CUDA_AXIS = 2**16 - 1
# Of one launch: some tensors' shapes and integers' values.
Sizes = dict[str, list[int]]


@dataclass(frozen=True, kw_only=True)
class Match(Signature):
    """When an entry applies. `grid` and `heuristics` are as evaluated with the entry's settings."""

    heuristics: dict[str, Argument] = field(default_factory=dict)
    grid: tuple[Size, ...]
    # Triton's own variables. They are compared, never set.
    environment: dict[str, str] = field(default_factory=dict)
    # The user's own knobs that the entry sets, each with a digest of its file.
    custom_knobs: dict[str, str] = field(default_factory=dict)

    @property
    def has_ranges(self) -> bool:
        patterns = *self.arguments.values(), *self.heuristics.values(), *self.grid
        return any(map(has_range, patterns)) or ANY_BOOL in self.heuristics.values()

    @property
    def varying(self) -> frozenset[str]:
        """The names, and perhaps the `grid`, whose sizes a binary must not rely on."""
        named = (self.arguments | self.heuristics).items()
        free = [name for name, value in named if has_range(value) or value == ANY_INT]
        return frozenset(free + ["grid"] * self.has_ranges)

    def grid_guard(self, vendor: str = "") -> Callable[[int, int, int], bool]:
        """A quick test of a launch's grid."""
        if not self.has_ranges:
            return lambda *grid: grid == self.grid
        sizes = (size if isinstance(size, Dimension) else Dimension(size, size) for size in self.grid)
        (x0, x1, dx), (y0, y1, dy), (z0, z1, dz) = ((each.low, each.high, each.divisor) for each in sizes)
        if vendor == "nvidia":
            # A smaller tile than the author's may need more programs along these axes than CUDA launches.
            y1, z1 = min(y1, CUDA_AXIS), min(z1, CUDA_AXIS)

        def is_within(x: int, y: int, z: int) -> bool:
            return x0 <= x <= x1 and y0 <= y <= y1 and z0 <= z <= z1

        # Rewrites that do not know the grid count its programs in 32 bits.
        if dx * dy * dz == 1 and x1 * y1 * z1 < MOST_PROGRAMS:
            return is_within
        return lambda x, y, z: is_within(x, y, z) and not (x % dx or y % dy or z % dz) and x * y * z < MOST_PROGRAMS


@dataclass(frozen=True, kw_only=True)
class CheckRules:
    """What the user changed in the check. `reference` is a digest of its file."""

    exact: bool = False
    rtol: float | None = None
    atol: float | None = None
    reference: str | None = None


@dataclass(frozen=True, kw_only=True)
class Support:
    """Why an entry's settings were chosen. For a range, the times are those of the launch that gained least."""

    kind: Literal["measured", "recorded", "estimated"]
    baseline_us: float | None = None
    best_us: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    tolerance: dict[str, float] = field(default_factory=dict)
    check: CheckRules = CheckRules()
    score: float | None = None
    # How many launches in the range were checked and timed.
    launches: int = 1
    # Their sizes, which the range keeps if a later run cuts it.
    sizes: list[Sizes] = field(default_factory=list)
    objective: Literal["time", "energy"] = "time"
    # The baseline's joules as a multiple of the entry's.
    energy_gain: float | None = None


@dataclass(frozen=True, kw_only=True)
class Entry:
    match: Match
    # Constexprs, and the options that the author's configs set.
    constexprs: dict[str, Plain] = field(default_factory=dict)
    # Those among them whose values are the user's, and not the author's.
    named: list[str] = field(default_factory=list)
    # Those whose values the IR proves to give the author's result. Applying the entry proves it again.
    proved: list[str] = field(default_factory=list)
    knobs: dict[str, Any] = field(default_factory=dict)
    # What the author's autotuner picked.
    shipped: dict[str, Plain] = field(default_factory=dict)
    evidence: Support

    @property
    def settings(self) -> dict[str, Plain]:
        return {**self.constexprs, **{name: value for name, value in self.knobs.items() if value != "auto"}}

    @property
    def is_as_shipped(self) -> bool:
        """It only says that nothing was found to gain here, and leaves the author's autotuner to pick."""
        return self.match.has_ranges and not self.settings


@dataclass(frozen=True, kw_only=True)
class Preset:
    format: int = FORMAT
    kernel: str
    source_hash: str
    # The GPU's model. A shortlist of estimates has none.
    gpu: str | None
    arch: str
    triton: str
    ptxas: str | None = None
    entries: list[Entry]


def as_data(value: Any) -> Any:
    """For writing: all that differs from its default, and the format."""
    if isinstance(value, list | tuple):
        return [as_data(member) for member in value]
    if isinstance(value, dict):
        return {name: as_data(member) for name, member in value.items()}
    if isinstance(value, Argument):
        return written(value)
    members = ((each.name, getattr(value, each.name), _default(each)) for each in dataclasses.fields(value))
    return {name: as_data(member) for name, member, default in members if name == "format" or member != default}


def _default(member: dataclasses.Field[Any]) -> Any:
    return member.default if member.default_factory is dataclasses.MISSING else member.default_factory()


def _record(kind: Any, /, **schemas: CoreSchema) -> CoreSchema:
    members = {
        each.name: core.typed_dict_field(schemas[each.name], required=_default(each) is dataclasses.MISSING)
        for each in dataclasses.fields(kind)
    }
    keys = _before(lambda data: folded_keys(data, members), core.typed_dict_schema(members, extra_behavior="forbid"))
    return _after(lambda data: kind(**data), keys)


def _table(values: CoreSchema) -> CoreSchema:
    return core.dict_schema(_TEXT, values)


def _unquoted(value: object) -> object:
    """`"64"` reads as `64`. A string that looks like a number is stored with quotes inside it."""
    if not isinstance(value, str):
        return value
    if isinstance(value, AmbiguousNumber):
        return unambiguous(value)
    if re.fullmatch(r"-?\d{1,20}", value):
        return int(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _size(value: Plain) -> object:
    return read_size(str(value))


def _legal_knobs(written: dict[str, Any], info: core.ValidationInfo) -> dict[str, Any]:
    knobs = {with_folded_knob(name): value for name, value in written.items()}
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


_TEXT, _WHOLE, _NUMBER = core.str_schema(), core.int_schema(), core.float_schema(allow_inf_nan=False)
_AS_TEXT, _FIGURE = _before(str, _TEXT), core.nullable_schema(_NUMBER)
_SCALAR = core.union_schema([core.bool_schema(), _WHOLE, _NUMBER, _TEXT])
_VALUES = _table(_before(_unquoted, core.nullable_schema(_SCALAR)))
_SIZES = _table(_after(read_argument, _before(_unquoted, core.nullable_schema(_SCALAR))))
_MATCH = _record(
    Match,
    arguments=_SIZES,
    options=_VALUES,
    overlap=core.list_schema(_table(_before(unambiguous, _WHOLE))),
    heuristics=_SIZES,
    grid=core.tuple_schema([_after(_size, _before(_unquoted, _SCALAR))] * 3),
    environment=_table(_AS_TEXT),
    custom_knobs=_table(_AS_TEXT),
)
_SUPPORT = _record(
    Support,
    kind=_before(lambda label: str(label).lower(), core.literal_schema(["measured", "recorded", "estimated"])),
    baseline_us=_FIGURE,
    best_us=_FIGURE,
    speedup=_FIGURE,
    interval=core.nullable_schema(core.tuple_schema([_NUMBER] * 2)),
    tolerance=_table(_NUMBER),
    check=_record(
        CheckRules,
        exact=core.bool_schema(),
        rtol=core.nullable_schema(core.float_schema(ge=0, lt=1)),
        atol=core.nullable_schema(core.float_schema(ge=0, allow_inf_nan=False)),
        reference=core.nullable_schema(_AS_TEXT),
    ),
    score=_FIGURE,
    launches=_before(unambiguous, core.int_schema(ge=1)),
    sizes=core.list_schema(_table(core.list_schema(_before(unambiguous, _WHOLE)))),
    objective=_before(lambda label: str(label).lower(), core.literal_schema(["time", "energy"])),
    energy_gain=_FIGURE,
)
_KNOBS = core.with_info_after_validator_function(_legal_knobs, _table(_SCALAR))
SCHEMA = _record(
    Preset,
    format=_WHOLE,
    kernel=_TEXT,
    source_hash=_TEXT,
    gpu=core.nullable_schema(_TEXT),
    arch=_TEXT,
    triton=_TEXT,
    ptxas=core.nullable_schema(_TEXT),
    entries=core.list_schema(
        _record(
            Entry,
            match=_MATCH,
            constexprs=_VALUES,
            named=core.list_schema(_TEXT),
            proved=core.list_schema(_TEXT),
            knobs=_KNOBS,
            shipped=_VALUES,
            evidence=_SUPPORT,
        )
    ),
)
VALIDATOR = SchemaValidator(SCHEMA)
