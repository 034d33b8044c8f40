"""Runs the checks in workers, so that a crash or a hang is a finding too."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from lowtune.files import scratch_folder
from lowtune.lowering.targets import find_target
from lowtune.observer import SILENT, Observer
from lowtune.session.doctor import checks
from lowtune.session.doctor.facts import TRITONS, machine_facts
from lowtune.session.doctor.findings import Checkup, Finding
from lowtune.workers.process import Failure, Worker

# A sound machine needs a fraction of these. The first import of torch from a slow disk may not.
CHECK_SECONDS, PROFILER_SECONDS = 120, 45
NAMES = ("versions", "GPU", "timer", "telemetry", "profiler", "tuning")
# By the pattern that shows each cause in a failure's message.
_CURES = {
    r"C compiler|Python\.h|CalledProcessError.*(cc|clang)": (
        "Triton builds its launcher in C; install gcc and Python's headers, such as the package python3-dev"
    ),
    r"libcuda\.so|libamdhip64\.so": "Triton does not find the GPU's library; add its folder to LD_LIBRARY_PATH",
    "out of memory|OutOfMemoryError": "free the GPU's memory, or choose another GPU",
    "No space left|disk.* is full": "free some space in the temporary folder, or set TMPDIR",
    "no kernel image|invalid device function": "install a build of torch that supports this GPU",
}


def examine(observer: Observer = SILENT) -> Checkup:
    checkup = Checkup(machine_facts())
    with scratch_folder() as scratch, contextlib.ExitStack() as cleanup:
        environment = {"TMPDIR": str(scratch), "TRITON_CACHE_DIR": str(scratch / "cache"), "TRITON_INTERPRET": "0"}
        environment["HSA_DISABLE_COREDUMP_ON_EXCEPTION"] = "1"
        first, second = Worker(environment, checks.__name__), Worker(environment, checks.__name__)
        for worker in (first, second):
            cleanup.callback(worker.stop)
        observer.note("Checking this machine ...")
        found = {"versions": _versions(first, checkup.facts)}
        if found["versions"].status != "failed":
            found |= _examine_gpu(first, second, scratch)
    skipped = Finding("skipped", "it needs torch and Triton" if len(found) == 1 else "it needs a GPU")
    checkup.checks = {name: _anonymous(found.get(name, skipped)) for name in NAMES}
    return checkup


def _versions(worker: Worker, facts: dict[str, str]) -> Finding:
    finding = _finding(worker.call(checks.check_versions, seconds=CHECK_SECONDS))
    if finding.status == "ok" and len(tritons := [name for name in TRITONS if name in facts]) > 1:
        detail = f"{finding.detail}; {' and '.join(tritons)} have overwritten each other's files"
        return Finding("limited", detail, "uninstall them, and install again the one that torch requires")
    return finding


def _examine_gpu(first: Worker, second: Worker, scratch: Path) -> dict[str, Finding]:
    outcome = first.call(checks.find_gpu, seconds=CHECK_SECONDS)
    gpu, arch = (_finding(outcome), None) if isinstance(outcome, Failure) else outcome
    found = {"GPU": gpu}
    if arch:
        found["timer"] = _timer(first, arch)
        found["telemetry"] = _optional(first.call(checks.check_telemetry, seconds=CHECK_SECONDS))
        # The two slow checks run side by side, since neither reports a time.
        first.submit(checks.check_profiler, arch, scratch / "profile", PROFILER_SECONDS, seconds=CHECK_SECONDS)
    found["tuning"] = _finding(
        (second if arch else first).call(checks.check_tuning, scratch / "out", seconds=CHECK_SECONDS)
    )
    if arch:
        found["profiler"] = _optional(first.result())
    return found


def _timer(worker: Worker, arch: str) -> Finding:
    """On AMD, tuning goes on by events where graphs fail."""
    by_graph = worker.call(checks.check_timer, True, seconds=CHECK_SECONDS)
    if not isinstance(by_graph, Failure):
        return by_graph
    worker.stop()
    if find_target(arch).vendor != "amd":
        return _finding(by_graph)
    by_events = _finding(worker.call(checks.check_timer, False, seconds=CHECK_SECONDS))
    if by_events.status == "failed":
        worker.stop()
        return by_events
    cure = "lowtune times by events instead; graphs are reported to fail on ROCm 7.1 and 7.2, so try another release"
    return Finding("limited", f"a HIP graph failed ({by_graph.message}); {by_events.detail}", cure)


def _finding(outcome: Finding | Failure) -> Finding:
    if isinstance(outcome, Finding):
        if outcome.cure != checks.REPORT_IT:
            return outcome
        message = outcome.detail
    else:
        message = outcome.message
    cures = (cure for pattern, cure in _CURES.items() if re.search(pattern, message))
    return Finding("failed", message, next(cures, checks.REPORT_IT))


def _optional(outcome: Finding | Failure) -> Finding:
    """For what tuning can do without."""
    return replace(_finding(outcome), status="limited") if isinstance(outcome, Failure) else outcome


def _anonymous(finding: Finding) -> Finding:
    """A message may hold a path, and that the user's name."""
    home = f"{Path.home()}/"
    return (
        finding
        if home == "//"
        else Finding(finding.status, *(each.replace(home, "~/") for each in (finding.detail, finding.cure)))
    )
