"""Whether lowtune ranks each slow kernel's true cause first, and whether following its advice gains.

python benchmarks/diagnosis.py [--profile] [NAME ...]

Both forms of a kernel are timed by Triton's do_bench, in alternation. With no GPU, nothing is timed.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import triton.testing
from commands import command
from slow_kernels import SLOW

from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.targets import Target

ROUNDS, ROUND_MS = 7, 30


def diagnosed(names: Sequence[str], with_counters: bool) -> dict[str, dict[str, Any]]:
    """Each one's first cause. Only `profile` diagnoses a binary that knobs have made slower."""
    program, found = Path(__file__).with_name("slow_kernels.py"), {}
    if plain := [name for name in names if not SLOW[name].knobs]:
        with tempfile.TemporaryDirectory() as out:
            flags = "--trials", 1, "--out", out, *["--profile"] * with_counters
            found = dict(zip(plain, command("tune", *flags, program, *plain), strict=True))
    for name in {*names} - found.keys():
        sets = [word for knob, value in SLOW[name].settings().items() for word in ("--set", f"{knob}={value}")]
        (found[name],) = command("profile", *sets, program, name)
    return {name: found[name]["diagnosis"][0] for name in names}


def timed(name: str, target: Target) -> list[float]:
    """Microseconds as it is, and with the advice followed."""
    calls = [SLOW[name].launch("cuda", is_cured).resolve(SLOW[name].settings(is_cured)) for is_cured in (False, True)]
    runs = [functools.partial(Variant(call, target).run, call) for call in calls]
    rounds = [
        [triton.testing.do_bench(run, warmup=ROUND_MS / 3, rep=ROUND_MS, return_mode="median") for run in runs]
        for _ in range(ROUNDS)
    ]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SLOW), help=", ".join(SLOW))
    parser.add_argument("--profile", action="store_true", help="let the diagnosis use the profiler's counters")
    asked = parser.parse_args()
    names, gpu, right, gains = asked.names, current_gpu(), 0, 0
    print("Kernel | True cause | Ranked first | Advice followed | Slow us | Cured us | Speedup")
    for name, first in diagnosed(names, asked.profile).items():
        slow = SLOW[name]
        is_advised = slow.advice in first["advice"]
        cure = ", ".join(f"`{key}={value}`" for key, value in slow.cure.items())
        cells = [f"`{name}`", slow.cause, first["cause"], cure if is_advised else f"{cure}, not in: {first['advice']}"]
        right += first["cause"] == slow.cause
        if gpu:
            before, after = timed(name, gpu.target)
            cells += [f"{before:.1f}", f"{after:.1f}", f"{before / after:.2f}x"]
            gains += is_advised and before > 1.02 * after
        print(*cells, sep=" | ", flush=True)
    outcome = f"following its advice gains over 2% in {gains}" if gpu else "nothing was timed"
    print(f"The true cause ranks first in {right} of {len(names)}, and {outcome}")


if __name__ == "__main__":
    main()
