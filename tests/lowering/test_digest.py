"""Binaries that run differently must not count as one, or the search never times them."""

import re
import struct
from collections import defaultdict

import pytest

from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.resources import assembly, find_resources
from lowtune.lowering.targets import TARGETS
from support import kernels
from support.compiling import AMD, ARCHES, compiled, digest, surveyed
from support.zoo import make_case

SHF_ALLOC, SHT_PROGBITS = 2, 1


def loaded_bytes(binary):
    """The code, constants and kernel descriptor in its ELF file."""
    elf = binary.kernel
    (table,), (size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    headers = (struct.unpack_from("<IIQQQQ", elf, table + size * number) for number in range(count))
    return tuple(
        elf[offset : offset + length]
        for _, kind, flags, _, offset, length in headers
        if kind == SHT_PROGBITS and flags & SHF_ALLOC
    )


def waves_by_llvm(binary, arch):
    return int(re.findall(r"; Occupancy: (\d+)", assembly(binary, TARGETS[arch]))[-1])


@pytest.mark.parametrize("arch", AMD)
def test_waves_per_eu_shows_in_the_digest_and_the_occupancy(arch):
    binaries = [compiled(kernels.center_launch(), arch, waves_per_eu=waves) for waves in range(8)]
    found = [find_resources(binary, TARGETS[arch]) for binary in binaries]
    assert [8 * each.occupancy for each in found] == [8, 1, 2, 3, 4, 5, 6, 7]
    assert [waves_by_llvm(binary, arch) for binary in binaries] == [8, 1, 2, 3, 4, 5, 6, 7]
    assert len({each.digest for each in found}) == len(found)
    assert {each.limited_by for each in found[1:]} == {"waves_per_eu"}


@pytest.mark.parametrize("waves", [0, 3])
def test_the_occupancy_of_a_kernel_with_a_callee_is_llvms(waves):
    binary = compiled(make_case("noinline").launch, "gfx942", waves_per_eu=waves, num_warps=4)
    assert 8 * find_resources(binary, TARGETS["gfx942"]).occupancy == waves_by_llvm(binary, "gfx942") == (waves or 8)


@pytest.mark.parametrize("arch", ARCHES)
def test_each_knob_that_changes_what_the_gpu_loads_changes_the_digest(arch):
    loads = defaultdict(set)
    for launch in (kernels.scale_launch(n=2**21), kernels.product_launch()):
        offers = {name: values for name, values in surveyed(launch, arch).offers.items() if "." not in name}
        for settings in [{}, *({name: values[0]} for name, values in offers.items())]:
            try:
                binary = compiled(launch, arch, **settings)
            except KnobRefused:
                continue
            loads[digest(binary, arch)].add((loaded_bytes(binary), binary.metadata.shared))
    assert len(loads) > 15
    assert [name for name, each in loads.items() if len(each) > 1] == []


@pytest.mark.parametrize(("arch", "option"), [("sm90", "launch_pdl"), ("gfx942", "launch_cooperative_grid")])
def test_the_same_code_launched_in_another_way_has_another_digest(arch, option):
    plain, other = (compiled(kernels.scale_launch(), arch, **{option: value}) for value in (False, True))
    assert loaded_bytes(plain) == loaded_bytes(other)
    assert digest(plain, arch) != digest(other, arch)


@pytest.mark.parametrize(("arch", "idle"), [("sm90", {"maxnreg": 255}), ("gfx942", {"buffer_ops": "on"})])
def test_a_knob_that_changes_nothing_keeps_the_digest(arch, idle):
    launch = kernels.scale_launch()
    assert digest(compiled(launch, arch, **idle), arch) == digest(compiled(launch, arch), arch)
