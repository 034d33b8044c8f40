"""What the user asks of a search: lowtune's own configs, by effort and by target, under the user's files and flags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from lowtune import constraints
from lowtune.device.rules import ReferenceFile, Strictness
from lowtune.documents import Document, validated
from lowtune.files import read_yaml, unambiguous
from lowtune.lowering.errors import InputError
from lowtune.lowering.knobs.registry import find_knob, with_folded_knob
from lowtune.lowering.targets import Target

BUILT_IN = Path(str(resources.files("lowtune.configs")))
BY_ARCH = {"sm90": "h100", "gfx942": "mi300x"}
# Whoever gives one of these means it to be spent, so the defaults of `patience` and `weigh_time` do not hold.
BUDGETS = {"trials", "time"}


def _plain_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not on or off")
    return unambiguous(value)


AnyCase = pydantic.BeforeValidator(lambda name: str(name).lower())
Count = Annotated[int, pydantic.BeforeValidator(_plain_number), pydantic.Field(ge=1)]
Seconds = Annotated[float, pydantic.BeforeValidator(_plain_number), pydantic.Field(gt=0, le=10**6)]
Allowance = Annotated[float, pydantic.BeforeValidator(_plain_number), pydantic.Field(ge=0)]
Scalar = bool | int | float | str


class SearchConfig(Document):
    """docs/tuning.md describes each key."""

    trials: Count
    time: Seconds
    sampler: Annotated[Literal["guided", "tpe", "gp", "random"], AnyCase]
    seed: Annotated[int, pydantic.BeforeValidator(_plain_number), pydantic.Field(ge=0, lt=2**32)]
    finalists: Count
    confirm_time: Seconds
    min_gain: Annotated[float, pydantic.BeforeValidator(_plain_number), pydantic.Field(ge=0, lt=1)]
    compile_timeout: Seconds
    run_timeout: Seconds
    objective: Annotated[Literal["time", "energy"], AnyCase] = "time"
    profile: bool = False
    stop_at_limit: bool = True
    patience: Count | None = None
    weigh_time: bool = True
    workers: Annotated[Count, pydantic.Field(le=256)] | None = None
    devices: Literal["all"] | list[int] | None = None
    launches: Count | None = None
    total_time: Seconds | None = None
    exact: bool = False
    rtol: Annotated[Allowance, pydantic.Field(lt=1)] | None = None
    atol: Allowance | None = None
    reference: str | None = None
    constraints: Annotated[list[str], pydantic.Field(max_length=100)] = []
    set: dict[str, Scalar] = {}
    space: dict[str, Annotated[list[Scalar], pydantic.Field(min_length=1)]] = {}

    @pydantic.field_validator("set", "space", mode="before")
    @classmethod
    def _as_people_write_them(cls, written: Any, info: pydantic.ValidationInfo) -> Any:
        if info.field_name == "space" and isinstance(written, dict):
            return {name: each if isinstance(each, list) else str(each).split(",") for name, each in written.items()}
        return {} if written is None else written

    @pydantic.field_validator("devices", mode="before")
    @classmethod
    def _all_or_numbers(cls, written: Any) -> Any:
        text = (",".join(map(str, written)) if isinstance(written, list) else str(written)).strip().lower()
        if written is None or text == "all":
            return written and text
        if not re.fullmatch(r"[0-9]{1,4}( *, *[0-9]{1,4})*", text):
            raise ValueError("must be `all`, or GPU numbers such as 0,2")
        if len(numbers := [*map(int, text.split(","))]) > len({*numbers}):
            raise ValueError("names a GPU twice")
        return numbers

    @pydantic.field_validator("constraints", mode="before")
    @classmethod
    def _one_or_many(cls, written: Any) -> Any:
        if isinstance(written, list) and (cause := constraints.split_rule(written)):
            raise ValueError(cause)
        return [] if written is None else [written] if isinstance(written, str) else written

    @pydantic.field_validator("constraints")
    @classmethod
    def _readable(cls, texts: list[str]) -> list[str]:
        try:
            for text in texts:
                constraints.parse(text)
        except InputError as error:
            raise ValueError(str(error)) from None
        return texts

    @property
    def strictness(self) -> Strictness:
        return Strictness(self.exact, self.rtol, self.atol)

    @cached_property
    def reference_file(self) -> ReferenceFile | None:
        return None if self.reference is None else ReferenceFile.parse(self.reference)

    def check_for(self, kernel: str) -> dict[str, Any]:
        """What the user has changed in this kernel's check. It holds no path, since presets repeat it."""
        check = self.model_dump(include={"exact", "rtol", "atol"}, exclude_defaults=True)
        file = self.reference_file
        return check | ({"reference": file.digest} if file and file.function_for(kernel) else {})


