"""Settings: constexprs, launch options and lowering knobs, by name, in one flat mapping."""

import re
from collections.abc import Mapping
from typing import Any

Plain = bool | int | float | str | None
Settings = Mapping[str, Plain]


def plain(value: Any) -> Plain:
    """The value as YAML and JSON can hold it. Anything but a simple scalar goes by its text."""
    if type(value).__name__ == "constexpr":
        return plain(value.value)
    if isinstance(value, str) and re.fullmatch(r"-?\d+|true|false", value, re.IGNORECASE):
        return repr(value)
    if value is None or type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf")):
        return value  # type: ignore[no-any-return]
    return str(value)


def show(settings: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
