"""Compares what a candidate leaves in memory with what the baseline, or the user's reference, leaves."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from lowtune.device import tolerance
from lowtune.device.buffers import Buffers
from lowtune.device.faults import Fault, diagnose
from lowtune.device.rules import Strictness
from lowtune.device.tolerance import Reference, bits, under_rule
from lowtune.launch.arguments import place_in, tensors
from lowtune.launch.call import Launch
from lowtune.lowering.analysis.effects import Effects
from lowtune.lowering.errors import LowtuneError
from lowtune.profiles.runs import Finding

REPEATS, MAX_REPEATS = 3, 63
# One nudge of a sum's terms may cancel out, and among thousands of sums some do. So the mean of several counts.
NUDGES = 4
Run = Callable[[], object]


class Unverifiable(LowtuneError):
    """The baseline's output cannot tell a right candidate from a wrong one."""


@dataclass(frozen=True)
class Approximate:
    """The run of a candidate that states an error. It may be off by so much more, unless the user set the rule."""

    run: Run
    error: float

    def __call__(self) -> object:
        return self.run()


@dataclass(frozen=True)
class Role:
    """What the kernel does with one storage."""

    arguments: str
    # Bytes, where arguments of several types share the storage.
    dtype: torch.dtype
    is_read: bool
    is_written: bool
    # Each output's shape, strides and offset, where there are several.
    views: tuple[tuple[Sequence[int], Sequence[int], int], ...] = ()

    @property
    def poison(self) -> int | None:
        """The byte that fills an output before each run: NaN in every float type, and an unlikely integer."""
        if self.is_read or not self.is_written:
            return None
        if "fnuz" in str(self.dtype):
            return 0x80
        return 0xFF if self.dtype.is_floating_point else 0xA5


