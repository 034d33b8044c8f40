"""Runs a command under rocprofv3, once for each pass."""

import re
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from lowtune.profiles.counters import amd
from lowtune.profiles.counters.dispatch import Dispatch, merge_passes
from lowtune.profiles.counters.running import (
    Damaged,
    Finished,
    Hung,
    NoDispatch,
    ProfilerError,
    Run,
    failure,
    find_program,
)
from lowtune.profiles.counters.saved import read_file
from lowtune.profiles.rocm import own_rocms, release_of, torch_release

_INSTALL = "install ROCm's rocprofiler-sdk (ROCm 6.2 or later), or add its folder, often /opt/rocm/bin, to the PATH"
_NO_PERMISSION = "has no permission to read the GPU's counters; run as root, or give the container --cap-add PERFMON"
_SAME_ROCM = (
    "use the rocprofv3 of torch's own ROCm: install torch and `rocm[profiler]` from the same index of AMD's, "
    "or use a torch that was built on the machine's ROCm, as in AMD's PyTorch images"
)
_CURES = {
    "registered more than once": f"and torch each load their own copy of ROCm's LLVM; {_SAME_ROCM}",
    "CONFIGURATION_LOCKED|outside of valid rocprofiler configuration period": (
        f"and torch each start their own rocprofiler-sdk (CONFIGURATION_LOCKED); {_SAME_ROCM}"
    ),
    "/dev/kfd.*(Permission denied|not permitted)": (
        "has no permission to open /dev/kfd; join the groups render and video, and log in again"
    ),
    "ERROR_PERMISSION_DENIED|CAP_PERFMON. is not set": _NO_PERMISSION,
    "has a profiler attached": "cannot reserve the GPU's counters; stop the other profiler",
}
# Most runs that print this warning count well, so it explains only counters that are all zero.
_ZERO_CURES = _CURES | {"SYS_PERFMON": _NO_PERMISSION}
# Good runs may print this too, so its cure is added to a failure's own words.
_SECOND_SDK = "ROCPROFILER_REGISTER_LIBRARY"
_FILES = {"rocpd": "*_results.db", "csv": "*counter_collection.csv"}


def collect(command: Sequence[str], arch: str, kernel: str, folder: Path, run: Run) -> list[Dispatch]:
    """The command's launches of this kernel, which must be the same in every run."""
    program = find_rocprofv3()
    try:
        return _collect(program, command, arch, kernel, folder, run)
    except Hung as error:
        raise Hung(f"{error}. It also hangs if it is from another ROCm than torch; {_SAME_ROCM}") from None
    except ProfilerError as error:
        theirs, ours = release_of(Path(program).resolve().parent.parent), torch_release()
        if theirs and ours and theirs != ours:
            cure = "" if _SAME_ROCM in str(error) else f"; {_SAME_ROCM}"
            raise ProfilerError(f"{error}. {program} is from ROCm {theirs}, and torch from {ours}{cure}") from None
        raise


def find_rocprofv3() -> str:
    """ROCm's wheels put theirs among the environment's scripts, which need not be on the PATH."""
    own = [Path(sysconfig.get_path("scripts")), *(root / "bin" for root in own_rocms())]
    return find_program("rocprofv3", _INSTALL, own)


def _collect(program: str, command: Sequence[str], arch: str, kernel: str, folder: Path, run: Run) -> list[Dispatch]:
    # There is no --version before ROCm 7.0.
    usage = run([program, "--help"]).output
    # AMD has deprecated CSV for the database, which came with ROCm 7.0.
    output = "rocpd" if "rocpd" in usage else "csv"
    passes = []
    for place, counters in enumerate(_available(amd.passes(arch), run([program, "-L"]).output)):
        out = folder / f"pass-{place}"
        out.mkdir()
        # With no -o, each process has files of its own, so a compiler that is started cannot overwrite any.
        flags = [*_selection(usage, [*counters], kernel, out), "--output-format", output, "-d", str(out)]
        passes.append(_run_pass([program, *flags, "--", *command], kernel, out, _FILES[output], run))
        for launch in passes[-1]:
            launch.values = {counters.get(name, name): value for name, value in launch.values.items()}
    if len({*map(len, passes)}) > 1:
        raise ProfilerError(f"rocprofv3 saw another number of launches of {kernel} in each pass; try again")
    # The runtime's own dispatches may shift the numbers between runs, so the launches pair up by their order.
    for first, *others in zip(*passes, strict=True):
        for other in others:
            first.add_pass(other)
    return passes[0]


def _available(passes: list[list[str]], listing: str) -> list[dict[str, str]]:
    """For each pass, the names to ask for, each with the counter that it stands for. One unknown name is fatal.

    Each release lays its listing out in another way, so only its words are read.
    """
    listed = set(re.findall(r"\w+", listing))
    if not any(name in listed for counters in passes for name in counters):
        # The listing failed. If a pass fails too, its output names the cause.
        return [{name: name for name in counters} for counters in passes]
    # The readers add up a counter's instances, which is all that `_sum` does.
    found = [{name if name in listed else name.removesuffix("_sum"): name for name in each} for each in passes]
    return [kept for each in found if (kept := {asked: name for asked, name in each.items() if asked in listed})]


def _selection(usage: str, counters: list[str], kernel: str, out: Path) -> list[str]:
    """ROCm 6.2 takes counters only from a file, and may lack the filter."""
    only = ["--kernel-include-regex", rf"^{re.escape(kernel)}(\.kd)?$"] if "--kernel-include-regex" in usage else []
    if "--pmc" in usage:
        return ["--pmc", *counters, *only]
    (listing := out / "counters.txt").write_text(f"pmc: {' '.join(counters)}\n", encoding="utf-8")
    return ["-i", str(listing), *only]


def _run_pass(command: list[str], kernel: str, out: Path, files: str, run: Run) -> list[Dispatch]:
    finished = run(command)
    try:
        return _launches(finished, kernel, out, files)
    except ProfilerError as error:
        if _SECOND_SDK not in finished.output or _SAME_ROCM in str(error):
            raise
        cure = f"{_SECOND_SDK} names a second rocprofiler-sdk; unset it if you set it, or else {_SAME_ROCM}"
        raise ProfilerError(f"{error}. {cure}") from None


def _launches(finished: Finished, kernel: str, out: Path, files: str) -> list[Dispatch]:
    if finished.code:
        raise failure("rocprofv3", finished.output, _CURES, f"failed with exit code {finished.code}")
    try:
        found = merge_passes(each for path in sorted(out.rglob(files)) for each in _read(path))
    except Damaged as error:
        raise failure("rocprofv3", finished.output, _CURES, f"wrote a file that cannot be read ({error})") from None
    launches = [each for each in found if each.kernel == kernel]
    if not any(value for each in launches for value in each.values.values()):
        raise failure("rocprofv3", finished.output, _ZERO_CURES, f"counted nothing for {kernel}")
    return launches


def _read(path: Path) -> list[Dispatch]:
    """A process that launched nothing may leave a header alone."""
    try:
        return read_file(path)
    except NoDispatch:
        return []
