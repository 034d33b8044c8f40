"""Ranges of sizes in a launch's description: `512..4096` for an integer, or inside a tensor's shape and strides."""

import re
from collections.abc import Mapping, Sequence

from lowtune.launch.settings import Plain

RANGE = re.compile(r"(-?\d{1,20})\.\.(-?\d{1,20})")
# A heuristic such as "the size is a multiple of the tile" flips inside any range.
ANY_BOOL = "any bool"
_TENSOR = re.compile(r"(\w[\w.]*)\[([\d., ]*)\] strides \[([\d., ]*)\](.*)", re.DOTALL)
_SIZE = re.compile(r"(-?\d{1,20})(?:\.\.(-?\d{1,20}))?")
Bounds = tuple[int, int]


def has_range(value: Plain) -> bool:
    if not isinstance(value, str):
        return False
    return bool(RANGE.fullmatch(value) or (".." in value and _TENSOR.fullmatch(value)))


def normalised(text: str) -> str:
    """Sizes as people type them, in the spelling that launches are described in. Raises `ValueError` for bad ones."""
    if re.fullmatch(r"any (bool|int|float)", text.strip(), re.IGNORECASE):
        return text.strip().lower()
    if re.fullmatch(r"[-\d\s.]*\d[\s.]*\.\.[-\d\s.]*", text[:100]):
        return _clean(text)
    if tensor := re.fullmatch(r"(\w[\w.]*) ?\[([^][]*)\] *strides *\[([^][]*)\](.*)", text, re.IGNORECASE):
        shape, strides = (
            ", ".join(map(_clean, part.split(","))) if part.strip() else "" for part in tensor.group(2, 3)
        )
        return f"{tensor[1].lower()}[{shape}] strides [{strides}]{tensor[4]}"
    return text


def _clean(size: str) -> str:
    if not (found := _SIZE.fullmatch("..".join(part.strip() for part in size.split("..")))):
        raise ValueError(f"'{size.strip()[:40]}' is neither a whole number nor a range such as 8..64")
    if found[2] and int(found[1]) > int(found[2]):
        raise ValueError(f"the range {found[0]} runs backwards")
    return found[0]


def split(value: Plain) -> tuple[str, list[Bounds]]:
    """The value with `{}` for each size, and those sizes."""
    if type(value) is int or (isinstance(value, str) and RANGE.fullmatch(value)):
        return "{}", _bounds(str(value))
    if isinstance(value, str) and (tensor := _TENSOR.fullmatch(value)):
        sized = f"[{tensor[2]}] strides [{tensor[3]}]"
        return tensor[1] + _SIZE.sub("{}", sized) + tensor[4].replace("{", "{{").replace("}", "}}"), _bounds(sized)
    return repr(value), []


def covers(pattern: Plain, value: Plain) -> bool:
    if pattern == value and isinstance(pattern, bool) == isinstance(value, bool):
        return True
    if not has_range(pattern):
        return pattern == ANY_BOOL and isinstance(value, bool)
    (form, outer), (other, inner) = split(pattern), split(value)
    return form == other and all(a <= c and d <= b for (a, b), (c, d) in zip(outer, inner, strict=True))


def covers_all(patterns: Mapping[str, Plain], values: Mapping[str, Plain]) -> bool:
    return patterns.keys() == values.keys() and all(covers(pattern, values[name]) for name, pattern in patterns.items())


def span(values: Sequence[Plain], varies: bool = False) -> Plain:
    """The narrowest pattern that covers values of one form. With `varies`, it is a range even if they are equal."""
    if len(set(values)) == 1 and not varies:
        return values[0]
    if isinstance(values[0], bool):
        return ANY_BOOL
    columns = zip(*(split(value)[1] for value in values), strict=True)
    bounds = [(min(column)[0], max(column)[1]) for column in columns]
    is_even = all(low == high for low, high in bounds)
    texts = [f"{low}..{high}" if low < high or (is_even and not at) else low for at, (low, high) in enumerate(bounds)]
    return split(values[0])[0].format(*texts)


def _bounds(text: str) -> list[Bounds]:
    return [(int(low), int(high or low)) for low, high in _SIZE.findall(text)]
