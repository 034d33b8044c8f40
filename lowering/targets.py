"""The GPU architectures that lowtune compiles for, with their vendors' published limits."""

from dataclasses import dataclass
from typing import Literal

from lowtune.lowering.errors import InputError

KIB = 1024
MAX_THREADS = 1024
_UNITS_PER_CHIPLET, _MOST_CHIPLETS = {"gfx942": 38, "gfx950": 32}, 8


@dataclass(frozen=True)
class Target:
    """An architecture. A "unit" is an SM on NVIDIA and a CU on AMD."""

    arch: str
    vendor: Literal["nvidia", "amd"]
    # In `TARGETS`, those of the commonest model. A GPU that is present brings its own.
    units: int
    shared_per_program: int
    shared_per_unit: int
    warps_per_unit: int

    @property
    def warp_size(self) -> int:
        return 32 if self.vendor == "nvidia" else 64

    @property
    def chiplets(self) -> int:
        """The dies that programs are dealt to in turn. A partition, or a smaller model, has fewer."""
        if self.arch not in _UNITS_PER_CHIPLET:
            return 1
        whole, rest = divmod(self.units, _UNITS_PER_CHIPLET[self.arch])
        # Where the dies are cut down, their number is not known. It mostly divides the most.
        return _MOST_CHIPLETS if rest else whole

    @property
    def registers_per_thread(self) -> int:
        return 255 if self.vendor == "nvidia" else 512

    @property
    def registers_per_unit(self) -> int:
        return 64 * KIB if self.vendor == "nvidia" else 128 * KIB


TARGETS = {
    target.arch: target
    for target in (
        Target("sm80", "nvidia", 108, 163 * KIB, 164 * KIB, 64),
        Target("sm86", "nvidia", 84, 99 * KIB, 100 * KIB, 48),
        Target("sm89", "nvidia", 142, 99 * KIB, 100 * KIB, 48),
        Target("sm90", "nvidia", 132, 227 * KIB, 228 * KIB, 64),
        Target("sm100", "nvidia", 148, 227 * KIB, 228 * KIB, 64),
        Target("sm120", "nvidia", 170, 99 * KIB, 100 * KIB, 48),
        Target("gfx90a", "amd", 104, 64 * KIB, 64 * KIB, 32),
        Target("gfx942", "amd", 304, 64 * KIB, 64 * KIB, 32),
        Target("gfx950", "amd", 256, 160 * KIB, 160 * KIB, 32),
    )
}
# For a machine with no GPU.
DEFAULT_MODEL = "h100"
MODELS = {"h100": "sm90", "h200": "sm90", "mi300x": "gfx942", "mi325x": "gfx942", "mi355x": "gfx950"}


def find_target(name: str) -> Target:
    """The target for a GPU model or an architecture, in any letter case."""
    spelled = name.strip().lower().replace("_", "")
    arch = MODELS.get(spelled, spelled)
    if arch not in TARGETS:
        raise InputError(f"unknown target '{name}'; choose from {', '.join([*MODELS, *TARGETS])}")
    return TARGETS[arch]
