"""What differs between programs that are neighbours along axis 0, were they to run in step."""

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.dataflow import DIVISIONS, DOTS, ELEMENTWISE, ELEMENTWISE_CALLS
from lowtune.lowering.analysis.hazards import shares_written_storage
from lowtune.lowering.analysis.polynomials import Polynomial
from lowtune.lowering.analysis.prover import Prover, varies_in
from lowtune.lowering.ir.branches import blocks_of
from lowtune.lowering.ir.ops import ForOp, IfOp, Op, Region, Value
from lowtune.lowering.ir.signatures import has_plain_types, mask_of
from lowtune.lowering.ir.tile_builder import MOST
from lowtune.lowering.site import Site

ACCESSES = ("tt.load", "tt.store", "tt.atomic_rmw")
COMBINING = ("tt.reduce", "tt.scan")
_ELEMENTWISE = (*ELEMENTWISE, *ELEMENTWISE_CALLS, "tt.addptr", "tt.int_to_ptr", "tt.ptr_to_int")
_KNOWN = {
    *(*ACCESSES, *COMBINING, *DOTS, "tt.get_program_id", "tt.get_num_programs", "tt.make_range", "tt.splat"),
    *("tt.unsplat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans", "tt.join", "tt.split", "tt.gather"),
    *("tt.assert", "llvm.intr.assume", "gpu.barrier", "ttg.barrier", "ub.poison", "scf.for", "scf.if", "scf.yield"),
    *("tt.reduce.return", "tt.scan.return", "tt.return", "cf.br", "cf.cond_br", "label"),
    *("scf.while", "scf.condition", MOST),
}


