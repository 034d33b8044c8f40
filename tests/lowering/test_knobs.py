"""Each knob's effect, found in the emitted PTX or AMDGCN."""

import itertools
import re

import pytest
import torch

from lowtune.lowering.errors import InputError, KnobRefused
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.resources import find_resources
from lowtune.lowering.targets import TARGETS
from support import kernels
from support.compiling import AMD, ARCHES, asm, compiled, digest, surveyed
from support.zoo import make_case


def widths(text, access):
    """The widths, in bits, of the global loads or stores."""
    ptx = re.findall(rf"\b{ {'load': 'ld', 'store': 'st'}[access] }\.global\S*?(?:\.v(\d))?\.b(\d+)", text)
    amd = re.findall(rf"(?:buffer|global)_{access}_(\w+)", text)
    sizes = {"dwordx4": 128, "dwordx2": 64, "dword": 32}
    return {int(count or 1) * int(bits) for count, bits in ptx} | {sizes.get(kind, 16) for kind in amd}


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("bits", [16, 32, 64, 128])
def test_vector_width_sets_loads_and_stores(arch, bits):
    text = asm(kernels.scale_launch(), arch, vector_width=bits)
    assert widths(text, "load") == widths(text, "store") == {bits}


def test_vector_width_256_gives_each_thread_two_neighbouring_vectors():
    text = asm(kernels.scale_launch(), "sm90", vector_width=256)
    assert widths(text, "load") == {128}
    assert text != asm(kernels.scale_launch(), "sm90")


@pytest.mark.parametrize("arch", ARCHES)
def test_vector_width_never_exceeds_what_alignment_allows(arch):
    assert widths(asm(kernels.scale_launch(n=8191), arch, vector_width=128), "load") == {16}


@pytest.mark.parametrize(("arch", "direct"), [("sm90", 32), ("gfx942", 64), ("gfx950", 64)])
def test_epilogue_layout(arch, direct):
    launch = kernels.product_launch()
    binaries = {value: compiled(launch, arch, epilogue_layout=value) for value in ("shared", "direct", "wide")}
    stores = {value: widths(asm(launch, arch, epilogue_layout=value), "store") for value in binaries}
    assert stores == {"shared": {128}, "direct": {direct}, "wide": {2 * direct}}
    counts = {value: find_resources(binary, TARGETS[arch]).instructions for value, binary in binaries.items()}
    assert counts["shared"]["shared"] > counts["direct"]["shared"] == counts["wide"]["shared"]
    assert counts["wide"]["shuffle"] > counts["direct"]["shuffle"] == 0


@pytest.mark.parametrize("arch", AMD)
def test_buffer_ops(arch):
    on, off = (asm(kernels.scale_launch(), arch, buffer_ops=value) for value in ("on", "off"))
    assert "buffer_load" in on and "global_load" not in on
    assert "global_load" in off and "buffer_" not in re.sub(r"[;.].*", "", off)


@pytest.mark.parametrize("arch", AMD)
@pytest.mark.parametrize(("stride", "constant"), [(1024, "0x44000000"), (8192, "0x60000000"), (2592, "0x4a200000")])
def test_cache_swizzle_stride_reaches_the_descriptor(arch, stride, constant):
    assert constant in asm(kernels.scale_launch(), arch, cache_swizzle_stride=stride)
    assert constant not in asm(kernels.scale_launch(), arch, cache_swizzle_stride=0)


def test_cache_swizzle_stride_offers_the_real_row_pitch_and_needs_buffer_ops():
    assert 1296 * 2 in surveyed(kernels.product_launch(), "gfx942").offers["cache_swizzle_stride"]
    with pytest.raises(KnobRefused, match="needs buffer instructions"):
        compiled(kernels.scale_launch(), "gfx942", cache_swizzle_stride=512, buffer_ops="off")


@pytest.mark.parametrize("name", ["cache_swizzle_stride", "cache_swizzle_stride.A"])
def test_cache_swizzle_stride_holds_only_for_the_sizes_that_were_checked(name):
    with pytest.raises(KnobRefused, match="constraints on it are unknown"):
        compiled(kernels.product_launch(), "gfx942", varying="m,A,C,grid", **{name: 512})


@pytest.mark.parametrize("arch", AMD)
def test_schedule_hint_is_offered_where_it_changes_the_code(arch):
    launch, hints = make_case("attention").launch, KNOBS["schedule_hint"].accepted
    survey = surveyed(launch, arch)
    digests = {digest(compiled(launch, arch, schedule_hint=hint), arch) for hint in hints}
    if len(digests) == 1:
        assert survey.refusals["schedule_hint"] == "this release of Triton ignores it"
    else:
        assert len(digests) == len(hints) and {*survey.offers["schedule_hint"]} == {*hints}
        assert "iglp_opt" in asm(launch, arch, schedule_hint="attention")
    assert "schedule_hint" in surveyed(kernels.scale_launch(), arch).refusals


