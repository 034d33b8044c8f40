"""Knobs that reshape tiles or approximate: in a preset, and in a search on a GPU."""

import pytest
import torch
import triton
import yaml

import lowtune
from lowtune.launch import gpu
from lowtune.launch.identity import source_hash
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.triton_compat.environment import compiler_versions
from support.cli import lowtune_json
from support.reshaping import normalise_heads

pytestmark = pytest.mark.filterwarnings("error::lowtune.PresetWarning")
PROGRAM = """
import torch, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def squash(X, Gains, Y):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(Y + at, libdevice.tanh(tl.load(X + at)) * tl.load(Gains + at // 32 % 7))

x = torch.randn(65531, 128, device="cuda")
squash[(len(x),)](x, torch.rand(7, device="cuda"), torch.empty_like(x))
"""


def test_a_preset_launches_groups_and_passes_the_kernels_own_grid(driver, tmp_path):
    arguments = dict.fromkeys("XY", "float32[1..999, 128] strides [128, 1]") | {"Weights": "float32[128] strides [1]"}
    match = {"arguments": arguments | {"WIDTH": 128}, "grid": ["1..999", 1, 1]}
    entry = {"match": match, "knobs": {"program_fusion": 16}, "evidence": {"kind": "measured"}}
    header = {"format": 1, "kernel": "normalise_heads", "source_hash": source_hash(normalise_heads)}
    header |= {"gpu": gpu.current_gpu().model, "arch": "sm90", **compiler_versions("sm90")}
    (tmp_path / "heads.yaml").write_text(yaml.dump(header | {"entries": [entry]}))
    with lowtune.apply(tmp_path, strict=True):
        for rows in (5, 160, 161, 161):
            normalise_heads[(rows,)](torch.ones(rows, 128), torch.ones(128), torch.ones(rows, 128), 128)
            assert (driver.launches[-1].grid, driver.launches[-1].arguments[-1]) == (
                (triton.cdiv(rows, 16), 1, 1),
                rows,
            )
    assert len(driver.loaded) == 1


@pytest.mark.gpu
def test_their_candidates_pass_the_check(tmp_path):
    (tmp_path / "squash.py").write_text(PROGRAM)
    named = {"program_fusion": "8,16", "index_split": "on", "fast_math": "on"}
    words = [f"--space={name}=auto,{named[name]}" if name in named else f"--set={name}=auto" for name in KNOBS]
    (result,) = lowtune_json("tune", *words, "squash.py", cwd=tmp_path, gpu=True)
    assert {name for trial in result["history"] for name in trial["changes"]} == named.keys()
    assert not [trial for trial in result["history"] if trial["status"] in ("wrong", "run_error", "compile_error")]
