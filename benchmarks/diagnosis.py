"""Whether `lowtune profile` ranks each slow kernel's true cause first, and whether following its advice gains.

python benchmarks/diagnosis.py [NAME ...]

Both forms of a kernel are timed by Triton's do_bench, in alternation. With no GPU, nothing is timed.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import triton.testing
from slow_kernels import SLOW

from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.targets import Target

ROUNDS, ROUND_MS = 7, 30


def diagnosed(name: str) -> list[dict[str, Any]]:
    sets = [word for knob, value in SLOW[name].settings().items() for word in ("--set", f"{knob}={value}")]
    program = str(Path(__file__).with_name("slow_kernels.py"))
    command = [sys.executable, "-P", "-m", "lowtune", "profile", "--json", *sets, program, name]
    (launch,) = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return [*launch["diagnosis"]]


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
    names, gpu, right, gains = parser.parse_args().names, current_gpu(), 0, 0
    print("Kernel | True cause | Ranked first | Advice followed | Slow us | Cured us | Speedup")
    for name in names:
        slow, first = SLOW[name], diagnosed(name)[0]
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
