"""The shared-memory addresses of the first warp's lanes, worked out from the LLVM IR.

Triton picks the layout of a conversion's or a reduction's scratch space while it emits the code,
so only the code tells where each lane goes.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowtune.lowering.explain.addresses import Numbers

# Line and column, from the innermost call outwards.
Trail = tuple[tuple[int, int], ...]
_OPERAND = r"%[\w.$-]+|-?\d+|true|false|poison|zeroinitializer|splat \(i\d+ -?\d+\)|<i\d+ [^>]*>"
_OPERAND_COUNTS = {"getelementptr": 2, "select": 3, "extractelement": 2, "insertelement": 3, "shufflevector": 3}
_POINTER = re.compile(rf"ptr addrspace\(3\) (?:nonnull )?({_OPERAND})")
# It moves all lanes alike, which changes no conflict.
_CONSTANT_ADDRESS = re.compile(r"getelementptr [\w ]*\(.*?@global_smem, i\d+ -?\d+\)|@global_smem")
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "udiv": np.floor_divide, "urem": np.remainder},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"shl": np.left_shift, "lshr": np.right_shift, "ashr": np.right_shift},
    **{"eq": np.equal, "ne": np.not_equal, "ult": np.less, "slt": np.less, "ugt": np.greater, "sgt": np.greater},
}
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}


@dataclass(frozen=True)
class LaneAccess:
    trail: Trail
    kind: str
    bits: int
    # Bytes, by lane, for the lanes that take part. None where they depend on data.
    addresses: dict[int, int] | None


def shared_accesses(llir: str, warp_size: int) -> Iterator[LaneAccess]:
    locations = dict(re.findall(r"^(!\d+) = (?:distinct )?!DILocation\((.*)\)", llir, re.MULTILINE))
    warp = _Warp(warp_size)
    for line in llir.splitlines():
        if line.startswith("define"):
            warp = _Warp(warp_size)
        text, _, location = _CONSTANT_ADDRESS.sub("0", line.strip()).partition(", !dbg ")
        name, _, instruction = text.partition(" = ") if text.startswith("%") else ("", "", text)
        warp.run(name, instruction)
        if line.startswith(" ") and (pointer := _POINTER.search(instruction)) and (moved := _moved(instruction)):
            predicate = re.search(rf"i1 ({_OPERAND})\)", instruction)
            where, active = warp.value(pointer[1]), warp.value(predicate[1] if predicate else "true")
            lanes = [lane for lane in range(warp_size) if active is None or active[lane, 0]]
            addresses = None if where is None else {lane: int(where[lane, 0]) for lane in lanes}
            yield LaneAccess(_trail(location.partition(",")[0], locations), *moved, addresses)


def vectorized(accesses: list[LaneAccess]) -> list[LaneAccess]:
    """Joins neighbouring, aligned pieces, as LLVM's back end does."""
    for first in accesses:
        size = first.bits // 8
        if first.bits < 128 and first.addresses and not any(each % (2 * size) for each in first.addresses.values()):
            second = replace(first, addresses={lane: address + size for lane, address in first.addresses.items()})
            if second in accesses:
                others = [access for access in accesses if access not in (first, second)]
                return vectorized([replace(first, bits=2 * first.bits), *others])
    return accesses


class _Warp:
    """Runs integer instructions. A value has a row for each lane and a column for each element of a vector."""

    def __init__(self, size: int) -> None:
        self._lanes = np.arange(size)[:, None]
        self._known: dict[str, Numbers | None] = {}

    def run(self, name: str, instruction: str) -> None:
        with np.errstate(all="ignore"):
            result = self._result(instruction)
        self._known[name] = None if result is None else np.asarray(result, np.int64) + 0 * self._lanes

    def value(self, operand: str) -> Numbers | None:
        if operand.startswith("%"):
            return self._known.get(operand)
        words = re.findall(r"(?:^| )(-?\d+|true|false|poison|undef|zeroinitializer)", operand)
        numbers = [int(word) if word[-1].isdigit() else int(word == "true") for word in words]
        return np.tile(numbers, (len(self._lanes), 1))

    def _result(self, instruction: str) -> Any:
        opcode = instruction.partition(" ")[0]
        if re.search(r"sreg\.tid\.x|workitem\.id\.x", instruction):
            return self._lanes
        if "amdgcn.wave.id" in instruction:
            return 0
        if first := re.search(rf"(?:shfl\.sync\.idx\.i32\(i32 -1, |readfirstlane\S*\()i32 ({_OPERAND})", instruction):
            return None if (source := self.value(first[1])) is None else source[0]
        if opcode == "phi":
            incoming = map(self.value, re.findall(rf"\[ ({_OPERAND}),", instruction))
            return next((each for each in incoming if each is not None), None)
        operands = re.findall(rf"(?<= )({_OPERAND})(?=,| to |$)", instruction)
        inputs = [found for each in operands if (found := self.value(each)) is not None]
        return _computed(opcode, instruction, inputs) if inputs and len(inputs) == len(operands) else None


def _computed(opcode: str, instruction: str, inputs: list[Numbers]) -> Any:
    if len(inputs) != _OPERAND_COUNTS.get(opcode, len(inputs)):
        # Such as where one is a literal that is no integer.
        return None
    if opcode == "getelementptr" and _POINTER.search(instruction):
        return inputs[0] + inputs[1] * (_bits(instruction.partition(",")[0]) // 8)
    if opcode in ("zext", "sext", "freeze"):
        return inputs[0]
    if opcode == "trunc":
        return inputs[0] % 2 ** int(re.findall(r"i(\d+)", instruction)[-1])
    if opcode == "select":
        return np.where(*inputs)
    if opcode == "extractelement":
        return inputs[0][:, [inputs[1][0, 0] % inputs[0].shape[1]]]
    if opcode in ("insertelement", "shufflevector"):
        places = np.arange(int(re.findall(r"<(\d+) x", instruction)[0]))
        if opcode == "insertelement":
            return np.where(places == inputs[2], inputs[1], inputs[0])
        return np.hstack([each + 0 * places for each in inputs[:2]])[:, inputs[2][0]]
    how = _BINARY.get(instruction.replace("samesign ", "").split()[1] if opcode == "icmp" else opcode)
    return how(*inputs) if how and len(inputs) == 2 else None


def _moved(instruction: str) -> tuple[str, int] | None:
    """Whether it loads or stores, and how many bits at each lane's address."""
    if matrix := re.search(r"\b(ld|st)matrix\b", instruction):
        return "load" if matrix[1] == "ld" else "store", 128
    if inline := re.search(r"\b(ld|st)\.shared\S*?(?:\.v(\d))?\.b(\d+)", instruction):
        return "load" if inline[1] == "ld" else "store", int(inline[2] or 1) * int(inline[3])
    if "amdgcn.ds.read.tr" in instruction:
        return "load", 64
    if plain := re.match(r"(load|store) (?:volatile )?(<.*?>|\w+)", instruction):
        return plain[1], min(128, _bits(plain[2]))
    return None


def _bits(text: str) -> int:
    """Of the last type in the text."""
    count, element = re.findall(r"(?:(\d+) x )?(i\d+|half|bfloat|float|double|ptr)\b", text)[-1]
    return int(count or 1) * (_FLOAT_BITS.get(element) or max(8, int(element[1:])))


def _trail(reference: str, locations: dict[str, str]) -> Trail:
    if reference not in locations:
        return ()
    fields = dict(re.findall(r"(\w+): (!?\d+)", locations[reference]))
    return (int(fields["line"]), int(fields.get("column", 0))), *_trail(fields.get("inlinedAt", ""), locations)
