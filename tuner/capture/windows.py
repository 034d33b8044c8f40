"""The part of each storage that a capture keeps: all of it, unless a launch sees little of a huge one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.capture.store import STORAGE_ALIGNMENT
from lowtune.launch.arguments import leaves, storage_spans, tensor_of, tensors

# A kernel may reach past its views, so only a storage larger than this is cut, and with a margin.
WHOLE_BYTES, MARGIN_BYTES = 2**30, 2**20


@dataclass(frozen=True)
class Window:
    """Two address ranges."""

    kept: range
    whole: range


def find_windows(arguments: Mapping[str, Any]) -> list[Window]:
    reaches = [reach(value) for _, value in leaves(arguments) if tensor_of(value) is not None]
    windows = []
    for whole in (range(*span) for span in storage_spans(tensors(arguments))):
        inside = [each for each in reaches if whole.start <= each.start <= whole.stop] or [whole]
        skipped = max(0, min(each.start for each in inside) - MARGIN_BYTES - whole.start)
        stop = max(each.stop for each in inside) + MARGIN_BYTES - whole.start
        kept = whole[skipped - skipped % STORAGE_ALIGNMENT : stop - stop % STORAGE_ALIGNMENT]
        windows.append(Window(kept if len(whole) > max(WHOLE_BYTES, 2 * len(kept)) else whole, whole))
    return windows


def reach(value: Any) -> range:
    """The addresses from a tensor's or a descriptor's first element to its last."""
    tensor = tensor_of(value)
    assert tensor is not None
    layouts: list[tuple[Sequence[int], Sequence[int]]] = [(tensor.shape, tensor.stride())]
    if isinstance(value, TensorDescriptor):
        layouts.append((value.shape, value.strides))
    start = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.element_size()
    return range(start, start + max(_elements(*layout) for layout in layouts) * tensor.element_size())


def copy_out(window: Window, arguments: Mapping[str, Any]) -> torch.Tensor:
    """The window's bytes, on the host."""
    kept = window.kept
    content = torch.empty(len(kept), dtype=torch.uint8, device="cpu")
    storages = (tensor.untyped_storage() for tensor in tensors(arguments).values())
    for (address, size), storage in {(each.data_ptr(), each.nbytes()): each for each in storages}.items():
        if (start := max(address, kept.start)) < (stop := min(address + size, kept.stop)):
            source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            content[start - kept.start : stop - kept.start].copy_(source[start - address : stop - address])
    return content


def _elements(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum(int((size - 1) * step) for size, step in zip(shape, strides, strict=True))
