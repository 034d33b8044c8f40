"""Static facts about a binary: registers, spills, shared memory, occupancy and instructions."""

import functools
import hashlib
import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import Any

from lowtune.lowering.machine_code import MachineCode
from lowtune.lowering.targets import MAX_THREADS, Target
from lowtune.lowering.triton_compat.environment import disassemblers

# The words of a cubin's code and constants. Bank 0 is only room for the arguments.
_SECTION = re.compile(r"^\.(?:text|nv\.constant[1-9])\S*\n(?:.+\n)+", re.MULTILINE)
# The kernel descriptor: what the hardware is told to set aside for a wave, and its modes.
_DESCRIPTOR = re.compile(r"^\s*\.amdhsa_(?!kernel\b).*", re.MULTILINE)
# What Triton's launcher reads beside the binary. Each backend has some of them.
_LAUNCH_FIELDS = (
    "num_warps",
    "shared",
    "num_ctas",
    "launch_cooperative_grid",
    "launch_pdl",
    "global_scratch_size",
    "tensordesc_meta",
)
# Programs that an SM can hold, and the shared memory that the driver keeps for each.
_MAX_PROGRAMS, _RESERVED_SHARED = 32, 1024
_SCALARS_PER_SIMD = 800


@dataclass(frozen=True)
class Resources:
    # Equal for binaries with the same instructions, needs and way of launching, whatever their line tables.
    digest: str
    num_warps: int
    registers: int
    spill_bytes: int
    shared_bytes: int
    programs_per_unit: int
    occupancy: float
    limited_by: str
    instructions: dict[str, int]
    # The part of `instructions` that lies inside loops.
    looped: dict[str, int]


def assembly(compiled: Any, target: Target) -> str:
    """PTX or AMDGCN."""
    return str(compiled.asm["ptx" if target.vendor == "nvidia" else "amdgcn"])


def listing_of(compiled: Any, target: Target, with_instructions: bool = True) -> str:
    """A cubin's needs and SASS, or AMDGCN."""
    if target.vendor == "nvidia":
        return _dump(compiled.kernel, "-res-usage", "-elf", *["-sass"] * with_instructions)
    return assembly(compiled, target)


def find_resources(compiled: Any, target: Target, with_instructions: bool = True) -> Resources:
    warps, shared = compiled.metadata.num_warps, compiled.metadata.shared
    listing = listing_of(compiled, target, with_instructions)
    code = MachineCode(listing, target.vendor)
    if target.vendor == "nvidia":
        content = _SECTION.findall(listing)
        registers, spilled = _number(r"\bREG:", listing), _number(r"\bSTACK:", listing)
        shared_taken, reserved = shared + _RESERVED_SHARED, {}
    else:
        content = code.lines + _DESCRIPTOR.findall(listing)
        registers, spilled = _number(r"\.vgpr_count:", listing), _number(r"\.private_segment_fixed_size:", listing)
        shared_taken, reserved = max(1, shared), _reserved_limits(listing, warps, target)
    limits = {
        "warps": min(_MAX_PROGRAMS, target.warps_per_unit // warps) * (warps * target.warp_size <= MAX_THREADS),
        "registers": _warps_in_registers(registers, target) // warps,
        **reserved,
        "shared memory": target.shared_per_unit // shared_taken if shared <= target.shared_per_program else 0,
    }
    limit = min(limits, key=limits.__getitem__)
    return Resources(
        digest=hashlib.sha256(repr((content, registers, _launching(compiled.metadata))).encode()).hexdigest()[:16],
        num_warps=warps,
        registers=registers,
        spill_bytes=spilled,
        shared_bytes=shared,
        programs_per_unit=limits[limit],
        occupancy=limits[limit] * warps / target.warps_per_unit,
        limited_by=limit,
        instructions=code.kinds(),
        looped=code.kinds(code.looped),
    )


def _warps_in_registers(registers: int, target: Target) -> int:
    """Both vendors hand out registers in eights, within each quarter of a unit."""
    return target.registers_per_unit // 4 // (max(8, -(-registers // 8) * 8) * target.warp_size) * 4


def _reserved_limits(listing: str, warps: int, target: Target) -> dict[str, int]:
    """LLVM enforces waves_per_eu by reserving registers that no instruction uses."""
    scalars = _number(r"\.sgpr_count:", listing)
    return {
        "scalar registers": _SCALARS_PER_SIMD // max(1, scalars) * 4 // warps,
        "waves_per_eu": _warps_in_registers(_number(r"\.amdhsa_next_free_vgpr", listing), target) // warps,
    }


def _launching(metadata: Any) -> list[object]:
    """A plan with nothing in it counts as none."""
    plan = getattr(metadata, "lowtune_plan", ())
    return [*(getattr(metadata, name, None) for name in _LAUNCH_FIELDS), plan if any(plan) else None]


def _number(label: str, listing: str) -> int:
    return max(map(int, re.findall(label + r"\s*(\d+)", listing)))


# Disassembling takes most of a second, and a report asks twice.
@functools.lru_cache(maxsize=1)
def _dump(cubin: bytes, *flags: str) -> str:
    cuobjdump, nvdisasm = disassemblers()
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [cuobjdump, *flags, file.name]
        environment = {"NVDISASM_PATH": nvdisasm.rpartition("/")[0]}
        return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout
