"""Search presets: lowtune's own, by effort and by target, under the user's."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from lowtune.files import Document, read_yaml, validated
from lowtune.lowering.errors import InputError
from lowtune.lowering.targets import Target

BUILT_IN = Path(str(resources.files("lowtune.configs")))
BY_ARCH = {"sm90": "h100", "gfx942": "mi300x"}


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not on or off")
    return value


Count = Annotated[int, pydantic.BeforeValidator(_not_a_switch), pydantic.Field(ge=1)]
Seconds = Annotated[float, pydantic.BeforeValidator(_not_a_switch), pydantic.Field(gt=0, le=10**6)]
Scalar = bool | int | float | str


class SearchConfig(Document):
    """docs/tuning.md describes each key."""

    trials: Count
    time: Seconds
    sampler: Annotated[Literal["guided", "tpe", "random"], pydantic.BeforeValidator(lambda name: str(name).lower())]
    seed: Annotated[int, pydantic.BeforeValidator(_not_a_switch), pydantic.Field(ge=0, lt=2**32)]
    finalists: Count
    confirm_time: Seconds
    min_gain: Annotated[float, pydantic.BeforeValidator(_not_a_switch), pydantic.Field(ge=0, lt=1)]
    compile_timeout: Seconds
    run_timeout: Seconds
    workers: Annotated[Count, pydantic.Field(le=256)] | None = None
    set: dict[str, Scalar] = {}
    space: dict[str, Annotated[list[Scalar], pydantic.Field(min_length=1)]] = {}

    @pydantic.field_validator("set", "space", mode="before")
    @classmethod
    def _as_people_write_them(cls, written: Any, info: pydantic.ValidationInfo) -> Any:
        if info.field_name == "space" and isinstance(written, dict):
            return {name: each if isinstance(each, list) else str(each).split(",") for name, each in written.items()}
        return {} if written is None else written


def load_config(names: Sequence[str], target: Target, **flags: object) -> SearchConfig:
    """Each layer overrides those before it: the default, the target's, the named ones, then flags."""
    merged: dict[str, Any] = {}
    built_in = [BUILT_IN / f"{name}.yaml" for name in ("default", BY_ARCH.get(target.arch)) if name]
    for path in (*built_in, *map(_find, names)):
        layer = read_yaml(path)
        overridden = {"set", "space", *(key.strip().lower() for key in layer)}
        kept = {key: value for key, value in merged.items() if key not in overridden}
        config = validated(SearchConfig, kept | layer, path)
        named = config.set.keys() | config.space.keys()
        tables = {
            key: {name: each for name, each in merged.get(key, {}).items() if name not in named} | getattr(config, key)
            for key in ("set", "space")
        }
        merged = config.model_dump() | tables
    given = {key: value for key, value in flags.items() if value is not None}
    return validated(SearchConfig, merged | given, "the command line")


def _find(name: str) -> Path:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    if (stem := name.lower().removesuffix(".yaml")) in built_in:
        return built_in[stem]
    raise InputError(f"no such config file: {name}; give a YAML file, or choose from {', '.join(built_in)}")