def test_loop_stages_on_nvidia_copies_ahead():
    assert "cp.async" not in asm(kernels.center_launch(), "sm90")
    shallow, deep = (compiled(kernels.center_launch(), "sm90", loop_stages=depth) for depth in (2, 4))
    assert 0 < shallow.asm["ptx"].count("cp.async.c") < deep.asm["ptx"].count("cp.async.c")


@pytest.mark.parametrize("arch", AMD)
def test_loop_stages_on_amd_loads_ahead(arch):
    stock, deep = (asm(kernels.center_launch(), arch, **knobs) for knobs in ({}, {"loop_stages": 3}))
    assert len(re.findall(r"(buffer|global)_load", deep)) > len(re.findall(r"(buffer|global)_load", stock))


@pytest.mark.parametrize("arch", ARCHES)
def test_specialize_folds_the_launchs_values(arch):
    def mentions(text, n):
        return any(re.search(rf"\b({bound}|{bound:#x})\b", text) for bound in (n, n - 1))

    for n in (77776, 55552):
        assert mentions(asm(kernels.scale_launch(n=n), arch, specialize="on"), n)
        assert not mentions(asm(kernels.scale_launch(n=n), arch), n)


@pytest.mark.parametrize("arch", ARCHES)
def test_each_program_order_gives_other_code(arch):
    launch = kernels.product_launch()
    values = surveyed(launch, arch).offers["program_order"]
    assert ("chiplet" in values) == (arch != "sm90")
    binaries = [compiled(launch, arch, program_order=value) for value in ("auto", *values)]
    assert len({find_resources(binary, TARGETS[arch]).digest for binary in binaries}) == len(binaries)
    # `last - id` is emitted as `count + ~id`.
    negation = re.compile(r"\bnot\.b32|s_not_b32")
    assert len(negation.findall(asm(launch, arch, program_order="reversed"))) > len(negation.findall(asm(launch, arch)))


def run_integer_code(ttir, program, grid):
    """The address offset that `label_programs` computes, by stepping through its TTIR."""
    operations = {"addi": int.__add__, "subi": int.__sub__, "muli": int.__mul__, "minsi": min}
    operations |= {"divsi": int.__floordiv__, "remsi": int.__mod__}
    values = {}
    for result, name, rest in re.findall(r"(%\S+) = (?:arith|tt)\.(\w+) (.*?) :", ttir):
        if name == "addptr":
            return values[rest.split(", ")[1]]
        if name in operations:
            values[result] = operations[name](*(values[operand] for operand in rest.split(", ")))
        elif name == "constant":
            values[result] = int(rest)
        else:
            values[result] = (program if name == "get_program_id" else grid)["xyz".index(rest)]
    raise AssertionError("no address")


@pytest.mark.parametrize("order", KNOBS["program_order"].accepted)
def test_program_order_is_a_permutation_on_any_grid(order):
    launch = kernels.launch_of(kernels.label_programs, (9, 40), torch.zeros(360, dtype=torch.int32))
    ttir = compiled(launch, "gfx942", program_order=order).asm["ttir"]
    for grid in [(1, 1, 1), (7, 3, 2), (19, 9, 1), (16, 33, 1), (5, 64, 1)]:
        programs = [ids[::-1] for ids in itertools.product(*map(range, grid[::-1]))]
        places = [run_integer_code(ttir, program, grid) for program in programs]
        assert sorted(places) == list(range(len(programs)))
        assert places != sorted(places) or grid[0] < 9


def test_tritons_own_options_reach_the_binary():
    launch = kernels.product_launch()
    assert re.search(r"\.maxnreg\s+64", asm(launch, "sm90", maxnreg=64))
    assert re.search(r"\.reqntid\s+256", asm(launch, "sm90", num_warps=8))
    assert asm(launch, "sm90", num_stages=4).count("cp.async.c") > asm(launch, "sm90").count("cp.async.c")
    for arch in AMD:
        assert re.search(r"Occupancy: 1\b", asm(launch, arch, waves_per_eu=1))
        assert not re.search(r"Occupancy: 1\b", asm(launch, arch))


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("specialize", True, "on"),
        ("specialize", " ON", "on"),
        ("buffer_ops", False, "off"),
        ("vector_width", "64", 64),
        ("loop_stages", "Auto", "auto"),
        ("cache_swizzle_stride", "off", 0),
        ("schedule_hint", "attention,memory-bound-attention", "attention,memory-bound-attention"),
    ],
)
def test_values_read_as_people_write_them(name, written, value):
    assert KNOBS[name].parse(written) == value


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("vector_width", 48),
        ("cache_swizzle_stride", 16384),
        ("num_warps", True),
        ("loop_stages", "-1"),
        ("maxnreg", ""),
        ("schedule_hint", "atention"),
    ],
)
def test_other_values_are_refused_with_the_choices(name, written):
    with pytest.raises(InputError, match="choose from auto, "):
        KNOBS[name].parse(written)
