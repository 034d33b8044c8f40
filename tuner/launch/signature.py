"""All that a tuned binary may depend on in a launch, or in every launch of a range. Text is only for files."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowtune.launch.settings import Plain

LARGEST = 2**63 - 1
_SIZE = re.compile(r"(-?\d{1,20})(?: *\.\. *(-?\d{1,20})(?: +by +([1-9]\d{0,19}))?)?", re.IGNORECASE)
_TENSOR = re.compile(
    r"(\w[\w.]*) ?\[([^][]*)\] *strides *\[([^][]*)\]"
    r"(?: descriptor padded with (\w+)(?: block \[([\d, ]*)\])?)?( unaligned)?( in over 2 GiB)?( in any storage)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dimension:
    """The multiples of `divisor` from `low` to `high`. It counts as varying even if those two are equal."""

    low: int
    high: int
    divisor: int = 1

    def __str__(self) -> str:
        ends = "any" if (self.low, self.high) == (0, LARGEST) else f"{self.low}..{self.high}"
        return ends + (f" by {self.divisor}" if self.divisor > 1 else "")

    def covers(self, size: Size) -> bool:
        other = size if isinstance(size, Dimension) else Dimension(size, size, size)
        return self.low <= other.low and other.high <= self.high and other.divisor % self.divisor == 0


Size = int | Dimension
ANY_SIZE = Dimension(0, LARGEST)


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    # Of a tensor descriptor. Its block is left out where a hook may set it.
    padding: str | None = None
    block: tuple[int, ...] | None = None
    is_unaligned: bool = False
    # Its storage is too large for AMD's buffer instructions. None matches either.
    is_large: bool | None = False

    def __str__(self) -> str:
        shape, strides, block = (", ".join(map(str, each or ())) for each in (self.shape, self.strides, self.block))
        text = f"{self.dtype}[{shape}] strides [{strides}]"
        text += f" descriptor padded with {self.padding}" * bool(self.padding) + f" block [{block}]" * bool(block)
        storage = {False: "", True: " in over 2 GiB", None: " in any storage"}[self.is_large]
        return text + " unaligned" * self.is_unaligned + storage


@dataclass(frozen=True)
class AnyOf:
    """Every value of one Python type."""

    kind: str

    def __str__(self) -> str:
        return f"any {self.kind}"


Argument = TensorSpec | Dimension | AnyOf | Plain
# A heuristic such as "the size is a multiple of the tile" flips inside any range.
ANY_BOOL = AnyOf("bool")
ANY_INT = AnyOf("int")


@dataclass(frozen=True, kw_only=True)
class Signature:
    """Two launches with one signature differ only in their data, their floats and their `do_not_specialize` values."""

    # By name, and the members of tuples by `name.index`.
    arguments: dict[str, Argument]
    options: dict[str, Plain] = field(default_factory=dict)
    # The arguments that share a storage, each with its distance in bytes from the first.
    overlap: list[dict[str, int]] = field(default_factory=list)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Signature:
        arguments = {name: read_argument(value) for name, value in data["arguments"].items()}
        return Signature(arguments=arguments, options=data["options"], overlap=data["overlap"])

    def as_data(self) -> dict[str, Any]:
        arguments = {name: written(value) for name, value in self.arguments.items()}
        return {"arguments": arguments, "options": self.options, "overlap": self.overlap}

    @property
    def key(self) -> Hashable:
        """Equal for equal signatures."""
        groups: list[Mapping[str, object]] = [self.arguments, self.options, *self.overlap]
        return tuple(frozenset((name, type(value), value) for name, value in each.items()) for each in groups)

    def covers(self, other: Signature) -> bool:
        """Whether all of the other's launches are among its own."""
        is_alike = (self.options, self.overlap) == (other.options, other.overlap)
        return is_alike and covers_all(self.arguments, other.arguments)


def sizes_of(value: Argument) -> tuple[Size, ...]:
    if isinstance(value, TensorSpec):
        return value.shape + value.strides
    return (value,) if isinstance(value, Dimension) or type(value) is int else ()


def with_sizes(value: Argument, sizes: Sequence[Size]) -> Argument:
    if isinstance(value, TensorSpec):
        return replace(value, shape=tuple(sizes[: len(value.shape)]), strides=tuple(sizes[len(value.shape) :]))
    return sizes[0] if sizes else value


def form_of(value: Argument) -> tuple[object, ...]:
    """Equal for arguments that differ only in their sizes."""
    return type(blank := with_sizes(value, [0] * len(sizes_of(value)))), blank


def has_range(value: Argument) -> bool:
    return any(isinstance(size, Dimension) for size in sizes_of(value))


def covers(pattern: Argument, value: Argument) -> bool:
    if pattern == ANY_INT and (type(value) is int or isinstance(value, Dimension)):
        return True
    if isinstance(pattern, TensorSpec) and isinstance(value, TensorSpec) and pattern.is_large is None:
        value = replace(value, is_large=None)
    if not has_range(pattern):
        is_bool = isinstance(value, bool)
        return (pattern == value and isinstance(pattern, bool) == is_bool) or (pattern == ANY_BOOL and is_bool)
    pairs = zip(sizes_of(pattern), sizes_of(value), strict=False)
    return form_of(pattern) == form_of(value) and all(
        a.covers(b) if isinstance(a, Dimension) else a == b for a, b in pairs
    )


def covers_all(patterns: Mapping[str, Argument], values: Mapping[str, Argument]) -> bool:
    return patterns.keys() == values.keys() and all(covers(pattern, values[name]) for name, pattern in patterns.items())


def written(value: Argument) -> Plain:
    if isinstance(value, Dimension):
        # A bare `any` would read as a string.
        return str(value).replace("any", f"0..{LARGEST}")
    return str(value) if isinstance(value, TensorSpec | AnyOf) else value


def read_argument(value: Plain) -> Argument:
    """The reverse of `written`, also as people type it. Raises `ValueError` for a bad size."""
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"(?i:any (bool|int|float))|any (\w+)", value.strip()):
        return AnyOf(found[2] or found[1].lower())
    if re.fullmatch(r"[-\d\s.]*\d[\s.]*\.\.[-\d\s.]*( by .*)?", value[:100], re.IGNORECASE):
        return read_size(value)
    if (found := _TENSOR.fullmatch(value)) is None:
        return value
    shape, strides = (tuple(map(read_size, text.split(","))) if text.strip() else () for text in found.group(2, 3))
    block = tuple(map(int, found[5].split(","))) if found[5] else None
    is_large = None if found[8] else bool(found[7])
    return TensorSpec(found[1].lower(), shape, strides, found[4], block, bool(found[6]), is_large)


def read_size(text: str) -> Size:
    if not (found := _SIZE.fullmatch(re.sub("(?i)^any", f"0..{LARGEST}", text.strip()))):
        raise ValueError(f"'{text.strip()[:40]}' is neither a whole number nor a range such as 8..64")
    if found[2] and int(found[1]) > int(found[2]):
        raise ValueError(f"the range {found[1]}..{found[2]} runs backwards")
    return Dimension(int(found[1]), int(found[2]), int(found[3] or 1)) if found[2] else int(found[1])


def first_shape(arguments: Mapping[str, object]) -> str:
    """The type and shape of the first tensor in a signature's arguments, or in their text.

    A generated kernel's tensors have no shape, so its numbers of elements stand for one.
    """
    shapes = (str(value).partition(" strides")[0] for value in arguments.values() if " strides" in str(value))
    extents = ", ".join(str(value) for name, value in arguments.items() if name.endswith("numel"))
    return next(shapes, "").replace("[]", f"[{extents}]")
