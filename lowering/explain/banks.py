"""How the banks of shared memory serve a warp."""

from collections import Counter
from collections.abc import Iterable

from lowtune.lowering.targets import Target

BANK_BYTES = 4
WIDEST = 128
# The lanes that a 128-bit read serves together, as generators under xor. From AMD's Composable Kernel docs.
_WIDE_READ_LANES = {"gfx942": (1, 2, 20), "gfx950": (1, 2, 12, 20)}


def phase_generators(target: Target, width: int, kind: str) -> tuple[int, ...]:
    """The lanes of the first phase, which serves as many as fill the banks once."""
    if kind == "load" and width == WIDEST and target.arch in _WIDE_READ_LANES:
        return _WIDE_READ_LANES[target.arch]
    count = bank_count(target) * BANK_BYTES // max(BANK_BYTES, width // 8)
    return tuple(1 << bit for bit in range(count.bit_length() - 1))


def span(generators: Iterable[int]) -> set[int]:
    """All that the generators make by xor."""
    numbers = {0}
    for generator in generators:
        numbers |= {number ^ generator for number in numbers}
    return numbers


def ways(addresses: Iterable[int], size: int, target: Target) -> int:
    """The most distinct words that one bank must serve. Lanes that want the same word share it."""
    words = {(address + byte) // BANK_BYTES for address in addresses for byte in range(size)}
    return max(Counter(word % bank_count(target) for word in words).values(), default=1)


def bank_count(target: Target) -> int:
    return 64 if target.arch == "gfx950" else 32
