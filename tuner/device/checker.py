"""Compares what a candidate leaves in memory with what the baseline leaves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from lowtune.device import tolerance
from lowtune.device.buffers import Buffers
from lowtune.device.tolerance import Reference, bits
from lowtune.lowering.analysis.effects import Effects
from lowtune.lowering.errors import LowtuneError

REPEATS = 3
Run = Callable[[], object]


class Unverifiable(LowtuneError):
    """The baseline's output cannot tell a right candidate from a wrong one."""


@dataclass(frozen=True)
class Role:
    """What the kernel does with one storage."""

    arguments: str
    # Bytes, where arguments of several types share the storage.
    dtype: torch.dtype
    is_read: bool
    is_written: bool


class Checker:
    """`run` callables launch on the first copy in `buffers`."""

    def __init__(
        self, buffers: Buffers, inputs: Sequence[torch.Tensor], roles: Sequence[Role], effects: Effects, baseline: Run
    ) -> None:
        self._buffers, self._inputs, self._roles = buffers, inputs, roles
        self._reset()
        before = [found.clone() if role.is_written else found for found, role in zip(self._typed(), roles, strict=True)]
        baseline()
        if breached := buffers.breached():
            raise Unverifiable(f"the kernel as shipped writes outside the storage of {roles[breached[0]].arguments}")
        self._references = [
            self._reference(number, old, new, effects)
            for number, (old, new) in enumerate(zip(before, self._typed(), strict=True))
        ]
        if not any(reference.scale for reference in self._references):
            raise Unverifiable("the kernel as shipped writes nothing but zeros or NaN, so nothing can be checked")
        spreads = [max(errors) for errors in zip(*(self._errors(baseline) for _ in range(REPEATS)), strict=True)]
        updated = (number for number, role in enumerate(roles) if role.is_read and role.is_written)
        # Where the baseline's own noise is as large as its update, the update cannot be checked.
        self._updated = [number for number in updated if not self._misses_update(number)]
        self.is_deterministic = not any(spreads)
        for number, spread in enumerate(spreads):
            if spread * tolerance.SPREAD_FACTOR > tolerance.LARGEST_TOLERANCE:
                raise Unverifiable(f"the kernel as shipped gives another {roles[number].arguments} in each run")
            allowed = max(self._references[number].tolerance, spread * tolerance.SPREAD_FACTOR)
            self._references[number] = replace(self._references[number], tolerance=allowed)

    @property
    def tolerances(self) -> dict[str, float]:
        pairs = zip(self._roles, self._references, strict=True)
        return {role.arguments: float(f"{reference.tolerance:.3g}") for role, reference in pairs if role.is_written}

    def fault(self, run: Run) -> str | None:
        """What is wrong with one run's result, if anything."""
        errors = self._errors(run)
        if breached := self._buffers.breached():
            return f"writes outside the storage of {self._roles[breached[0]].arguments}"
        for role, reference, error in zip(self._roles, self._references, errors, strict=True):
            if error > reference.tolerance:
                size = f"by {error:.3g}, where {reference.tolerance:.3g} is allowed"
                exact = "in elements that must be equal, or that only one of the two writes"
                return f"{role.arguments} differs from the baseline's {exact if error == float('inf') else size}"
        for number in filter(self._misses_update, self._updated):
            return f"{self._roles[number].arguments} is not updated in place as the baseline updates it"
        return None

    def repeated_fault(self, run: Run) -> str | None:
        """A race shows only now and then. Where the baseline repeats itself bit for bit, so must a winner."""
        first: list[torch.Tensor] = []
        for _ in range(1 + REPEATS):
            if fault := self.fault(run):
                return fault
            outputs = [bits(found) for found, role in zip(self._typed(), self._roles, strict=True) if role.is_written]
            first = first or [output.clone() for output in outputs]
            if self.is_deterministic and not all(map(torch.equal, first, outputs)):
                return "gives another result in each run, and the baseline does not"
        return None

    def _reference(self, number: int, before: torch.Tensor, after: torch.Tensor, effects: Effects) -> Reference:
        role = self._roles[number]
        if role.is_written:
            scale = tolerance.typical_size(before, after)
            written = int(torch.count_nonzero(bits(before) != bits(after)))
            return Reference(after.clone(), scale, tolerance.rounding_tolerance(role.dtype, effects), written)
        # Only a hook changes a storage that the kernel does not write.
        unchanged = _as_type(self._inputs[number], role.dtype)
        return Reference(unchanged if torch.equal(bits(unchanged), bits(after)) else after.clone(), 0.0, 0.0)

    def _misses_update(self, number: int) -> bool:
        before = _as_type(self._inputs[number], self._roles[number].dtype)
        return tolerance.misses_update(before, self._references[number].values, self._typed()[number])

    def _errors(self, run: Run) -> list[float]:
        self._reset()
        run()
        return [each.worst_error(found) for each, found in zip(self._references, self._typed(), strict=True)]

    def _reset(self) -> None:
        for number, (storage, role) in enumerate(zip(self._buffers.storages(), self._roles, strict=True)):
            if role.is_written and not role.is_read:
                # Poison: NaN in every float type, and an unlikely integer.
                storage.fill_(0xFF if role.dtype.is_floating_point else 0xA5)
            else:
                self._buffers.fill(number, self._inputs[number])

    def _typed(self) -> list[torch.Tensor]:
        return [_as_type(each, role.dtype) for each, role in zip(self._buffers.storages(), self._roles, strict=True)]


def other_values(inputs: Sequence[torch.Tensor], roles: Sequence[Role]) -> list[torch.Tensor]:
    """The inputs with other floats of the same signs and sizes. Integers may be indices, so they stay."""
    changed = []
    for content, role in zip(inputs, roles, strict=True):
        changed.append(content.clone() if role.is_read and role.dtype.is_floating_point else content)
        if changed[-1] is content:
            continue
        generator = torch.Generator(content.device).manual_seed(len(changed))
        is_blank = not role.is_written and not content.any()
        for chunk in torch.split(_as_type(changed[-1], role.dtype), tolerance.CHUNK):
            factors = torch.empty(chunk.shape, device=chunk.device).uniform_(0.5, 1, generator=generator)
            chunk.copy_(factors if is_blank else chunk.float() * factors)
    return changed


def _as_type(content: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return content[: content.numel() // dtype.itemsize * dtype.itemsize].view(dtype)
