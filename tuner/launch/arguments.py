"""Looks into a launch's arguments: tuples, tensor descriptors and reinterpreted tensors included."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.lowering.evaluation.launch_values import LaunchValues
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.site import LaunchFacts
from lowtune.lowering.triton_compat.functions import TensorWrapper, constexpr_names, varying_integers
from lowtune.lowering.triton_compat.generated import terms_of

# In bytes. Triton and presets tell only whether a pointer is a multiple of this.
ALIGNMENT = 16
# Lengths, labels and indices fit. Packed weights, which steer nothing, mostly do not.
MAX_CONTENT_BYTES = 2**24


def leaves(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Arguments by name, and the members of tuples by `name.index`."""
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from leaves({f"{name}.{index}": member for index, member in enumerate(value)})
        else:
            yield name, value


def tensor_of(value: Any) -> torch.Tensor | None:
    while isinstance(value, TensorDescriptor | TensorWrapper):
        value = value.base
    return value if isinstance(value, torch.Tensor) else None


def tensors(arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: tensor for name, value in leaves(arguments) if (tensor := tensor_of(value)) is not None}


def storage_spans(named: Mapping[str, torch.Tensor]) -> list[tuple[int, int]]:
    """The address ranges that the tensors' storages cover, in the order of first use.

    Storages that overlap (DLPack and `from_blob` make such) count as one.
    """
    spans: list[tuple[int, int]] = []
    for tensor in named.values():
        storage = tensor.untyped_storage()
        start, stop = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        touching = [span for span in spans if span[0] < stop and start < span[1]]
        if touching:
            merged = (min(start, *(span[0] for span in touching)), max(stop, *(span[1] for span in touching)))
            spans = [merged if span == touching[0] else span for span in spans if span not in touching[1:]]
        elif stop > start:
            spans.append((start, stop))
    return spans


def place_in(spans: list[tuple[int, int]], tensor: torch.Tensor) -> tuple[int, int] | None:
    """The span that holds the tensor, and the tensor's byte offset in it."""
    base = tensor.untyped_storage().data_ptr()
    for number, (start, stop) in enumerate(spans):
        if start <= base < stop:
            return number, base - start + int(tensor.storage_offset()) * tensor.element_size()
    return None


def places(named: Mapping[str, torch.Tensor]) -> dict[str, tuple[int, int]]:
    """Each tensor's storage number, and its byte offset from the first tensor in that storage."""
    spans = storage_spans(named)
    found: dict[str, tuple[int, int]] = {}
    origins: dict[int, int] = {}
    for position, (name, tensor) in enumerate(named.items()):
        number, offset = place_in(spans, tensor) or (len(spans) + position, 0)
        found[name] = number, offset - origins.setdefault(number, offset)
    return found


def launch_facts(kernel: Any, arguments: Mapping[str, Any], grid: Grid) -> LaunchFacts:
    named = tensors(arguments)
    unknown = varying_integers(kernel) | constexpr_names(kernel)
    # A generated kernel's entries match no tensor's shape.
    shaped = {} if terms_of(kernel) else arguments
    return LaunchFacts(
        integers={
            name: value
            for name, value in leaves(arguments)
            if type(value) is int and name.partition(".")[0] not in unknown
        },
        places=places(named),
        row_pitches={
            name: max(tensor.stride()[-2:]) * tensor.element_size()
            for name, tensor in tensors(shaped).items()
            if tensor.dim() > 1
        },
        grid=grid,
        paired=tuple(name for name, value in leaves(shaped) if _holds_whole_pairs(value)),
    )


def _holds_whole_pairs(tensor: object) -> bool:
    # A preset matches a descriptor's shape, not that of the tensor behind it.
    if not isinstance(tensor, torch.Tensor):
        return False
    if tensor.dtype not in (torch.float16, torch.bfloat16) or tensor.data_ptr() % ALIGNMENT:
        return False
    if tensor.is_contiguous():
        return tensor.numel() % 2 == 0
    # Runs of even length, each of which starts a word.
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size % 2, step) for size, step in axes if size > 1 and step % 2] == [(0, 1)]


def launch_values(arguments: Mapping[str, Any], grid: Grid, has_real_values: bool) -> LaunchValues:
    """What the count of a launch's work needs."""
    named = dict(leaves(arguments))
    return LaunchValues(
        grid=grid,
        integers={name: int(value) for name, value in named.items() if isinstance(value, int)},
        descriptors={
            name: (tuple(value.shape), tuple(value.strides))
            for name, value in named.items()
            if isinstance(value, TensorDescriptor)
        },
        contents={
            name: _content(tensor)
            for name, tensor in tensors(arguments).items()
            if has_real_values and _may_steer(tensor)
        },
    )


def _may_steer(tensor: torch.Tensor) -> bool:
    is_integer = not (tensor.is_floating_point() or tensor.is_complex())
    return is_integer and not tensor.is_meta and 0 < tensor.untyped_storage().nbytes() <= MAX_CONTENT_BYTES


def _content(tensor: torch.Tensor) -> tuple[bytes, int]:
    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    return whole.cpu().numpy().tobytes(), int(tensor.storage_offset()) * tensor.element_size()
