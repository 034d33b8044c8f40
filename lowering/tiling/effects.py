"""All that a kernel does, in order, as terms. Two compilations with equal steps do the same at each global index."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from lowtune.lowering.analysis.accesses import Access, find_accesses, may_overlap
from lowtune.lowering.analysis.polynomials import Polynomial, constant
from lowtune.lowering.ir.ops import AtomicOp, ForOp, IfOp, Op, Region, Value
from lowtune.lowering.ir.signatures import hints_of, type_of, without_lengths
from lowtune.lowering.site import Site
from lowtune.lowering.tiling.host import value_code
from lowtune.lowering.tiling.terms import BLOCK, INDEX, LANE, Terms, Unproved, axes_of, joined, terms_in, without
from lowtune.lowering.tiling.values import Findings, Values, is_pure

_COMMUTING = ("add", "fadd", "max", "min", "umax", "umin")
_ENDS = ("scf.yield", "tt.return", "cf.br", "cf.cond_br", "label")


@dataclass(frozen=True)
class Step:
    op: Op
    detail: Hashable
    forms: tuple[Polynomial, ...] = ()


@dataclass(frozen=True)
class Touch:
    access: Access
    address: Polynomial
    mask: Polynomial
    # The tiled block numbers that it is repeated for.
    blocks: list[str]


class Reading:
    def __init__(self, site: Site, terms: Terms, tiled: Mapping[str, int], findings: Findings) -> None:
        self.values = Values(site, terms, tiled, findings)
        self.steps: list[Step] = []
        self.touches: list[Touch] = []
        # Strides that must not be 0, as code.
        self.strides: dict[str, Op] = {}
        self._accesses = {access.op: access for access in find_accesses(site)}
        self._region(site.module.kernel.body, [name for name in tiled if name not in self.values.loops.values()])
        # The list grows on the way.
        self.is_settled = all([self._carry(value) for value in self.values.carried])  # noqa: C419

    def _region(self, region: Region, blocks: list[str]) -> None:
        values = self.values
        for op in region.ops:
            for value, kind, numbers in hints_of(op):
                self._hint(op, value, kind, numbers)
            if isinstance(op, ForOp):
                if op.is_unsigned:
                    raise Unproved(op, "the loop's counter is unsigned")
                is_tiled = values.loops[op] in values.tiled
                self._step(op, without_lengths(op, closer=True), [] if is_tiled else op.operands[:3])
                self._region(op.body, blocks + [values.loops[op]] * is_tiled)
            elif isinstance(op, IfOp):
                self._step(op, op.name, [op.condition])
                for arm in op.regions:
                    self._region(arm, blocks)
            elif op.name in ("tt.load", "tt.store", "tt.atomic_rmw") and not op.is_volatile:
                self._touch(self._accesses[op], blocks)
            elif op.name == "llvm.intr.assume":
                self._assumption(op)
            elif op.name in _ENDS:
                self._step(op, (op.name, *op.labels), op.operands[:1] if op.name == "cf.cond_br" else [])
            elif not is_pure(op):
                raise Unproved(op, f"the proof has no rule for {'a volatile load' if op.is_volatile else op.name}")
        self.steps.append(Step(region.owner, "end"))

    def _step(self, op: Op, detail: Hashable, operands: list[Value]) -> tuple[Polynomial, ...]:
        self.steps.append(Step(op, detail, tuple(self.values.whole(op, operand) for operand in operands)))
        return self.steps[-1].forms

    def _touch(self, access: Access, blocks: list[str]) -> None:
        op = access.op
        forms = [self.values.whole(op, operand) for operand in op.operands]
        axes = joined(op, map(axes_of, forms))
        lengths = [n if axes.get(axis, LANE) == LANE else axes[axis] for axis, n in enumerate(access.shape)]
        self._step(op, (without_lengths(op), *(lengths if access.writes else ())), op.operands)
        mask = forms[op.operands.index(access.mask, 1)] if access.mask else constant(1)
        self.touches.append(Touch(access, forms[0], mask, blocks))
        if isinstance(op, AtomicOp):
            is_narrow = op.kind == "fadd" and "16" in type_of(op.result).element
            if op.kind not in _COMMUTING or op.result.users or is_narrow:
                raise Unproved(op, "the order of its atomics may count")
        spread = axes if isinstance(op, AtomicOp) else dict(axes_of(forms[0]))
        if access.writes and not {*blocks} <= {*spread.values()}:
            raise Unproved(op, "it writes once for each tile, and not once for each element")

    def _assumption(self, op: Op) -> None:
        test = op.operands[0].owner
        if test.predicate == "sge" and test.operands[1].owner.literal == 0:
            if test.operands[0].owner.name == "tt.get_program_id":
                return
            if _counts_up(self.values.form(test.operands[0])):
                return
        self._step(op, op.name, op.operands)

    def _hint(self, op: Op, value: Value, kind: str, numbers: list[int]) -> None:
        """The author's promise holds at the author's length. At another it must be plain from the IR."""
        form, tiled = self.values.form(value), self.values.tiled
        terms = terms_in(form)
        has_block = any(term.name == BLOCK and term.detail in tiled for term in terms)
        shape = type_of(value).shape
        if not (has_block or {*shape} & {*tiled.values()}):
            self._step(op, (kind, *numbers), [value])
            return
        lanes = [term for term in terms if term.axes]
        is_run = len(shape) == len(lanes) == 1 and lanes[0].name == LANE and form.factor_of(lanes[0]).number == 1
        is_aligned = not any(factor % numbers[0] for _, factor in without(form, *lanes).terms)
        holds = {"divisibility": is_aligned and (is_run or not shape), "contiguity": is_run and numbers[0] <= shape[0]}
        if not holds.get(kind):
            raise Unproved(op, "a hint such as tl.multiple_of may be false at another length")

    def _carry(self, value: Value) -> bool:
        """Whether its axes are those that were guessed."""
        loop, guesses = value.owner, self.values.findings.carried_axes
        assert isinstance(loop, ForOp)
        ends = [loop.initial[value.index - 1], loop.yielded[value.index - 1]]
        forms = self._step(loop, (self.values.loops[loop], value.index), ends)
        guess = guesses.get(value, {})
        guesses[value] = joined(loop, [guess.items(), *map(axes_of, forms)])
        return guesses[value] == guess

    def check_storage(self) -> None:
        """Raises `Unproved` unless the work at one global index is out of reach of that at another."""
        site, loops = self.values.site, self.values.loops.values()
        for write in (each for each in self.touches if each.access.writes):
            op = write.access.op
            for other in (each for each in self.touches if may_overlap(site, write.access, each.access)):
                if isinstance(op, AtomicOp) and without_lengths(op) == without_lengths(other.access.op):
                    continue
                # Programs that write one address race anyway. Iterations do not: the last one wins.
                for block in (b for b in write.blocks if b in other.blocks and (other is not write or b in loops)):
                    if write.address != other.address or (stride := _stride(write.address, block)) is None:
                        raise Unproved(
                            op, f"one tile may read or overwrite what another writes to {write.access.label}"
                        )
                    self.strides[stride] = op


def read(site: Site, terms: Terms, tiled: Mapping[str, int], findings: Findings) -> Reading:
    """What a loop carries shows its axes only at the loop's end, so it reads again until they are known."""
    while not (reading := Reading(site, terms, tiled, findings)).is_settled:
        pass
    return reading


def _counts_up(form: Polynomial) -> bool:
    """Whether it is one block number, or a multiple of one."""
    return [term.name for term in terms_in(form)] == [BLOCK] and all(factor > 0 for _, factor in form.terms)


def _stride(address: Polynomial, block: str) -> str | None:
    """As code, if the address is that times the block number's global index, plus what does not follow the index."""
    along = [term for term in terms_in(address) if block in term.axes.values()]
    return value_code(address.factor_of(along[0])) if [term.name for term in along] == [INDEX] else None
