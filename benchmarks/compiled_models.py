"""Inductor's default, its coordinate descent and a default `lowtune tune`, on compiled training steps.

python benchmarks/compiled_models.py [--out DIR] [MODEL ...]

Each time is torch.profiler's, in the program: the median of a few rounds, taken in alternation. Inductor's cache is
filled before lowtune's time is taken. Needs a GPU, transformers and timm.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from compiled_step import MODELS

PROGRAM, LOWTUNE = Path(__file__).with_name("compiled_step.py").resolve(), (sys.executable, "-P", "-m", "lowtune")
WAYS, ROUNDS = ("default", "descent", "lowtune"), 3


def started(out: Path, name: str, way: str) -> subprocess.Popen[str]:
    prefix = (*LOWTUNE, "run", "--presets", out / name, "--") if way == "lowtune" else ()
    variables = os.environ | {"TORCHINDUCTOR_COORDINATE_DESCENT_TUNING": str(int(way == "descent"))}
    command = [*prefix, sys.executable, PROGRAM, name, out / f"{name}-{way}.pt"]
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_all(out: Path, names: Sequence[str], ways: Sequence[str], rounds: int) -> None:
    """The programs start side by side, and are then profiled one at a time."""
    programs = [started(out, name, way) for name in names for way in ways]
    for asked in range(1 + rounds):
        for program in programs:
            if asked:
                print(file=program.stdin, flush=True)
            if "waiting\n" not in (program.stdout or ()):
                sys.exit(f"failed: {program.args}")
    for program in programs:
        program.communicate()


def tuned(out: Path, name: str) -> float:
    """The seconds that the whole command takes."""
    start = time.monotonic()
    subprocess.run([*LOWTUNE, "tune", "--out", out / name, PROGRAM, name], check=True, stdout=sys.stderr)
    return time.monotonic() - start


def total_us(found: dict[str, Any], prefix: str) -> float:
    return statistics.median(
        sum(time_us for kernel, time_us in each.items() if kernel.startswith(prefix)) for each in found["rounds"]
    )


def row(out: Path, name: str, seconds: float) -> list[float]:
    """The speedups of coordinate descent and of lowtune: on the generated kernels, and then on the step."""
    default, *others = (torch.load(out / f"{name}-{way}.pt") for way in WAYS)
    speedups = [total_us(default, prefix) / total_us(each, prefix) for prefix in ("triton_", "") for each in others]
    errors = [(each["gradients"] - default["gradients"]).norm() / default["gradients"].norm() for each in others]
    kernels = sum(kernel.startswith("triton_") for kernel in default["rounds"][0])
    times = f"{total_us(default, 'triton_') / 1000:.2f} of {total_us(default, '') / 1000:.2f} ms"
    figures = [f"{kernels}", times, f"{seconds:.0f} s", *(f"{each:.3f}x" for each in speedups)]
    losses = ", ".join(f"{each['loss']:.5g}" for each in (default, *others))
    print(name, *figures, losses, *(f"{each:.1e}" for each in errors), sep=" | ", flush=True)
    return speedups


def table(out: Path, seconds: dict[str, float]) -> None:
    print("Model | Kernels | Their time | Tuning | Generated: descent | lowtune | Step: descent | lowtune", end=" | ")
    print("Losses | Gradients' distance from the default's: descent | lowtune")
    rows = [row(out, *each) for each in seconds.items()]
    means = (f"{statistics.geometric_mean(each):.3f}x" for each in zip(*rows, strict=True))
    print("Geometric mean | | |", *means, sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*MODELS], help=", ".join(MODELS))
    parser.add_argument("--out", type=Path, default=Path("lowtune-out"), help="for the presets and reports")
    asked = parser.parse_args()
    asked.out.mkdir(parents=True, exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix="compiled-", dir=asked.out)).resolve()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(out / "inductor")
    run_all(out, asked.names, WAYS[:2], 0)
    seconds = {name: tuned(out, name) for name in asked.names}
    run_all(out, asked.names, WAYS, ROUNDS)
    table(out, seconds)


if __name__ == "__main__":
    main()
