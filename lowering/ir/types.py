"""The types of tensors and buffers, as Triton prints them."""

from __future__ import annotations

import re
from dataclasses import dataclass

_TENSOR = re.compile(r"tensor<((?:\d+x)+)(!tt\.ptr<[^>]*>|\w+)(?:, (#\w+(?:\.\w+<\{.*?\}>(?:\}>)*)?))?>")
# Some operations print the type without its name.
MEMDESC = re.compile(
    r"(?<!tensor)<(?P<shape>(?:\d+x)+)(?P<element>\w+), (?P<layout>#\w+), #\w+(?:, mutable)?(?:, (?P<whole>[\dx]+))?>"
)

Shape = tuple[int, ...]


@dataclass(frozen=True)
class MemDesc:
    """A view of a buffer in shared memory. `whole` is the shape of what was allocated."""

    shape: Shape
    element: str
    layout: str
    whole: Shape

    @classmethod
    def of(cls, found: re.Match[str]) -> MemDesc:
        shape, whole = (tuple(map(int, re.findall(r"\d+", text or ""))) for text in found.group("shape", "whole"))
        return cls(shape, found["element"], found["layout"], whole or shape)


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    element: str
    layout: str | None = None

    def __str__(self) -> str:
        layout = f", {self.layout}" if self.layout else ""
        return f"tensor<{'x'.join(map(str, self.shape))}x{self.element}{layout}>" if self.shape else self.element


def tensor_types(text: str) -> list[TensorType]:
    """The tensor types in a piece of IR, in order."""
    return [
        TensorType(tuple(map(int, shape.split("x")[:-1])), element, layout or None)
        for shape, element, layout in _TENSOR.findall(text)
    ]


def pointee(text: str) -> str | None:
    """The element type behind the first pointer type in the text."""
    found = re.search(r"!tt\.ptr<(\w+)[,>]", text)
    return found[1] if found else None


def bit_width(element: str) -> int:
    """The bits that an element takes in memory."""
    digits = re.search(r"\d+", element)
    assert digits is not None, element
    return max(8, int(digits[0]))
