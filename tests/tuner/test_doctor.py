"""`lowtune doctor`: with no GPU, on a broken install, on stand-ins for an MI300, and on a real GPU."""

import os
from pathlib import Path

import pytest
import torch

from lowtune.session.doctor import checks, examining
from lowtune.session.doctor.findings import Finding
from lowtune.workers.process import Failure
from support.cli import lowtune, lowtune_json
from support.stand_ins import amd_smi, devices, profilers


def statuses(checkup):
    return {name: each["status"] for name, each in checkup["checks"].items()}


def test_with_no_gpu_it_compiles_a_sample_and_leaves_nothing(tmp_path):
    checkup = lowtune_json("doctor", cwd=tmp_path)
    without = dict.fromkeys(("GPU", "timer", "telemetry", "profiler"), "skipped")
    assert statuses(checkup) == {"versions": "ok", **without, "tuning": "ok"} and checkup["can_tune"]
    assert checkup["checks"]["tuning"]["detail"] == "4 trials of a sample kernel were compiled for sm90, and not run"
    assert checkup["facts"]["torch"] == torch.__version__ and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("files", "cure"),
    [
        # As PyPI's amdsmi fails on a newer ROCm's library.
        (
            {"torch": "import amdsmi", "amdsmi": "raise AttributeError('libamd_smi.so: undefined symbol')"},
            "pip uninstall amdsmi",
        ),
        ({"torch": "import os\nos.abort()"}, "report this as a bug"),
        ({"triton": "__version__ = '3.5.1'"}, "has Triton 3.5.1"),
    ],
    ids=["amdsmi", "abort", "old"],
)
def test_a_broken_install_gets_its_cure_and_a_summary(tmp_path, files, cure):
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    first, second, *rest = lowtune(
        "doctor", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}, code=1
    ).stdout.splitlines()
    assert first.split()[:2] == ["failed", "versions"] and cure in second
    assert sum(line.startswith("skipped") for line in rest) == 5 and ["lowtune"] in [line.split()[:1] for line in rest]
    assert f"{Path.home()}/" not in second


@pytest.mark.parametrize(
    ("driver", "hip", "mask", "status", "cure"),
    [
        ("kfd", None, "0", "failed", "install a ROCm build"),
        ("nvidiactl", "7.0.0", "0", "failed", "install a CUDA build"),
        ("kfd", "7.0.0", "-1", "skipped", "unset HIP_VISIBLE_DEVICES"),
        ("kfd", "7.0.0", "9", "failed", "rocminfo"),
        ("null", "7.0.0", "0", "skipped", "--device /dev/kfd"),
    ],
)
def test_a_gpu_that_torch_does_not_see_is_explained(tmp_path, monkeypatch, driver, hip, mask, status, cure):
    (tmp_path / driver).touch()
    devices.install(monkeypatch, [], is_amd=bool(hip))
    monkeypatch.setattr(checks, "DEVICES", tmp_path)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(os, "environ", {"HIP_VISIBLE_DEVICES": mask})
    finding, arch = checks.find_gpu()
    assert (finding.status, arch) == (status, None) and cure in finding.cure


def test_an_mi300s_partition_sensors_and_counters_are_read(tmp_path, monkeypatch):
    devices.install(monkeypatch, [devices.Device(5, multi_processor_count=38)], is_amd=True)
    amd_smi.install(monkeypatch, [amd_smi.Processor(5)])
    profilers.install(tmp_path / "bin", monkeypatch)
    assert checks.find_gpu() == (Finding("ok", "AMD Instinct MI300X (38 CUs), gfx942, 38 CUs"), "gfx942")
    assert checks.check_telemetry() == Finding("ok", "1950 MHz, 640 W, 72 C")
    for arch, name in (("gfx942", "rocprofv3"), ("sm90", "ncu")):
        assert checks.check_profiler(arch, tmp_path / arch, 300).detail.startswith(f"{name} counts 1,048,576 bytes")
    profilers.install(tmp_path / "bin", monkeypatch, says="Option 'h' registered more than once!", code=134)
    clash = checks.check_profiler("gfx942", tmp_path / "clash", 300)
    assert clash.status == "limited" and "torch's own ROCm" in clash.cure


ABORT, NO_COMPILER = Failure("crash", "the worker ended with code -6."), Failure("error", "Failed to find C compiler.")


@pytest.mark.parametrize(
    ("arch", "by_graph", "by_events", "status", "cure"),
    [
        ("gfx942", ABORT, Finding("ok", "by events"), "limited", "times by events instead"),
        ("gfx942", NO_COMPILER, NO_COMPILER, "failed", "install gcc"),
        ("sm90", ABORT, Finding("ok", "by events"), "failed", "report this"),
    ],
)
def test_a_failing_timer_stops_no_other_check(monkeypatch, arch, by_graph, by_events, status, cure):
    class Scripted:
        def __init__(self, *_):
            self.stop = int

        def submit(self, check, *arguments, seconds):
            self.reply = (Finding("ok", ""), arch) if check is checks.find_gpu else Finding("ok", "")
            if check is checks.check_timer:
                self.reply = by_graph if arguments[0] else by_events

        def result(self):
            return self.reply

        def call(self, *request, seconds):
            self.submit(*request, seconds=seconds)
            return self.reply

    monkeypatch.setattr(examining, "Worker", Scripted)
    checkup = examining.examine()
    timer = checkup.checks.pop("timer")
    assert timer.status == status and cure in timer.cure
    assert [each.status for each in checkup.checks.values()] == ["ok"] * 5


@pytest.mark.gpu
def test_on_a_gpu_every_check_runs(tmp_path):
    checkup = lowtune_json("doctor", cwd=tmp_path, gpu=True)
    found = checkup["checks"]
    assert [found[name]["status"] for name in ("GPU", "tuning")] == ["ok", "ok"], found
    assert "measures" in found["timer"]["detail"] and "checked and measured" in found["tuning"]["detail"]
    # A machine may be shared, or keep its sensors and counters to itself.
    assert all(each["status"] == "ok" or (each["status"] == "limited" and each["cure"]) for each in found.values())
    assert "report this" not in str(found)
