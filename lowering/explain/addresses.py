"""The addresses that the first program uses in the first iteration of each loop."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowtune.lowering.analysis.dataflow import address, call_bindings, is_loaded, sources
from lowtune.lowering.ir import Op, Value
from lowtune.lowering.ir_types import bit_width, pointee, tensor_types
from lowtune.lowering.site import Site

Numbers = NDArray[np.int64]
# Storages start this far apart.
_STORAGE = 2**40
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{"addi": np.add, "subi": np.subtract, "muli": np.multiply, "shli": np.left_shift},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor},
    **{f"{name}{sign}i": how for name, how in (("min", np.minimum), ("max", np.maximum)) for sign in "su"},
    **{f"{name}{sign}i": how for name, how in (("div", np.floor_divide), ("rem", np.fmod)) for sign in "su"},
    **{"shrsi": np.right_shift, "shrui": np.right_shift},
}
_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}
_SAME = ("arith.ext", "arith.trunci", "tt.splat", "tt.broadcast", "tt.bitcast", "ttg.convert_layout", "tt.int_to_ptr")


class Addresses:
    """Loaded integers are unknown, and stand in as scattered ones."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._scattered = np.random.default_rng(0)
        self._known: dict[Value, Numbers | None] = {}
        for value, name in site.argument_names.items():
            if name in site.facts.places:
                storage, offset = site.facts.places[name]
                self._known[value] = np.array((1 + storage) * _STORAGE + offset)
            elif name in site.facts.integers:
                self._known[value] = np.array(site.facts.integers[name]).astype(np.int64)
        with np.errstate(all="ignore"):
            for op in site.ttir.kernel.walk():
                self._evaluate(op)

    def of(self, access: Op) -> Numbers | None:
        """In bytes, for each element of the tile."""
        base = address(access)
        if not access.name.startswith("amdg."):
            return self._get(base)
        return self._advanced(access, [base, access.operands[access.operands.index(base) + 1]])

    def _get(self, value: Value) -> Numbers | None:
        if value not in self._known and value.owner.name.startswith(("scf.", "partition")):
            # A loop's values start as its operands, and a branch's are those of its first arm.
            self._known[value] = None
            self._known[value] = self._get(sources(value)[value.owner.name == "scf.if"])
        return self._known.get(value)

    def _evaluate(self, op: Op) -> None:
        if op.name == "tt.call":
            bindings = call_bindings(self._site.ttir, op)
            self._known |= {parameter: self._get(operand) for parameter, operand in bindings.items()}
            for inner in (inner for parameter in list(bindings)[:1] for inner in parameter.owner.walk()):
                self._evaluate(inner)
        elif len(op.results) == 1 and not op.regions:
            shape = next((tensor.shape for tensor in reversed(tensor_types(op.types))), ())
            numbers = self._result(op, shape)
            self._known[op.results[0]] = None if numbers is None else np.broadcast_to(numbers, shape).astype(np.int64)

    def _advanced(self, op: Op, operands: list[Value]) -> Numbers | None:
        (base, offsets), element = map(self._get, operands), pointee(op.types)
        # Older Tritons print only a buffer operation's data type.
        element = element or tensor_types(op.types)[-1].element
        return None if base is None or offsets is None else base + offsets * (bit_width(element) // 8)

    def _result(self, op: Op, shape: tuple[int, ...]) -> Any:
        if is_loaded(op.results[0]):
            return self._scattered.integers(2**12, size=shape) * 2**4
        if op.name == "arith.constant":
            literal = re.search(r"constant (?:dense<)?(-?\d+|true|false)(?:>| |$)", op.text)
            return int(literal[1].replace("true", "1").replace("false", "0")) if literal else None
        if op.name == "tt.make_range":
            return int(re.findall(r"start = (\d+)", op.text)[0]) + np.arange(shape[0])
        if op.name == "tt.get_program_id":
            return 0
        if op.name == "tt.get_num_programs":
            return (self._site.facts.grid or (1, 1, 1))[op.grid_axis]
        if op.name == "tt.addptr":
            return self._advanced(op, op.operands)
        inputs = [numbers for operand in op.operands if (numbers := self._get(operand)) is not None]
        return _computed(op, inputs, shape) if inputs and len(inputs) == len(op.operands) else None


def _computed(op: Op, inputs: list[Numbers], shape: tuple[int, ...]) -> Any:
    if op.name.startswith(_SAME):
        return inputs[0]
    if op.name in ("tt.expand_dims", "tt.reshape"):
        return inputs[0].reshape(shape)
    if op.name == "tt.trans":
        return inputs[0].transpose([int(axis) for axis in re.findall(r"array<i32: (.*?)>", op.text)[0].split(",")])
    if op.name == "arith.select":
        return np.where(*inputs)
    if op.name == "arith.cmpi":
        return _COMPARISONS[op.text.split()[3].rstrip(",")[-2:]](*inputs)
    how = _BINARY.get(op.name.removeprefix("arith."))
    return how(*inputs) if how else None
