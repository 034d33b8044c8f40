"""Quick keys for launches. Two launches with one key have one description, and Triton specialises them alike."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.launch.identity import name_of
from lowtune.launch.match import ALIGNMENT, LARGEST_BUFFER
from lowtune.lowering.internals import JITCallable, TensorWrapper

_SIMPLE = (int, float, str, type(None), tl.dtype, torch.dtype, JITCallable)
_TENSOR, _STORAGE = torch.Tensor, torch.UntypedStorage
_pointer, _size, _stride, _storage = _TENSOR.data_ptr, _TENSOR.size, _TENSOR.stride, _TENSOR.untyped_storage
_start, _length = _STORAGE.data_ptr, _STORAGE.nbytes
_kind = operator.attrgetter("dtype", "is_cuda")
_misalignment = (ALIGNMENT - 1).__and__


class Form:
    """One way to call a kernel: which arguments are given, in which order, and of which types."""

    def __init__(self, kernel: Any, names: Sequence[str], values: Sequence[Any]) -> None:
        params = {param.name: param for param in kernel.params}
        tensors, scalars = [], []
        # The rest, each with whether it is a constexpr, and whether it is in `do_not_specialize`.
        self._others: list[tuple[int, bool, bool]] = []
        for position, (name, value) in enumerate(zip(names, values, strict=True)):
            is_fixed = name not in params or params[name].is_constexpr
            is_free = not is_fixed and params[name].do_not_specialize
            if isinstance(value, torch.Tensor):
                tensors.append(position)
            elif not isinstance(value, _SIMPLE) or (is_free and type(value) is int):
                self._others.append((position, is_fixed, is_free))
            elif is_fixed or not isinstance(value, float):
                scalars.append(position)
        self.names, self.tensor_names = tuple(names), [names[position] for position in tensors]
        self._tensors, self._scalars = _picker(tensors), _picker(scalars)

    def key(self, values: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[int]]:
        """Also gives the addresses of the tensors in `tensor_names`. The loops are left to C, for speed."""
        tensors, scalars = self._tensors(values), self._scalars(values)
        if self._others:
            tensors, scalars = [*tensors], [*scalars]
            for position, is_fixed, is_free in self._others:
                _unpack(values[position], is_fixed, is_free, tensors, scalars)
        pointers, storages = [*map(_pointer, tensors)], [*map(_storage, tensors)]
        key = [
            *scalars,
            *map(_kind, tensors),
            *map(_size, tensors),
            *map(_stride, tensors),
            *map(_misalignment, pointers),
        ]
        end = first = 0
        for start, length, number in sorted(zip(map(_start, storages), map(_length, storages), range(len(pointers)))):  # noqa: B905
            if length > LARGEST_BUFFER:
                key.append((number,))
            if start >= end:
                first, end = number, start + length
            elif length:
                key.append((number, first, pointers[number] - pointers[first]))
                end = max(end, start + length)
        return tuple(key), pointers


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], Any]:
    """`itemgetter` gives a tuple only for two or more positions, or for a slice."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _unpack(value: Any, is_fixed: bool, is_free: bool, tensors: list[Any], scalars: list[Any]) -> None:
    scalars.append(type(value))
    if isinstance(value, torch.Tensor):
        tensors.append(value)
    elif isinstance(value, tuple):
        scalars.append(len(value))
        for member in value:
            _unpack(member, is_fixed, is_free, tensors, scalars)
    elif isinstance(value, TensorDescriptor):
        scalars.append((tuple(value.shape), tuple(value.strides), tuple(value.block_shape), value.padding))
        _unpack(value.base, is_fixed, is_free, tensors, scalars)
    elif isinstance(value, TensorWrapper):
        scalars.append(value.dtype)
        _unpack(value.base, is_fixed, is_free, tensors, scalars)
    elif is_free and type(value) is int:
        # Only its width matters.
        scalars.append((-(2**31) <= value < 2**31, value < 2**63))
    elif is_fixed or not isinstance(value, float):
        scalars.append(value if isinstance(value, _SIMPLE) else name_of(value))
