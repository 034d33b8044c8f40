"""Inductor's default, its coordinate descent and a default `lowtune tune`, on compiled training steps.

python benchmarks/compiled_models.py [MODEL ...]

Each time is torch.profiler's, in the program. Needs a GPU, transformers and timm.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from compiled_step import MODELS

PROGRAM, LOWTUNE = Path(__file__).with_name("compiled_step.py").resolve(), (sys.executable, "-P", "-m", "lowtune")


def measured(folder: Path, name: str, way: str, *prefix: str, **variables: str) -> dict[str, Any]:
    file = folder / f"{way}.pt"
    subprocess.run([*prefix, sys.executable, PROGRAM, name, file], cwd=folder, env=os.environ | variables, check=True)
    found: dict[str, Any] = torch.load(file)
    generated = sum(time_us for kernel, time_us in found["times"].items() if kernel.startswith("triton_"))
    return found | {"generated": generated, "step": sum(found["times"].values())}


def row(name: str, folder: Path) -> list[float]:
    """The speedups of coordinate descent and of lowtune: on the generated kernels, and then on the step."""
    cache, started = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}, time.monotonic()
    subprocess.run([*LOWTUNE, "tune", PROGRAM, name], cwd=folder, env=os.environ | cache, check=True, stdout=sys.stderr)
    seconds = time.monotonic() - started
    default = measured(folder, name, "default", **cache)
    tuned = measured(folder, name, "tuned", *LOWTUNE, "run", "--presets", "lowtune-out", "--", **cache)
    descent = measured(folder, name, "descent", TORCHINDUCTOR_COORDINATE_DESCENT_TUNING="1", **cache)
    speedups = [default[part] / each[part] for part in ("generated", "step") for each in (descent, tuned)]
    errors = [
        (each["gradients"] - default["gradients"]).norm() / default["gradients"].norm() for each in (descent, tuned)
    ]
    kernels = sum(kernel.startswith("triton_") for kernel in default["times"])
    figures = [f"{kernels}", f"{seconds:.0f} s", *(f"{each:.3f}x" for each in speedups)]
    losses = f"{default['loss']:.4f}, {tuned['loss']:.4f}"
    print(name, *figures, losses, *(f"{each:.1e}" for each in errors), sep=" | ", flush=True)
    return speedups


def main(names: list[str]) -> None:
    print("Model | kernels | tuning | generated: descent | lowtune | step: descent | lowtune", end=" | ")
    print("loss: default, lowtune | gradients' distance from the default's: descent | lowtune")
    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row(name, Path(folder)))
    print(
        "Geometric mean | |",
        *(f"{statistics.geometric_mean(each):.3f}x" for each in zip(*rows, strict=True)),
        sep=" | ",
    )


if __name__ == "__main__":
    main(sys.argv[1:] or [*MODELS])
