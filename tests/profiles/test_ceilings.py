import pytest
import torch

from lowtune.launch.call import Launch
from lowtune.profiles import ceilings
from lowtune.profiles.records import Work
from lowtune.profiles.roofline import data_sheet_roofline
from support.compiling import ARCHES, asm


@pytest.mark.parametrize("arch", ARCHES)
def test_the_yardsticks_compile_to_wide_accesses_and_multiply_adds(arch):
    words = torch.zeros(4096, dtype=torch.int32)
    arguments = {"source": words, "sink": words.clone(), "reads": 1024, "writes": 512, "BLOCK": 1024}
    assert ("global.v4" if arch == "sm90" else "dwordx4") in asm(Launch(ceilings._stream, (), arguments, (4,)), arch)
    for dtype in ceilings._FLOATS.values():
        arguments = {"values": torch.zeros(2048, dtype=dtype), "steps": 512, "BLOCK": 2048}
        assert "fma" in asm(Launch(ceilings._chain, (), arguments, (1,)), arch)


def test_the_busiest_unit_sets_the_floor():
    operations = {"matrix bf16": 989e9, "vector fp32": 33.5e9, "unheard of": 1e15}
    found = data_sheet_roofline(Work(bytes_read=335_000_000, bytes_written=0, operations=operations), "sm90")
    assert found.floors_us == pytest.approx({"memory": 100, "compute": 1000})
    assert (found.limit, found.reached(2000)) == ("compute", pytest.approx(0.5))


@pytest.mark.gpu
@pytest.mark.parametrize(("read", "written"), [(2**26, 2**26), (2**26, 4), (0, 2**20), (100, 4)])
def test_any_mix_of_work_gets_measured_ceilings(read, written):
    units = [f"{kind} {name}" for kind in ("matrix", "vector") for name in ("fp16", "bf16", "fp32", "fp64")]
    operations = dict.fromkeys([*units, "matrix tf32", "matrix fp8", "matrix int8", "matrix fp4"], 1e9)
    found = ceilings.measured_roofline(Work(bytes_read=read, bytes_written=written, operations=operations))
    assert found.ceilings == "measured" and min(found.floors_us.values()) > 0