def load_config(names: Sequence[str], target: Target, **flags: Any) -> SearchConfig:
    """Each layer overrides those before it: the default, the target's, the named ones, then flags."""
    merged: dict[str, Any] = {}
    chosen: set[str] = set()
    built_in = [BUILT_IN / f"{name}.yaml" for name in ("default", BY_ARCH.get(target.arch)) if name]
    for number, path in enumerate((*built_in, *map(_find, names))):
        layer = read_yaml(path)
        overridden = {"set", "space", "constraints", *(key.strip().lower() for key in layer)}
        if number >= len(built_in):
            chosen |= overridden
        kept = {key: value for key, value in merged.items() if key not in overridden}
        config = validated(SearchConfig, kept | layer, path)
        named = config.set.keys() | config.space.keys()
        tables = {
            key: {name: each for name, each in merged.get(key, {}).items() if name not in named} | getattr(config, key)
            for key in ("set", "space")
        }
        added: dict[str, Any] = {"constraints": [*merged.get("constraints", ()), *config.constraints]}
        if config.reference and "reference" in overridden:
            added["reference"] = str(path.parent / Path(config.reference).expanduser())
        merged = config.model_dump() | tables | added
    given = {key: value for key, value in flags.items() if value is not None}
    given["constraints"] = [*merged["constraints"], *given.get("constraints", ())]
    chosen |= given.keys()
    if "patience" not in chosen and (chosen & BUDGETS or not merged["stop_at_limit"]):
        given["patience"] = None
    if "weigh_time" not in chosen and chosen & BUDGETS:
        given["weigh_time"] = False
    config = validated(SearchConfig, merged | given, "the command line")
    if config.exact and (config.rtol, config.atol) != (None, None):
        raise InputError("exact allows no difference, so it cannot go with rtol or atol; choose one")
    return config


def _find(name: str) -> Path:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    if (stem := name.lower().removesuffix(".yaml")) in built_in:
        return built_in[stem]
    raise InputError(f"no such config file: {name}; give a YAML file, or choose from {', '.join(built_in)}")


@dataclass(frozen=True)
class Overrides:
    """The user's `--set` and `--space`, as written. A set value is a list of one."""

    values: Mapping[str, Sequence[object]] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()
    constraints: Sequence[str] = ()


def read_overrides(config: SearchConfig, sets: Sequence[str], spaces: Sequence[str]) -> Overrides:
    """Flags override the config's file."""
    values: dict[str, list[object]] = {}
    pinned: set[str] = set()
    typed_spaces = {name: text.split(",") for name, text in _assignments("--space", spaces).items()}
    for searched, fixed in ((config.space, config.set), (typed_spaces, _assignments("--set", sets))):
        for name in {*map(_folded, searched)} & {*map(_folded, fixed)}:
            raise InputError(f"{name} is both set and searched; choose one")
        replaced = {*map(_folded, searched), *map(_folded, fixed)}
        values = {name: each for name, each in values.items() if _folded(name) not in replaced}
        values |= {name: list(each) for name, each in searched.items()}
        values |= {name: [value] for name, value in fixed.items()}
        pinned = pinned - searched.keys() | fixed.keys()
    for name, each in values.items():
        if piece := next((value for value in each[1:] if re.fullmatch(r"0\d\d", str(value))), None):
            raise InputError(f"{name} has the value {piece}, since a comma parts values; write no thousands separator")
    # Names stay as written: WARP_SPECIALIZE may be a constexpr, and only the kernel can tell.
    return Overrides(values, frozenset(pinned & values.keys()), config.constraints)


def _folded(name: str) -> str:
    """Knobs are read in any letter case, but NUM_WARPS and NUM_STAGES are common names for constexprs."""
    knob = find_knob(with_folded_knob(name))
    return with_folded_knob(name) if knob and not knob.is_option else name


def _assignments(flag: str, words: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            example = "vector_width=64" + (",128" if flag == "--space" else "")
            raise InputError(f"{flag} takes NAME=VALUE, such as {example}, not '{word}'")
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice, as {found[name]} and as {value}")
    return found
