"""How far an output may be from the baseline's. docs/checking.md states the rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from lowtune.device.rules import Strictness
from lowtune.lowering.analysis.effects import Effects

# Units in the last place, for the output's type, and for sums in 16 and in more bits.
ROUNDING_UNITS, NARROW_SUM_UNITS, WIDE_SUM_UNITS = 2, 8, 1024
# A dot adds up its operands' rounding errors: two valid tilings of an attention kernel differ by 4.2 units.
OPERAND_UNITS = 8
SPREAD_FACTOR = 4
# Rounding errors are mostly far below their bound, so the mean over many elements gets a quarter of it.
MEAN_FACTOR, BLOCK = 4, 256
# Beyond this, a comparison would pass nearly anything.
LARGEST_TOLERANCE = 0.26
# Elements compared at a time, to bound the memory that their wide copies take.
CHUNK = 2**25
SAMPLE = 2**16
# Values are taken for a mask if they are this large, this alike, and this share of what was written.
SMALLEST_MASK, MASK_SPREAD, MASK_SHARE = 1000, 0.05, 0.25
# In 32 bits and more, an update of up to this many units in the last place is rounding noise.
NOISE_UNITS = 4
_EPSILONS = {"f64": 2.0**-52, "f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
_FP8_EPSILON = 2.0**-3


@dataclass(frozen=True)
class Reference:
    """The baseline's result in one storage. An element may be off by `tolerance * (|element| + scale)`."""

    values: torch.Tensor
    scale: float
    tolerance: float
    # How many elements the baseline changed.
    written: int = 0
    # False leaves `|element|` out.
    is_relative: bool = True
    is_exact: bool = False
    # The byte that filled the storage before the run.
    poison: int | None = None
    # In place of `scale`, one for each element, where several outputs share the storage.
    scales: torch.Tensor | None = None
    # So much of each float's error is not counted, in the units of `tolerance`.
    excused: float = 0.0

    @property
    def needs_equal_bits(self) -> bool:
        return self.is_exact or not self.values.is_floating_point()

    @property
    def not_finite(self) -> int:
        """How many elements are NaN or infinite, poison aside."""
        count = 0
        for part in torch.split(self.values, CHUNK) if self.values.is_floating_point() else ():
            is_written = self.poison is None or bits(part) != filled_with(self.poison, part)
            count += int((~wide(part).isfinite() & is_written).sum())
        return count

    def widened(self, changes: torch.Tensor, least: float) -> "Reference":
        """Each element may also be off by a multiple of its block's change."""
        tolerance, scales = max(self.tolerance, least), torch.empty_like(self.values, dtype=torch.bfloat16)
        for chunk in chunks(scales):
            change = changes[chunk.start // BLOCK : chunk.stop // BLOCK].repeat_interleave(BLOCK)[: len(scales[chunk])]
            scales[chunk] = SPREAD_FACTOR * change / tolerance + (
                self.scale if self.scales is None else self.scales[chunk]
            )
        return replace(self, tolerance=tolerance, scales=scales)

    def errors(self, found: torch.Tensor, chunk: slice) -> torch.Tensor:
        """For each element: in the units of `tolerance`, or for integers their distance."""
        if not found.is_floating_point():
            return (found[chunk].double() - self.values[chunk].double()).abs()
        expected, actual = wide(self.values[chunk]), wide(found[chunk])
        scale = self.scale if self.scales is None else self.scales[chunk]
        error = (actual - expected).abs() / (expected.abs() + scale if self.is_relative else scale)
        if self.excused:
            error.sub_(self.excused).clamp_(min=0)
        both_nan = actual.isnan() & expected.isnan()
        if self.poison is not None:
            # A NaN that was written is not the NaN that was left alone.
            blank = filled_with(self.poison, found)
            both_nan &= (bits(found[chunk]) == blank) == (bits(self.values[chunk]) == blank)
        return error.nan_to_num(float("inf"), float("inf")).masked_fill_((actual == expected) | both_nan, 0)

    def worst_error(self, found: torch.Tensor) -> float:
        """In the units of `tolerance`; infinite for an integer, NaN or infinity that differs."""
        if torch.equal(bits(found), bits(self.values)):
            return 0.0
        if self.needs_equal_bits:
            return float("inf")
        worst = total = 0.0
        for error in (self.errors(found, chunk) for chunk in chunks(found)):
            worst, total = max(worst, float(error.max())), total + float(error.sum())
        return max(worst, MEAN_FACTOR * total / self.written) if self.written >= BLOCK else worst


def under_rule(rule: Strictness, reference: Reference, spread: float) -> Reference:
    """`spread` is the baseline's error against its own repeats."""
    if rule.exact or not reference.values.is_floating_point():
        return replace(reference, tolerance=0.0, is_exact=True)
    if rule.atol is not None or rule.rtol == 0:
        reference = replace(reference, scales=None)
    if rule.rtol:
        scale = reference.scale if rule.atol is None else rule.atol / rule.rtol
        return replace(reference, tolerance=rule.rtol, scale=scale, written=0)
    if rule != Strictness():
        return replace(reference, tolerance=rule.atol or 0.0, scale=1.0, written=0, is_relative=False)
    noise = spread * SPREAD_FACTOR
    return replace(reference, tolerance=max(reference.tolerance, noise)) if noise <= LARGEST_TOLERANCE else reference


def misses_update(before: torch.Tensor, expected: torch.Tensor, found: torch.Tensor) -> bool:
    """Whether, in some block, the error is over half of the change that the baseline made in place.

    An optimiser's step can be smaller than any tolerance on the values, and skipping it is fast.
    """
    if torch.equal(bits(found), bits(expected)):
        return False
    noise = NOISE_UNITS * torch.finfo(found.dtype).eps if found.dtype in (torch.float32, torch.float64) else 0
    for old, new, actual in zip(_widened(before), _widened(expected), _widened(found), strict=True):
        update, error, size = (
            _in_blocks(gap.abs().nan_to_num(0, 0).clamp(max=1e30)).sum(1) for gap in (new - old, actual - new, new)
        )
        if ((update > noise * size) & (2 * error > update)).any():
            return True
    return False


def largest_changes(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """One for each block."""
    pairs = zip(_widened(before), _widened(after), strict=True)
    return torch.cat([_in_blocks((new - old).abs().nan_to_num(0, 0)).amax(1) for old, new in pairs])


def nudge(values: torch.Tensor, step: float, seed: int) -> None:
    """Moves each float up or down by this share of itself, or by a unit in its last place if that is more."""
    generator, limits = torch.Generator(values.device).manual_seed(seed), torch.finfo(values.dtype)
    for chunk in torch.split(values, CHUNK):
        moved = wide(chunk) * (1 + max(step, limits.eps) * random_signs(wide(chunk), generator))
        chunk.copy_(moved.clamp(limits.min, limits.max))


def random_signs(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.empty_like(like).bernoulli_(generator=generator).mul_(2).sub_(1)


def _in_blocks(values: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(values, (0, -len(values) % BLOCK)).view(-1, BLOCK)


def chunks(values: torch.Tensor) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, values.numel(), CHUNK)]


def bits(values: torch.Tensor) -> torch.Tensor:
    kinds = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return values.view(kinds[min(8, values.element_size())])


def filled_with(byte: int, like: torch.Tensor) -> torch.Tensor:
    """The bits of one element that holds this byte throughout."""
    return torch.full((like.element_size(),), byte, dtype=torch.uint8, device=like.device).view(bits(like).dtype)


def typical_size(before: torch.Tensor, after: torch.Tensor) -> float:
    """The median magnitude of the finite, non-zero values that the kernel wrote; 0 if there are none.

    A mask's -1e30 would excuse errors in all the other values, so masks are left out.
    """
    samples = []
    for values, changed in zip(_widened(after), torch.split(bits(before) != bits(after), CHUNK), strict=True):
        written = values[changed & (values != 0) & values.isfinite()]
        samples.append(written[:: 1 + written.numel() // SAMPLE].double().abs())
    if not len(sizes := torch.cat(samples)):
        return 0.0
    while len(sizes):
        median = float(sizes.median())
        is_alike = (sizes - median).abs() <= MASK_SPREAD * median
        if median < SMALLEST_MASK or is_alike.sum() < MASK_SHARE * len(sizes):
            return median
        sizes = sizes[~is_alike]
    return 1.0


def rounding_tolerance(dtype: torch.dtype, effects: Effects) -> float:
    if not dtype.is_floating_point:
        return 0.0
    own = torch.finfo(dtype).eps
    sums = [_EPSILONS.get(name, _FP8_EPSILON) for name in effects.summed_in]
    allowances = [
        own * (ROUNDING_UNITS if dtype.itemsize < 4 else NARROW_SUM_UNITS),
        *(epsilon * (NARROW_SUM_UNITS if epsilon > 1e-6 else WIDE_SUM_UNITS) for epsilon in sums),
        *(_EPSILONS.get(name, _FP8_EPSILON) * OPERAND_UNITS for name in effects.rounded_to),
    ]
    return min(LARGEST_TOLERANCE, max(allowances))


def wide(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def _widened(values: torch.Tensor) -> Iterator[torch.Tensor]:
    return map(wide, torch.split(values, CHUNK))
