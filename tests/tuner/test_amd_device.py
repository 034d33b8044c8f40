"""How an MI300 is found and named, against stand-ins for HIP and AMD SMI."""

import os

import pytest
import yaml

from lowtune.launch.gpu import Gpu, current_gpu
from lowtune.lowering.lower import lower, survey
from lowtune.lowering.triton_compat.compiling import specialize
from lowtune.profiles.timing import last_level_cache_bytes
from lowtune.session.request import Request
from lowtune.workers.process import Worker
from support import kernels
from support.cli import EXAMPLES, PROGRAMS, lowtune_json
from support.stand_ins import devices, node


@pytest.fixture(autouse=True)
def no_masks(monkeypatch):
    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{vendor}_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("properties", "model"),
    [
        ({}, "AMD Instinct MI300X"),
        ({"multi_processor_count": 38}, "AMD Instinct MI300X (38 CUs)"),
        ({"name": "AMD Radeon Graphics"}, "AMD gfx942 (304 CUs, 192 GiB)"),
        ({"name": "", "total_memory": 256 * 2**30}, "AMD gfx942 (304 CUs, 256 GiB)"),
    ],
)
def test_partitions_and_nameless_cards_do_not_share_presets(monkeypatch, properties, model):
    devices.install(monkeypatch, [devices.Device(5, **properties)], is_amd=True)
    assert current_gpu() == Gpu(model, "gfx942")


def test_an_nvidia_card_keeps_its_name(monkeypatch):
    devices.install(monkeypatch, [devices.Device(5, name="NVIDIA H100 PCIe", multi_processor_count=114)], is_amd=False)
    assert current_gpu() == Gpu("NVIDIA H100 PCIe", "sm90")


@pytest.mark.parametrize(
    ("is_amd", "units", "has_chiplets"), [(True, 38, False), (True, 228, True), (True, 304, True), (False, 114, False)]
)
def test_knobs_go_by_the_units_of_the_gpu_that_is_present(monkeypatch, is_amd, units, has_chiplets):
    devices.install(monkeypatch, [devices.Device(5, multi_processor_count=units)], is_amd)
    target = Request.draft([str(EXAMPLES / "gemm.py")], None).placed().target
    assert target == current_gpu().target
    call = kernels.scale_launch(n=2**21).resolve({})
    kernel = specialize(call.kernel, target, (), call.keywords)
    assert lower(kernel, target, {"persistent": 2}, call.facts).metadata.lowtune_plan[1][0] == 2 * units
    assert ("chiplet" in survey(kernel, target, call.facts).offers["program_order"]) == has_chiplets


def test_timing_evicts_the_infinity_cache_that_hip_does_not_report(monkeypatch):
    devices.install(monkeypatch, [devices.Device(5)], is_amd=True)
    assert last_level_cache_bytes() == 256 * 2**20


@pytest.mark.parametrize(
    ("masks", "current", "bus"),
    [
        ({}, 0, 0x65),
        ({}, 3, 0x26),
        ({"HIP": "2"}, 0, 0xC5),
        ({"HIP": "2,1"}, 1, 0x05),
        ({"CUDA": "3"}, 0, 0x26),
        ({"ROCR": "3,2", "HIP": "1"}, 0, 0xC5),
        ({"ROCR": "GPU-0000000000000026"}, 0, 0x26),
    ],
    ids=str,
)
def test_amd_smi_reads_the_card_that_hip_shows(monkeypatch, masks, current, bus):
    for vendor, mask in masks.items():
        monkeypatch.setenv(f"{vendor}_VISIBLE_DEVICES", mask)
    assert node.bus_of_opened_card(current) == bus


def test_a_worker_gets_the_card_that_the_user_chose(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2")
    path = os.pathsep.join([str(PROGRAMS.parent), os.environ.get("PYTHONPATH", "")])
    worker = Worker({"PYTHONPATH": path}, node.__name__)
    try:
        assert worker.call(node.bus_of_opened_card, seconds=300) == 0xC5
    finally:
        worker.stop()


def test_one_command_writes_a_preset_for_every_example(tmp_path):
    # With three stages, attention's first config exceeds the LDS, and the search would need more trials.
    brief = "--trials", 2, "--time", 600, "--set", "num_stages=2"
    results = lowtune_json("tune", "--target", "mi300x", *brief, EXAMPLES / "all.py", cwd=tmp_path)
    presets = [yaml.safe_load((tmp_path / "lowtune-out" / result["preset"]).read_text()) for result in results]
    assert [preset["kernel"] for preset in presets] == ["gemm", "causal_attention", "norm_backward", "int4_gemm"]
    assert {preset["arch"] for preset in presets} == {"gfx942"}
    assert len(presets) == sum(
        "@triton.jit" in each.read_text() and "import lowtune" not in each.read_text() for each in EXAMPLES.glob("*.py")
    )
