"""Works out what a kernel does with each storage of a capture."""

from collections.abc import Sequence

import torch

from lowtune.device.checker import Role
from lowtune.launch.arguments import place_in, tensors
from lowtune.launch.call import Launch
from lowtune.lowering.analysis.effects import Effects


def find_roles(launch: Launch, storages: Sequence[torch.Tensor], effects: Effects) -> list[Role]:
    spans = [(storage.data_ptr(), storage.data_ptr() + storage.numel()) for storage in storages]
    members: list[dict[str, torch.dtype]] = [{} for _ in storages]
    views: list[set[tuple[tuple[int, ...], tuple[int, ...], int]]] = [set() for _ in storages]
    for name, tensor in tensors(launch.keywords).items():
        if place := place_in(spans, tensor):
            if name in effects.written and tensor.numel():
                views[place[0]].add((tuple(tensor.shape), tensor.stride(), place[1] // tensor.element_size()))
            members[place[0]][name] = tensor.dtype
    # Heuristics may pass a tensor under a name that the launch does not have.
    has_strangers = bool((effects.read | effects.written) - tensors(launch.keywords).keys())
    roles = []
    for dtypes, outputs in zip(members, views, strict=True):
        written = {name: dtype for name, dtype in dtypes.items() if name in effects.written}
        kinds = set((written or dtypes).values())
        dtype = kinds.pop() if len(kinds) == 1 else torch.uint8
        roles.append(
            Role(
                arguments=" and ".join(written or dtypes),
                dtype=_comparable(dtype),
                is_read=has_strangers or bool(dtypes.keys() & effects.read),
                is_written=has_strangers or bool(written),
                views=tuple(sorted(outputs, key=lambda view: view[2]))
                if len(outputs) > 1 and not dtype.is_complex
                else (),
            )
        )
    return roles


def _comparable(dtype: torch.dtype) -> torch.dtype:
    """Packed and exponent-only floats have no arithmetic, so they count as bytes."""
    if dtype == torch.bool or any(name in str(dtype) for name in ("float4", "e8m0")):
        return torch.uint8
    return dtype.to_real() if dtype.is_complex else dtype
