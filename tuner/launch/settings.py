"""Settings: constexprs, launch options and lowering knobs, by name, in one flat mapping."""

import enum
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Plain = bool | int | float | str | None
Settings = Mapping[str, Plain]


class Candidate(NamedTuple):
    """All that decides which binary a launch gets."""

    settings: Settings
    # The arguments, and perhaps the `grid`, whose sizes the binary must not rely on.
    varying: frozenset[str] = frozenset()


def plain(value: Any) -> Plain:
    """The value as YAML and JSON can hold it. Anything but a simple scalar goes by its text."""
    if type(value).__name__ == "constexpr":
        return plain(value.value)
    if isinstance(value, str) and re.fullmatch(r"-?\d+|true|false", value, re.IGNORECASE):
        return repr(value)
    if value is None or type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf")):
        return value  # type: ignore[no-any-return]
    text = str(value)
    # An `IntEnum` or a NumPy scalar prints as a number or a truth value, which is how a preset would read it.
    if re.fullmatch(r"-?\d{1,20}|true|false", text, re.IGNORECASE):
        return int(text) if text[-1].isdigit() else text.lower() == "true"
    if re.search("['\"]", text) and not isinstance(value, str | tuple | type | enum.Enum):
        # An object that shows its strings may show a secret.
        return f"{type(value).__name__} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"
    return text


def neighbours(tiles: Sequence[Plain]) -> list[Plain]:
    """Powers of two around these, nearest first: two steps from a single one, and one step beyond a list."""
    sizes = {size for size in tiles if type(size) is int and size > 0 and not size & (size - 1)}
    if sizes != set(tiles):
        return []
    low, high = min(sizes), max(sizes)
    between = [2**power for power in range(low.bit_length(), high.bit_length() - 1)]
    further = [high * 4, low // 4] if low == high else []
    return [size for size in (*between, high * 2, low // 2, *further) if size and size not in sizes]


def show(settings: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def naming_hint(name: str, tile: Plain) -> str:
    return f"--space {name}={','.join(str(int(int(tile or 0) * factor)) for factor in (0.5, 1, 2))}"


def is_named_as_tile(name: str) -> bool:
    """Only hints go by this: a count of heads or a width is a power of two as well."""
    return bool(re.search("block|tile|chunk", name, re.IGNORECASE))
