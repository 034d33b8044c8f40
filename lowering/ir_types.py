"""Tensor types, as Triton prints them."""

from __future__ import annotations

import re
from dataclasses import dataclass

_TENSOR = re.compile(r"tensor<((?:\d+x)+)(!tt\.ptr<[^>]*>|\w+)(?:, (#\w+(?:\.\w+<\{.*?\}>(?:\}>)*)?))?>")


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    element: str
    layout: str | None = None

    def __str__(self) -> str:
        layout = f", {self.layout}" if self.layout else ""
        return f"tensor<{'x'.join(map(str, self.shape))}x{self.element}{layout}>"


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
