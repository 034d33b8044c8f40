"""With no GPU, a program under capture is told about the target."""

import json

import pytest
import torch

from lowtune.capture.absent_gpu import answer_queries, device_properties
from lowtune.capture.store import find_captures
from lowtune.lowering.targets import TARGETS, find_target
from support.cli import lowtune

PROGRAM = """
import json, sys
import torch, triton, triton.language as tl
from torch.cuda import get_device_name

@triton.jit
def negate(X, rows, STEP: tl.constexpr):
    for row in range(tl.program_id(0), rows, STEP):
        at = X + row * 128 + tl.arange(0, 128)
        tl.store(at, -tl.load(at))

driver = triton.runtime.driver.active
x = torch.ones(1000, 128, device=driver.get_active_torch_device())
torch.cuda.set_device(x.device)
gpu = torch.cuda.get_device_properties("cuda")
binary = negate.warmup(x, 1000, gpu.multi_processor_count, grid=(1,))
binary._init_handles()
with open("answers.json", "w") as file:
    json.dump({
        "name": get_device_name(torch.cuda.current_device()),
        "capability": torch.cuda.get_device_capability(x.device),
        "present": [torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.is_initialized()],
        "threads": [gpu.max_threads_per_multi_processor, driver.utils.get_device_properties(0)["max_threads_per_sm"]],
        "registers": binary.n_regs,
        "spills": binary.n_spills,
    }, file)
with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.current_stream()):
    negate[lambda meta: (gpu.multi_processor_count,)](x, 1000, gpu.multi_processor_count)
torch.cuda.synchronize()
torch.cuda.current_stream().synchronize()
binary[(1, 1, 1)](x, 1000, gpu.multi_processor_count)
"""


@pytest.mark.parametrize(("model", "capability", "units"), [("H100", [9, 0], 132), ("MI300X", [9, 4], 304)])
def test_a_program_that_asks_about_its_gpu_reaches_its_launch(tmp_path, model, capability, units):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = lowtune("capture", "--target", model, "--out", "saved", "program.py", cwd=tmp_path)
    answers = json.loads((tmp_path / "answers.json").read_text())
    assert model in answers["name"] and answers["capability"] == capability
    assert answers["present"] == [False, 0, False]
    assert answers["threads"] == [2048, 2048]
    assert 0 < answers["registers"] < 64 and answers["spills"] == 0
    (capture,) = find_captures(tmp_path / "saved")
    assert capture.launch_on_host().resolve({}).grid == (units, 1, 1)
    assert "launches negate as a binary, and there is no GPU" in done.stderr


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_each_target_has_properties_that_agree_with_its_architecture(target):
    gpu = device_properties(target)
    assert target.arch.startswith(f"{'sm' if target.vendor == 'nvidia' else 'gfx'}{gpu.major}{gpu.minor}")
    assert gpu.name.lower().startswith(target.vendor)


@pytest.fixture
def cuda(monkeypatch):
    """Puts back whatever a test replaces in `torch.cuda`."""
    for name, value in list(vars(torch.cuda).items()):
        if callable(value):
            monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda.device, "__init__", torch.cuda.device.__init__)
    return torch.cuda


def test_a_gpu_that_appears_later_answers_for_itself_before_any_launch(cuda):
    selected = []
    cuda.device_count, cuda.set_device, cuda.get_device_properties = lambda: 0, selected.append, lambda _: "its own"
    with answer_queries(find_target("h100")):
        set_device = cuda.set_device
        set_device(1)
        assert (selected, cuda.get_device_properties(1).major, cuda.device(1).idx) == ([], 9, -1)
        cuda.device_count = lambda: 2
        set_device(1)
        assert (selected, cuda.get_device_properties(1), cuda.device(1).idx) == ([1], "its own", 1)
    cuda.device_count = lambda: 0
    set_device(2)
    assert (selected, cuda.set_device) == ([1, 2], selected.append)
