"""What presets cost on the host: `python benchmarks/launch_cost.py`. Needs a GPU."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl
import yaml
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

import lowtune
from lowtune.files import dump_yaml
from lowtune.launch import gpu
from lowtune.launch.identity import source_hash
from lowtune.lowering.triton_compat.environment import compiler_versions

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZE, LAUNCHES, ROUNDS = 1024, 500, 41
IMPORTING = """
import sys, time, torch, triton
started = time.perf_counter()
import lowtune
lowtune.apply("liger")
print(time.perf_counter() - started)
"""


@triton.jit
def add(X, Y, Out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, tl.load(X + at, at < n) + tl.load(Y + at, at < n), at < n)


@triton.jit
def subtract(X, Y, Out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, tl.load(X + at, at < n) - tl.load(Y + at, at < n), at < n)


autotuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (512, 1024)], key=["n"])(add)


def write_preset(path: Path) -> None:
    """A made-up one: which binary runs does not matter to the host."""
    present = gpu.current_gpu()
    assert present is not None
    arguments = dict.fromkeys(("X", "Y", "Out"), f"float32[128..{8 * SIZE} by 16] strides [1]") | {"n": "any int"}
    common = {"knobs": {"vector_width": 64}, "evidence": {"kind": "measured"}}
    entries = [
        {"match": {"arguments": arguments | {"BLOCK": 1024}, "grid": ["1..8", 1, 1]}, **common},
        {"match": {"arguments": arguments, "grid": ["1..8", 1, 1]}, "constexprs": {"BLOCK": 1024}, **common},
    ]
    header = {"format": 1, "kernel": "add", "source_hash": source_hash(add), "gpu": present.model, "arch": present.arch}
    path.write_text(dump_yaml(header | compiler_versions(present.arch) | {"entries": entries}))


def compiled_launch(folder: Path, x: torch.Tensor) -> Callable[[], Any]:
    """One of Inductor's kernels, as its graph launches it. A preset with a made-up knob goes in the folder."""
    compiled, launches, run = torch.compile(lambda x: x.sin() + 1), [], CachingAutotuner.run
    with mock.patch.object(
        CachingAutotuner, "run", lambda *args, **rest: launches.append((args, rest)) or run(*args, **rest)
    ):
        compiled(x)
    lowtune.tune(lambda: compiled(x), out=folder, trials=1)
    for path in folder.glob("triton_*.yaml"):
        preset = yaml.safe_load(path.read_text())
        preset["entries"][0]["knobs"]["store_cache"] = "cs"
        path.write_text(dump_yaml(preset))
    (kernel, *args), rest = launches[-1]
    return lambda: kernel.run(*args, **rest)


def microseconds(launch: Callable[[], Any]) -> float:
    launch()
    torch.get_device_module(DEVICE).synchronize()
    started = time.perf_counter()
    for _ in range(LAUNCHES):
        launch()
    return (time.perf_counter() - started) / LAUNCHES * 1e6


def main() -> None:
    x, y, out = (torch.ones(SIZE, device=DEVICE) for _ in range(3))
    fresh, longer = itertools.count(SIZE + 1, 2), [torch.ones(16 * SIZE, device=DEVICE) for _ in range(3)]
    launches = {
        "an integer that is new each time": lambda: add[(1,)](x, y, out, next(fresh), BLOCK=1024),
        "one that matches no entry": lambda: add[(1,)](*longer, next(fresh), BLOCK=1024),
        "plain JIT": lambda: add[(1,)](x, y, out, SIZE, BLOCK=1024),
        "plain JIT, with a grid function": lambda: add[lambda meta: (SIZE // meta["BLOCK"],)](
            x, y, out, SIZE, BLOCK=1024
        ),
        "triton.autotune": lambda: autotuned[lambda meta: (SIZE // meta["BLOCK"],)](x, y, out, SIZE),
        "a kernel with no preset": lambda: subtract[(1,)](x, y, out, SIZE, BLOCK=1024),
    }
    warnings.simplefilter("ignore", lowtune.PresetWarning)
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        write_preset(Path(folder, "add.yaml"))
        launches["a kernel of torch.compile"] = compiled_launch(Path(folder), x)
        for is_applied in (False, True) * ROUNDS:
            with lowtune.apply(folder) if is_applied else nullcontext():
                for name, launch in launches.items():
                    times[name, is_applied].append(microseconds(launch))
    print("Microseconds a launch | stock | presets applied")
    for name in launches:
        print(name, *(f"{statistics.median(times[name, on]):.2f}" for on in (False, True)), sep=" | ")
    seconds = [float(subprocess.check_output([sys.executable, "-P", "-c", IMPORTING])) for _ in range(3)]
    print(f"Importing lowtune and applying `liger`: {1000 * statistics.median(seconds):.0f} ms")


if __name__ == "__main__":
    main()
