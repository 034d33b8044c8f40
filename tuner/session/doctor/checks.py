"""The checks. Each runs in a worker, and imports what it examines only there."""

import importlib
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lowtune.lowering.errors import InputError
from lowtune.profiles.counters.running import Finished, ProfilerError
from lowtune.profiles.telemetry.card import AMDSMI_MISMATCH, NoTelemetry
from lowtune.session.doctor.facts import MASKS
from lowtune.session.doctor.findings import Finding
from lowtune.versions import require_torch_and_triton

DEVICES = Path("/dev")
SAMPLE = (sys.executable, "-P", "-m", "lowtune.session.doctor.sample")
LAUNCHES, ROUNDS = 32, 5
SMALL_SEARCH: dict[str, Any] = {"trials": 4, "time": 10, "workers": 2, "finalists": 1, "confirm_time": 0.5}
REPORT_IT = "report this as a bug, with all of this output"


def check_versions() -> Finding:
    try:
        require_torch_and_triton()
    except InputError as error:
        return Finding("failed", "torch or Triton is missing or unsupported", str(error))
    try:
        torch, triton = map(importlib.import_module, ("torch", "triton"))
    except Exception as error:
        # torch imports amdsmi, and catches only an ImportError from it.
        cure = AMDSMI_MISMATCH if "amdsmi" in traceback.format_exc() else "install torch again"
        return Finding("failed", f"torch does not import: {type(error).__name__}: {error}", cure)
    hip, cuda = torch.version.hip, torch.version.cuda
    build = f"HIP {hip}" if hip else f"CUDA {cuda}" if cuda else "the CPU"
    return Finding("ok", f"torch {torch.__version__} for {build}, Triton {triton.__version__}")


def find_gpu() -> tuple[Finding, str | None]:
    """With its architecture, if lowtune can use it."""
    from lowtune.launch.gpu import current_gpu

    if (gpu := current_gpu()) is None:
        return _why_no_gpu(), None
    try:
        target = gpu.target
    except InputError as error:
        return Finding("failed", f"{gpu.model}: {error}", "use another GPU, or pass --target for a shortlist"), None
    return Finding(
        "ok", f"{gpu.model}, {gpu.arch}, {target.units} {'CUs' if target.vendor == 'amd' else 'SMs'}"
    ), gpu.arch


def _why_no_gpu() -> Finding:
    import torch

    has_amd, has_nvidia = (DEVICES / "kfd").exists(), (DEVICES / "nvidiactl").exists()
    estimate = "so candidates are only ranked by an estimate"
    if not (has_amd or has_nvidia):
        flags = "`--gpus all` for NVIDIA, or `--device /dev/kfd --device /dev/dri` for AMD"
        return Finding("skipped", f"there is no GPU, {estimate}", f"if this is a container, start it with {flags}")
    if mask := next((name for name in MASKS if os.environ.get(name) in ("", "-1")), None):
        return Finding("skipped", f"{mask} hides every GPU, {estimate}", f"unset {mask}")
    if not ((has_amd and torch.version.hip) or (has_nvidia and torch.version.cuda)):
        vendor, build = ("NVIDIA", "CUDA") if has_nvidia else ("AMD", "ROCm")
        return Finding("failed", f"this torch was not built for {vendor}'s GPUs", f"install a {build} build of torch")
    if torch.version.hip and not os.access(DEVICES / "kfd", os.R_OK | os.W_OK):
        return Finding("failed", "/dev/kfd cannot be opened", "join the groups render and video, and log in again")
    tool = "rocminfo" if torch.version.hip else "nvidia-smi"
    cure = f"check that `{tool}` lists it, that *_VISIBLE_DEVICES name it, and that the driver is new enough for torch"
    return Finding("failed", "there is a driver, but torch finds no GPU", cure)


