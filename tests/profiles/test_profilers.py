"""Driving ncu and rocprofv3, against stand-ins."""

import os
import sysconfig

import pytest

from lowtune.evaluate.diagnostics import run_profiler
from lowtune.profiles.counters import amd, ncu, nvidia, rocprofv3
from lowtune.profiles.counters.running import Finished, ProfilerError
from lowtune.workers.process import run_command
from support.stand_ins import rocm
from support.stand_ins.profilers import MIB, install

LOCK_WARNING = (
    "W20260112 Device 1 could not be locked for profiling due to lack of permissions (capability SYS_PERFMON)"
)
TWO_LLVMS = ": CommandLine Error: Option 'disassemble' registered more than once!"
TWO_SDKS = "W20260903 ROCPROFILER_REGISTER_LIBRARY is already set to 'librocprofiler-sdk.so.1'"


def run(command):
    return Finished(*run_command(command, {}, 300))


@pytest.fixture
def collect(tmp_path, monkeypatch):
    def under(profiler, **scene):
        under.calls = install(tmp_path / "bin", monkeypatch, **scene)
        if profiler == "ncu":
            return [*map(nvidia.translate, ncu.collect(["program"], scene.get("arch", "sm90"), tmp_path, run))]
        arch, kernel = scene.get("arch", "gfx942"), scene.get("kernel", "halve")
        return [*map(amd.translate, rocprofv3.collect(["program"], arch, kernel, tmp_path, run))]

    return under


@pytest.mark.parametrize("arch", ["sm80", "sm89", "sm90", "sm120"])
def test_ncu_counts_all_launches_in_one_start(collect, arch):
    found = collect("ncu", arch=arch, launches=2)
    assert [(each.bytes_read, each.bytes_written) for each in found] == [(MIB, MIB), (2 * MIB, 2 * MIB)]
    assert (found[0].matrix_use, found[0].occupancy, found[0].stalls) == (0.5, 0.5, {"global memory": 0.8})
    assert len(collect.calls()) == 1


@pytest.mark.parametrize(("release", "arch"), [(6.2, "gfx942"), (6.3, "gfx90a"), (7.0, "gfx942"), (11.0, "gfx950")])
def test_rocprofv3s_passes_fit_and_pair_up(collect, release, arch):
    found = collect("rocprofv3", rocm=release, arch=arch, launches=2, says=LOCK_WARNING)
    assert [(each.bytes_read, each.bytes_written) for each in found] == [(MIB, MIB), (2 * MIB, 2 * MIB)]
    first = found[0]
    assert (first.l2_hit_rate, first.bank_conflict_rate, first.matrix_use, first.occupancy) == (0.25, 2, 0.25, 0.5)
    assert first.stalls == {"memory or barriers": 0.75, "busy execution units": 0.1}
    assert (first.time_us is None, first.other) == (release == 6.2, {})


@pytest.mark.parametrize(
    ("scene", "bytes_read"),
    [
        ({"lacks": ["TCC_BUBBLE_sum"]}, MIB),
        ({"lacks": ["TCC_BUBBLE_sum", "TCC_BUBBLE"]}, None),
        ({"can_list": False}, MIB),
    ],
    ids=str,
)
def test_rocprofv3_is_asked_only_for_counters_that_it_has(collect, scene, bytes_read):
    (found,) = collect("rocprofv3", rocm=6.2, **scene)
    assert (found.bytes_read, found.bytes_written, found.l2_hit_rate) == (bytes_read, MIB, 0.25)


@pytest.mark.parametrize(("release", "output"), [(6.4, "csv"), (7.0, "rocpd")])
def test_csv_is_asked_for_only_where_there_is_no_database(collect, release, output):
    collect("rocprofv3", rocm=release)
    words = collect.calls()[-1]["words"]
    assert words[words.index("--output-format") + 1] == output


