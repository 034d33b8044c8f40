"""The shipped presets still serve the launches that they were measured at, on both ends of the supported Tritons."""

import runpy
from pathlib import Path

import pytest
import torch
import triton

import lowtune
from lowtune.launch.gpu import Gpu
from lowtune.presets.store import read_presets
from support.cli import EXAMPLES

ENDS = {"3.6.0", "3.9.0"}
HALF, BF16 = torch.float16, torch.bfloat16
LAUNCHES = [
    ("gemm", "multiply", [(HALF, 4096, 4096), (HALF, 4096, 4096)]),
    ("gemm", "multiply", [(HALF, 8192, 256), (HALF, 256, 8192)]),
    ("gemm", "multiply", [(HALF, 16384, 4096), (HALF, 4096, 4096)]),
    ("attention", "attention", [(BF16, 32, 4096, 128)] * 3),
    ("norm_backward", "gradients", [(BF16, 8192, 4096), (BF16, 4096), (BF16, 8192, 4096)]),
    ("int4_gemm", "multiply", [(HALF, 16, 4096), (torch.int32, 512, 14336), (HALF, 32, 14336)]),
]


@pytest.mark.parametrize("name", ["examples", "liger"])
def test_each_kernel_has_a_preset_for_both_ends(name):
    shipped = {(preset.kernel, preset.triton) for preset in read_presets(Path(name))}
    assert shipped and shipped == {(kernel, end) for kernel, _ in shipped for end in ENDS}


@pytest.mark.skipif(triton.__version__ not in ENDS, reason="no presets are shipped for this Triton")
@pytest.mark.parametrize(("example", "function", "tensors"), LAUNCHES)
def test_an_example_runs_its_preset_and_no_autotuner(example, function, tensors, driver, monkeypatch):
    monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("NVIDIA H100 80GB HBM3", "sm90"))
    launch = runpy.run_path(str(EXAMPLES / f"{example}.py"))[function]
    with lowtune.apply("examples", strict=True):
        launch(*(torch.empty(shape, dtype=dtype) for dtype, *shape in tensors))
    assert len(driver.loaded) == 1 and driver.launches