def check_timer(uses_graphs: bool) -> Finding:
    import torch

    from lowtune.profiles.timing import TIMER, Replay, Stopwatch, find_neighbours, require_sound_graphs
    from lowtune.session.doctor import sample

    TIMER.uses_graphs = uses_graphs
    source, sink = sample.make_arguments()

    def launch() -> None:
        sample.launch(source, sink)

    def fault(run: Callable[[], object]) -> str | None:
        sink.zero_()
        run()
        return None if torch.equal(sink, source * 0.5) else "its output differs"

    if fault(launch):
        return Finding("failed", "a plain Triton kernel gives a wrong result", "install the Triton that torch brings")
    if uses_graphs:
        require_sound_graphs(launch, fault)
    stopwatch = Stopwatch(lambda: None)
    time_us = statistics.median(stopwatch.alternate([Replay([launch] * LAUNCHES)], ROUNDS)[0])
    detail = f"a sample launch measures {time_us:.1f} us {'in a graph' if uses_graphs else 'by events'}"
    if neighbours := find_neighbours(stopwatch):
        return Finding("limited", f"{detail}; {neighbours}", "stop that process, or choose an idle GPU")
    return Finding("ok", detail)


def check_telemetry() -> Finding:
    from lowtune.profiles.telemetry.watching import open_card

    try:
        card = open_card()
    except NoTelemetry as error:
        return _lacking("clocks, power and energy cannot be read", error)
    sample = card.sample()
    figures = {"MHz": sample.clock_mhz, "W": sample.power_watts, "C": sample.temperature_c}
    read = ", ".join(f"{value:.0f} {unit}" for unit, value in figures.items() if value is not None)
    if card.joules() is None and sample.power_watts is None:
        detail = "this GPU reports neither energy nor power, as is common in a virtual machine"
        return Finding("limited", detail, "tune for time, or use a whole GPU")
    return Finding("ok", read or "energy only")


def check_profiler(arch: str, folder: Path, seconds: float) -> Finding:
    """All the profiler's runs together get `seconds`."""
    from lowtune.evaluate.diagnostics import run_profiler
    from lowtune.lowering.targets import find_target
    from lowtune.profiles.counters import amd, ncu, nvidia, rocprofv3

    deadline = time.monotonic() + seconds

    def run(command: Sequence[str]) -> Finished:
        return run_profiler(command, {}, max(1, round(deadline - time.monotonic())))

    folder.mkdir()
    try:
        if find_target(arch).vendor == "nvidia":
            counters = nvidia.translate(ncu.collect([*SAMPLE, "marked"], arch, folder, run)[0])
        else:
            counters = amd.translate(rocprofv3.collect(SAMPLE, arch, "halve", folder, run)[0])
    except ProfilerError as error:
        return _lacking("hardware counters cannot be read", error)
    if counters.bytes_read is None:
        return Finding("limited", f"{counters.profiler} has no counters for the bytes read", "use a newer release")
    return Finding("ok", f"{counters.profiler} counts {counters.bytes_read:,} bytes read by the sample launch")


def check_tuning(out: Path) -> Finding:
    from lowtune.session import tuning
    from lowtune.session.request import Request

    request = Request.draft([*SAMPLE], None, is_command=True, **SMALL_SEARCH)
    (result,) = tuning.tune(request, out).run.launches
    if not result.preset:
        return Finding("failed", f"the sample kernel was not tuned: {result.reason}", REPORT_IT)
    # Nothing in the sample can make a candidate wrong.
    if bad := next((each for each in result.history if each.status not in ("ok", "refused", "too_large")), None):
        return Finding("failed", f"a candidate ended in {bad.status}: {bad.message}", REPORT_IT)
    how = "checked and measured" if result.evidence == "measured" else f"compiled for {result.target}, and not run"
    return Finding("ok", f"{result.trials} trials of a sample kernel were {how}")


def _lacking(detail: str, error: Exception) -> Finding:
    """These errors hold their own cures."""
    return Finding("limited", detail, str(error).removeprefix("no telemetry: "))