class Checker:
    """`run` callables launch on the first copy in `buffers`."""

    def __init__(
        self,
        buffers: Buffers,
        inputs: Sequence[torch.Tensor],
        roles: Sequence[Role],
        effects: Effects,
        baseline: Run,
        strictness: Strictness | None = None,
        prepare_reference: Callable[[], Run] | None = None,
        drawn: Sequence[int] | None = None,
    ) -> None:
        """`prepare_reference` runs the author's hooks, and gives a run of the user's reference.

        `drawn` numbers the storages that hold random floats, on which a kernel may magnify its rounding errors.
        """
        self._buffers, self._inputs, self._roles, self._effects = buffers, inputs, roles, effects
        self._standard = "the reference" if prepare_reference else "the baseline's"
        self._has_own_rule = (strictness or Strictness()) == Strictness()
        self._reset()
        self._references = self._results(baseline)
        if breached := buffers.breached():
            raise Unverifiable(f"the kernel as shipped writes outside the storage of {roles[breached[0]].arguments}")
        self.not_finite = sum(
            each.not_finite for each, role in zip(self._references, roles, strict=True) if role.is_written
        )
        own = [each.values for each in self._references]
        spreads = [max(errors) for errors in zip(*(self._errors(baseline) for _ in range(REPEATS)), strict=True)]
        updated = (number for number, role in enumerate(roles) if role.is_read and role.is_written)
        # Where the baseline's own noise is as large as its update, the update cannot be checked.
        self._updated = [number for number in updated if not self._misses_update(number)]
        self.is_deterministic = not any(spreads)
        if prepare_reference:
            self._adopt(prepare_reference)
        if not any(reference.scale for reference in self._references):
            raise Unverifiable("the kernel as shipped writes nothing but zeros or NaN, so nothing can be checked")
        asked = strictness or Strictness()
        # An absolute tolerance means nothing at other magnitudes.
        strictness = asked if drawn is None else Strictness(asked.exact)
        self._references = [
            under_rule(strictness, reference, spread) if role.is_written else reference
            for reference, spread, role in zip(self._references, spreads, roles, strict=True)
        ]
        if drawn is not None and not asked.exact:
            self._allow_for_sensitivity(baseline, own, drawn, asked.rtol or 0)
        # Only against the user's reference can the baseline be wrong, and the search go on.
        self.baseline_fault = None
        if prepare_reference:
            self.baseline_fault = next(filter(None, (self.fault(baseline) for _ in range(REPEATS))), None)
        else:
            self._refuse_noise(baseline, spreads, strictness)

    @property
    def tolerances(self) -> dict[str, float]:
        pairs = zip(self._roles, self._references, strict=True)
        return {role.arguments: float(f"{reference.tolerance:.3g}") for role, reference in pairs if role.is_written}

    def fault(self, run: Run) -> Fault | None:
        """What is wrong with one run's result, if anything."""
        errors = self._errors(run)
        if breached := self._buffers.breached():
            name = self._roles[breached[0]].arguments
            return Fault.of(f"writes outside the storage of {name}", Finding(cause="out_of_bounds", argument=name))
        for role, reference, found, error in zip(self._roles, self._held_to(run), self._typed(), errors, strict=True):
            if error > reference.tolerance:
                fault = diagnose(role.arguments, reference, found, self._standard)
                if role.is_written:
                    return fault
                finding = fault.finding.model_copy(update={"cause": "stray_write", "witness": ""})
                return Fault.of(f"changes {role.arguments}, which the kernel as shipped only reads", finding)
        for number in filter(self._misses_update, self._updated):
            name, message = self._roles[number].arguments, "is not updated in place as the baseline updates it"
            return Fault.of(f"{name} {message}", Finding(cause="not_updated", argument=name, error=errors[number]))
        return None

    def repeated_fault(self, run: Run, seconds: float = 0) -> Fault | None:
        """A data race seldom shows. Where the baseline repeats itself bit for bit, so must a winner."""
        first: dict[int, torch.Tensor] = {}
        deadline = time.monotonic() + seconds
        for repeat in range(1 + MAX_REPEATS):
            if repeat > REPEATS and time.monotonic() > deadline:
                break
            if fault := self.fault(run):
                return fault
            for number, (found, role) in enumerate(zip(self._typed(), self._roles, strict=True)):
                if not (role.is_written and self.is_deterministic):
                    continue
                if number not in first:
                    first[number] = found.clone()
                elif not torch.equal(bits(first[number]), bits(found)):
                    error = replace(self._references[number], values=first[number]).worst_error(found)
                    message = f"gives another {role.arguments} in each run, and the baseline does not"
                    return Fault.of(message, Finding(cause="unrepeatable", argument=role.arguments, error=error))
        return None

    def _results(self, run: Run) -> list[Reference]:
        pairs = zip(self._typed(), self._roles, strict=True)
        before = [found.clone() if role.is_written else found for found, role in pairs]
        run()
        return [self._reference(number, *pair) for number, pair in enumerate(zip(before, self._typed(), strict=True))]

    def _reference(self, number: int, before: torch.Tensor, after: torch.Tensor) -> Reference:
        role = self._roles[number]
        if role.is_written:
            scale = tolerance.typical_size(before, after)
            written = int(torch.count_nonzero(bits(before) != bits(after)))
            allowed = tolerance.rounding_tolerance(role.dtype, self._effects)
            scales = _scales(before, after, role, scale)
            return Reference(after.clone(), scale, allowed, written, poison=role.poison, scales=scales)
        # Only a hook changes a storage that the kernel does not write.
        unchanged = as_type(self._inputs[number], role.dtype)
        return Reference(unchanged if torch.equal(bits(unchanged), bits(after)) else after.clone(), 0.0, 0.0)

    def _adopt(self, prepare_reference: Callable[[], Run]) -> None:
        """The reference's values take the baseline's place. Outputs that it says nothing about keep the baseline's."""
        self._reset()
        answers = self._results(prepare_reference())
        if not any(answer.written for answer in answers):
            raise Unverifiable("the reference neither writes nor returns any of the kernel's outputs")
        for number, (answer, role) in enumerate(zip(answers, self._roles, strict=True)):
            if answer.written:
                if role.poison is not None:
                    values, blank = bits(answer.values), tolerance.filled_with(role.poison, answer.values)
                    torch.where(values == blank, bits(self._references[number].values), values, out=values)
                self._references[number] = answer

    def _allow_for_sensitivity(
        self, baseline: Run, own: Sequence[torch.Tensor], drawn: Sequence[int], rtol: float
    ) -> None:
        """Widens each output's allowance by how far the baseline's `own` moves when its inputs are nudged."""
        step = max(each.tolerance for each in self._references) / tolerance.SPREAD_FACTOR
        outputs = (n for n, role in enumerate(self._roles) if role.is_written and role.dtype.is_floating_point)
        changes: dict[int, list[torch.Tensor]] = {number: [] for number in outputs}
        for seed in range(NUDGES):
            self._reset()
            for number in drawn:
                if self._roles[number].is_read:
                    tolerance.nudge(self._typed()[number], step, seed)
            baseline()
            for number, found in changes.items():
                found.append(tolerance.largest_changes(own[number], self._typed()[number]))
        for number, found in changes.items():
            ordered = torch.stack(found).sort(0).values
            # Where an output jumps, as a sharp softmax does, one nudge alone would excuse the whole jump.
            change = torch.minimum(ordered.mean(0), ordered[-2])
            self._references[number] = self._references[number].widened(change, rtol)

    def _refuse_noise(self, baseline: Run, spreads: Sequence[float], strictness: Strictness) -> None:
        if strictness != Strictness() and (fault := self.repeated_fault(baseline)):
            raise Unverifiable(f"the kernel as shipped fails {strictness} against its own earlier run: {fault}")
        for role, reference, spread in zip(self._roles, self._references, spreads, strict=True):
            if strictness == Strictness() and spread * tolerance.SPREAD_FACTOR > reference.tolerance:
                raise Unverifiable(f"the kernel as shipped gives another {role.arguments} in each run")

    def _misses_update(self, number: int) -> bool:
        before = as_type(self._inputs[number], self._roles[number].dtype)
        return tolerance.misses_update(before, self._references[number].values, self._typed()[number])

    def _errors(self, run: Run) -> list[float]:
        self._reset()
        run()
        return [each.worst_error(found) for each, found in zip(self._held_to(run), self._typed(), strict=True)]

    def _held_to(self, run: Run) -> list[Reference]:
        if not (isinstance(run, Approximate) and self._has_own_rule):
            return self._references
        pairs = zip(self._references, self._roles, strict=True)
        return [replace(each, excused=run.error) if role.is_written else each for each, role in pairs]

    def _reset(self) -> None:
        for number, (storage, role) in enumerate(zip(self._buffers.storages(), self._roles, strict=True)):
            if role.poison is None:
                self._buffers.fill(number, self._inputs[number])
            else:
                storage.fill_(role.poison)

    def _typed(self) -> list[torch.Tensor]:
        return [as_type(each, role.dtype) for each, role in zip(self._buffers.storages(), self._roles, strict=True)]


def _scales(before: torch.Tensor, after: torch.Tensor, role: Role, joint: float) -> torch.Tensor | None:
    """A large output must not excuse errors in a small one beside it."""
    if not (role.views and role.dtype.is_floating_point):
        return None
    scales = torch.full(after.shape, joint, dtype=torch.bfloat16, device=after.device)
    for shape, strides, offset in role.views:
        old, new, own = (each[offset:].as_strided(shape, strides) for each in (before, after, scales))
        own.fill_(tolerance.typical_size(old.flatten(), new.flatten()) or joint)
    return scales


def as_type(content: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return content[: content.numel() // dtype.itemsize * dtype.itemsize].view(dtype)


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