def test_the_rocprofv3_of_torchs_rocm_goes_before_the_path(tmp_path, monkeypatch):
    rocm.use_torch_of(monkeypatch, "7.1", tmp_path)
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path / "scripts"))
    (tmp_path / "site" / "_rocm_sdk_core").mkdir(parents=True)

    def is_chosen(folder):
        path = os.environ["PATH"]
        install(folder, monkeypatch)
        monkeypatch.setenv("PATH", path)
        return rocprofv3.find_rocprofv3() == str(folder / "rocprofv3")

    install(tmp_path / "path", monkeypatch)
    assert not is_chosen(rocm.make_root(tmp_path / "rocm-6.4.1", "6.4") / "bin")
    assert is_chosen(rocm.make_root(tmp_path / "rocm-7.1.1", "7.1") / "bin")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert is_chosen(tmp_path / "site" / "_rocm_sdk_core" / "bin")
    assert is_chosen(tmp_path / "scripts")


def test_a_failure_or_a_hang_points_to_another_rocm(collect, tmp_path, monkeypatch):
    rocm.use_torch_of(monkeypatch, "7.1", tmp_path / "opt")
    rocm.make_root(tmp_path, "6.4")
    with pytest.raises(ProfilerError, match=r"exit code 139.*from ROCm 6\.4, and torch from 7\.1; use the rocprofv3"):
        collect("rocprofv3", code=139)
    with pytest.raises(ProfilerError, match=r"stopped after.*hangs if it is from another ROCm"):
        rocprofv3.collect([], "gfx942", "halve", tmp_path, lambda _: run_profiler(["sleep", "60"], {}, 0))


def test_a_group_too_large_for_one_pass_fails_with_the_profilers_words(collect, monkeypatch):
    first, second = amd.passes("gfx942")
    monkeypatch.setattr(amd, "passes", lambda arch: [first + second])
    with pytest.raises(ProfilerError, match="exceeds the capabilities"):
        collect("rocprofv3")


def test_a_kernels_name_is_text_in_the_filter(collect):
    assert [each.kernel for each in collect("rocprofv3", kernel="a+b[")] == ["a+b["]


@pytest.mark.parametrize(
    ("profiler", "scene", "cure"),
    [
        ("ncu", {"says": "==ERROR== ERR_NVGPUCTRPERM - no permission", "code": 1}, "NVreg_RestrictProfiling"),
        ("ncu", {"says": "==ERROR== ERR_NVGPUCTRPERM - no permission", "counts_nothing": True}, "run as root"),
        ("ncu", {"says": "==ERROR== Profiling failed because a driver resource was unavailable.", "code": 9}, "DCGM"),
        ("ncu", {"says": "chatter\n==ERROR== Unheard of\nmore", "code": 3}, "exit code 3: ==ERROR== Unheard of$"),
        ("ncu", {"counts_nothing": True}, "No kernels were profiled"),
        ("rocprofv3", {"says": "Unable to open /dev/kfd read-write: Permission denied", "code": 1}, "render"),
        ("rocprofv3", {"says": LOCK_WARNING, "counts_nothing": True}, "cap-add PERFMON"),
        ("rocprofv3", {"says": TWO_LLVMS, "code": 134}, r"own copy of ROCm's LLVM.*rocm\[profiler\]"),
        ("rocprofv3", {"says": "ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED", "code": 134}, "torch's own ROCm"),
        ("rocprofv3", {"says": TWO_SDKS, "launches": 0}, "counted nothing.*unset it.*torch's own ROCm"),
        ("rocprofv3", {"says": f"{TWO_SDKS}\nerror in the replay: full", "code": 1}, "replay: full.*unset it"),
        ("rocprofv3", {"launches": 0}, "counted nothing for halve"),
    ],
)
def test_a_failure_names_its_cure(collect, profiler, scene, cure):
    with pytest.raises(ProfilerError, match=cure):
        collect(profiler, **scene)


def test_a_missing_profiler_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ProfilerError, match="install NVIDIA Nsight Compute"):
        ncu.collect(["program"], "sm90", tmp_path, run)
    with pytest.raises(ProfilerError, match="install ROCm's rocprofiler-sdk"):
        rocprofv3.collect(["program"], "gfx942", "halve", tmp_path, run)