class Divergence:
    """It holds for the module as it is now. Its sets mean nothing where there is an `obstacle`."""

    def __init__(self, site: Site) -> None:
        self._site, self._prover = site, Prover(site)
        self.values: set[Value] = set()
        # Those that each program must run for itself. Loops and branches are not among them.
        self.own_ops: set[Op] = set()
        # Those that are reached even if none of the programs would run them.
        self.speculated: set[Op] = set()
        # The loops whose own bounds cannot serve all programs, and those that may be longer in one than in another.
        self.recounted: set[ForOp] = set()
        self.uneven: set[ForOp] = set()
        # All accesses to such storage must keep one shape, so that an address stays with its thread.
        self.on_written_storage = {each.op for each in find_accesses(site) if shares_written_storage(site, each)}
        self.obstacle = self._unknown()
        if not self.obstacle:
            self.own_ops = {*self.on_written_storage}
            size = -1
            while size < (size := len(self.values) + len(self.speculated)):
                self._visit(site.module.kernel.body, False)
            self.obstacle = self._unsupported()

    @property
    def unshared(self) -> list[Op]:
        """The `while` loops and dots that programs cannot run in step as they are, in order."""
        own = (op for op in self._site.module.kernel.walk() if op in self.own_ops)
        return [op for op in own if op.name == "scf.while" or (op.name in DOTS and op.operands[1] in self.values)]

    def span(self, loop: ForOp) -> Polynomial | None:
        """Its stop less its start, if that is the same in all programs and can be computed before the loop."""
        span, kernel = self._prover.scalar(loop.upper) - self._prover.scalar(loop.lower), self._site.module.kernel
        atoms = [atom for atom in span.atoms if isinstance(atom, Value) and atom not in self.values]
        usable = [atom for atom in atoms if kernel is (atom.owner if atom.is_argument else atom.owner.parent)]
        return span if len(usable) == len(span.atoms) and all(map(self._prover.width, usable)) else None

    def _unknown(self) -> str | None:
        kernel, blocks, passed = self._site.module.kernel, blocks_of(self._site.module), set[str]()
        for op in kernel.walk():
            if not (op.name in _KNOWN or op.name.startswith(_ELEMENTWISE)) or not has_plain_types(op):
                return f"it has no rule for {op.name}"
            if op.name == "tt.atomic_rmw" and not mask_of(op):
                return "it has no rule for an atomic without a mask"
            # Several early returns may share a block, wherever it stands.
            if op.parent is kernel and op.name == "label" and blocks[op.labels[0]][1].name != "tt.return":
                passed.update(op.labels)
            if op.name.startswith("cf.") and (passed & {*op.labels} or len(op.operands) >= len(op.labels)):
                return "a branch goes backwards, or passes values on after an early return"
        return None

    def _unsupported(self) -> str | None:
        for op in self._site.module.kernel.walk():
            if isinstance(op, ForOp) and (op.step in self.values or (op.is_unsigned and op in self.recounted)):
                return "a loop's step or its unsigned bounds differ between programs"
            if op.name in COMBINING and any(self._is_unsafe_to_combine(inner) for inner in op.walk()):
                return "a reduction's combiner divides integers, touches memory, or depends on the program"
            if op in self.own_ops and op.name in DOTS and (op.name != "tt.dot" or len(op.shape) != 2):
                return "it has no rule for a scaled or a batched matmul that differs between programs"
            if op.name == "scf.while" and any(map(self._is_unsafe_to_share, op.walk())):
                return "a `while` loop writes, reads what the kernel writes, or asks for the program's id"
            if op in self.own_ops and (op.integer("packed_element") or 1) > 1:
                return "inline assembly takes several elements at once"
        return None

    def _is_unsafe_to_combine(self, op: Op) -> bool:
        is_risky = op.name in (*DIVISIONS, *ACCESSES, "tt.get_program_id", "tt.assert", "llvm.intr.assume")
        return is_risky or not self.values.isdisjoint(op.operands)

    def _is_unsafe_to_share(self, op: Op) -> bool:
        is_id = op.name == "tt.get_program_id" and op.axis == 0
        return is_id or op.name in ("tt.store", "tt.atomic_rmw") or op in self.on_written_storage

    def _visit(self, region: Region, is_speculated: bool) -> None:
        for op in region.ops:
            # Whatever follows an early return may be run by no program.
            is_speculated |= op.name == "label"
            if is_speculated:
                self.speculated.add(op)
            if isinstance(op, ForOp):
                self._visit_loop(op)
            elif isinstance(op, IfOp):
                for arm in op.regions:
                    self._visit(arm, is_speculated or op.condition in self.values)
                self.values |= {each for each in op.results if self.values & {op.condition, *op.yielded(each)}}
            elif op in self.own_ops or self._differs(op):
                self.own_ops.add(op)
                self.values.update(op.results)

    def _visit_loop(self, loop: ForOp) -> None:
        bounds_differ = not self.values.isdisjoint([loop.lower, loop.upper])
        if bounds_differ or loop in self.speculated:
            self.recounted.add(loop)
        if bounds_differ and self.span(loop) is None:
            self.uneven.add(loop)
        if loop.lower in self.values:
            self.values.add(loop.counter)
        # It goes on only while some program is still in it.
        self._visit(loop.body, False)
        for first, carried, last, result in zip(loop.initial, loop.carried, loop.yielded, loop.results, strict=True):
            if first in self.values or last in self.values or (loop in self.uneven and result.users):
                self.values |= {carried, result}

    def _differs(self, op: Op) -> bool:
        if op.name == "tt.atomic_rmw" or (op.name == "tt.get_program_id" and op.axis == 0):
            return True
        if op.name == MOST:
            return False
        if op.name == "scf.while":
            return op in self.speculated or not self.values.isdisjoint(free_values(op))
        may_fail = op.name in (*ACCESSES, "tt.assert", "llvm.intr.assume", "tt.gather") or may_divide_by_zero(op)
        return (may_fail and op in self.speculated) or not self.values.isdisjoint(op.operands)


def free_values(op: Op) -> list[Value]:
    """Those from outside that it uses, or that anything within it does."""
    used = (value for each in (op, *op.walk()) for value in each.operands)
    return [value for value in dict.fromkeys(used) if not varies_in(value, op)]


def may_divide_by_zero(op: Op) -> bool:
    """Or by -1, which can overflow."""
    return op.name in DIVISIONS and (op.operands[1].owner.literal or 0) < 1
