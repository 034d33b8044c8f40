"""Capture must not start HIP: the program may yet fork, or choose its GPU."""

import os
import subprocess
import sys

import pytest
import torch

from lowtune.launch.presence import has_gpu
from support.cli import PROGRAMS
from support.stand_ins import rocm

MASKS = [f"{vendor}_VISIBLE_DEVICES" for vendor in ("CUDA", "HIP", "ROCR")]
PROGRAM = """
import pathlib, pytest, sys, torch
from support.stand_ins import rocm
starts = rocm.use_driver(pytest.MonkeyPatch(), pathlib.Path.cwd())
was_captured = "lowtune.capture.recorder" in sys.modules
import triton
pathlib.Path("found").write_text(repr([was_captured, "lowtune.capture.recorder" in sys.modules, starts]))
"""


@pytest.fixture(autouse=True)
def no_masks(monkeypatch):
    for name in MASKS:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("passed", "masks", "is_found"),
    [
        ([0, 1, 2, 3], {}, True),
        ([], {}, False),
        ([2], {"HIP": "0"}, True),
        ([2], {"HIP": "2"}, False),
        ([0, 1], {"HIP": "-1"}, False),
        ([0, 1], {"CUDA": ""}, False),
        ([0, 1], {"CUDA": "", "HIP": "1"}, True),
        ([0, 1], {"ROCR": "1", "HIP": "1"}, False),
        ([0, 1], {"ROCR": "GPU-0000000000000026", "HIP": "0"}, True),
    ],
    ids=str,
)
def test_an_amd_gpu_is_found_without_starting_hip(tmp_path, monkeypatch, passed, masks, is_found):
    rocm.make_driver(tmp_path, 4, passed)
    starts = rocm.use_driver(monkeypatch, tmp_path)
    for vendor, mask in masks.items():
        monkeypatch.setenv(f"{vendor}_VISIBLE_DEVICES", mask)
    assert (has_gpu(), starts) == (is_found, [])


def test_torchs_own_count_would_start_it(tmp_path, monkeypatch):
    starts = rocm.use_driver(monkeypatch, tmp_path)
    assert (has_gpu(), starts) == (False, [])
    assert (torch.cuda.device_count(), starts) == (1, ["HIP"])


def test_a_mig_instance_is_found_without_starting_cuda(tmp_path, monkeypatch):
    starts = rocm.use_driver(monkeypatch, tmp_path)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-c7384736-a75d-5afc-978f-d2f1294409fd")
    assert (has_gpu(), starts) == (True, [])


def test_a_captured_program_has_not_started_hip_after_its_imports(tmp_path):
    rocm.make_driver(tmp_path, 1, [0])
    (tmp_path / "main.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "lowtune", "capture", "--out", "saved", "main.py"]
    environment = os.environ | {"PYTHONPATH": str(PROGRAMS.parent)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert (tmp_path / "found").read_text() == "[False, True, []]", done.stderr
