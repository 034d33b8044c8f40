"""Turns the blocks that early returns cut a kernel into, into nested branches.

cf.cond_br %done, ^bb1, ^bb2    ->    scf.if %done {
^bb1: a; tt.return                      a
^bb2: b; tt.return                    } else {
                                        b
                                      }
                                      tt.return
"""

import functools

from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.tile_builder import TileBuilder


def returns_early(module: Module) -> bool:
    return len(blocks_of(module)) > 1


def nested_growth(module: Module) -> float:
    """How much longer the kernel becomes. A block is copied for each way that leads to it."""
    blocks = blocks_of(module)
    own = {label: sum(1 + len([*op.walk()]) for op in ops) for label, ops in blocks.items()}

    @functools.cache
    def length(label: str) -> int:
        return own[label] + sum(map(length, blocks[label][-1].labels))

    return length("") / sum(own.values())


def nest_blocks(module: Module) -> None:
    """Leaves the kernel one block. Triton allows no return in a loop, so no jump goes back."""
    body, blocks = module.kernel.body, blocks_of(module)
    jump = blocks[""][-1]
    if not jump.labels:
        return
    old = body.ops[body.ops.index(jump) :]

    def follow(end: Op, anchor: Op, copies: dict[Value, Value]) -> None:
        operands = (copies.get(value, value) for value in end.operands)
        is_fork = end.name == "cf.cond_br"
        arms = TileBuilder(module, anchor, like=end).branch(next(operands)).regions if is_fork else []
        anchors = [arm.ops[-1] for arm in arms] or [anchor]
        for label, place in zip(end.labels, anchors, strict=False):
            head, *ops, last = blocks[label]
            inner = copies | {argument: next(operands) for argument in head.slots}
            for op in ops:
                Builder(module, place).copy(op, inner)
            follow(last, place, inner)

    follow(jump, Builder(module, jump).copy(next(op for op in old if op.name == "tt.return")), {})
    for op in (each for outer in old for each in (outer, *outer.walk())):
        op._use([])
    for op in old:
        op.erase()
    del body.arguments[len(module.kernel.parameters) :]


def blocks_of(module: Module) -> dict[str, list[Op]]:
    """Each from its label to its terminator. The first has no label."""
    blocks = {"": (ops := list[Op]())}
    for op in module.kernel.body.ops:
        if op.name == "label":
            blocks[op.labels[0]] = ops = []
        ops.append(op)
    return blocks
