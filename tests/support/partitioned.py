"""Runs the final TTGIR of a binary with specialised warps on the host: a thread for each group, and its barriers.

Each group runs until it must wait, so the producer gets as far ahead as the barriers let it. A copy spoils its buffer
at once, and delivers only when somebody waits for it.
"""

import copy
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from lowtune.launch.arguments import tensors
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.types import bit_width
from support.executing import Machine, _box
from support.parameters import bound, planned

PATIENCE_SECONDS = 20
IDLE = ("gpu.barrier", "ttg.barrier", "ttg.local_dealloc", "ttng.fence_async_shared", "ttng.async_tma_store_wait")


def executed_by_groups(binary, launch):
    """As `executed`."""
    call = launch.resolve({})
    machine, (site, passed) = Groups(tensors(call.arguments).values()), bound(binary, call, "sm90")
    module = Module(re.sub(r" \{async_task_id = [^>]*>\}|async_task_id = [^>]*>, ", "", binary.asm["ttgir"]))
    passed = dict(zip(module.kernel.parameters, passed.values(), strict=True))
    machine.launch(planned(binary, call)[0], site.at(module), passed)
    return np.concatenate([*machine.storages.values()])


@dataclass
class Barrier:
    count: int
    arrived: int = 0
    awaited_bytes: int = 0
    phase: int = 0
    copies: list = field(default_factory=list)

    def arrive(self, count):
        self.arrived += count
        assert self.arrived <= self.count, "too many arrive in one phase"
        self._advance()

    def has_passed(self, parity):
        for buffer, tile, size in self.copies:
            buffer[...] = tile
            self.awaited_bytes -= size
        self.copies.clear()
        self._advance()
        return self.phase % 2 != parity % 2

    def _advance(self):
        if self.arrived == self.count and not self.awaited_bytes:
            self.arrived, self.phase = 0, self.phase + 1


class Groups(Machine):
    def __init__(self, arguments):
        super().__init__(arguments)
        self.turn = threading.Condition()

    def step(self, op, *inputs):
        match op.name.partition(".")[2] or op.name.rstrip("0123456789"):
            case "warp_specialize":
                return self.fork(op, inputs)
            case "default" | "partition":
                return []
            case "local_alloc":
                kind = op.buffers[-1]
                empty = np.full(kind.shape, None if kind.element == "i64" else np.nan)
                return np.array(inputs[0]) if inputs else empty
            case "memdesc_index":
                return inputs[0][int(inputs[1])]
            case "approx_divf":
                return inputs[0] / inputs[1]
            case "memdesc_trans":
                return inputs[0].T
            case "convert_layout" | "local_load":
                return np.array(inputs[0])
            case "local_store":
                inputs[1][...] = inputs[0]
            case "warp_group_dot":
                assert op.word("isAsync") != "true" and len(inputs) == 3
                return inputs[0].astype(inputs[2].dtype) @ inputs[1].astype(inputs[2].dtype) + inputs[2]
            case "init_barrier":
                inputs[0][0] = Barrier(_count(op))
            case "inval_barrier":
                inputs[0][0] = None
            case "barrier_expect":
                inputs[0][0].awaited_bytes += _count(op)
                inputs[0][0].arrive(1)
            case "arrive_barrier":
                inputs[0][0].arrive(_count(op))
            case "wait_barrier":
                self.turn.notify_all()
                assert self.turn.wait_for(lambda: inputs[0][0].has_passed(int(inputs[1])), PATIENCE_SECONDS), "it hangs"
            case "async_tma_copy_global_to_local":
                descriptor, *starts, buffer, barrier, _ = inputs
                kind = op.buffers[-1].element
                tile = self.load(kind, *_box(descriptor, starts, buffer.shape, kind))
                buffer[...] = np.nan
                barrier[0].copies.append((buffer, tile, buffer.size * bit_width(kind) // 8))
            case "async_tma_copy_local_to_global":
                descriptor, *starts, buffer = inputs
                addresses, inside = _box(descriptor, starts, buffer.shape, kind := op.buffers[-1].element)
                self.store(kind, addresses, buffer, inside)
            case _ if op.name not in IDLE:
                return super().step(op, *inputs)
        return []

    def fork(self, op, captured):
        def run(group):
            machine = copy.copy(self)
            machine.values = dict(self.values)
            with self.turn, np.errstate(all="ignore"):
                machine.region(group.regions[0], captured)
                self.turn.notify_all()

        groups = [each for each in op.container.ops if each.name.startswith(("default", "partition"))]
        with ThreadPoolExecutor(len(groups)) as pool:
            # A consumer's fault is the likelier cause of a hang, so it is raised first.
            for future in [pool.submit(run, group) for group in groups][::-1]:
                future.result()
        return []


def _count(op):
    return int(re.search(r", (\d+)", op.text)[1])
