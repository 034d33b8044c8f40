"""The same configurations of examples/gemm.py under triton.autotune and under lowtune, from a cold cache.

python benchmarks/against_autotune.py [--parallel-only]

Each side's time is that of its whole command. The winners are then timed by do_bench, in alternation.
"""

import argparse
import functools
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton
import triton.testing

from lowtune.lowering.knobs import KNOBS

SPACE = {
    "TILE_M": [128, 64, 256],
    "TILE_N": [128, 64, 256],
    "TILE_K": [64, 32, 128],
    "num_warps": [8, 4],
    "num_stages": [3, 2, 4, 5],
}
SIZE, ROUNDS, CORES = 4096, 7, len(os.sched_getaffinity(0))
GEMM = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "gemm.py"))["gemm"].fn


def multiply(kernel: Any, tensors: list[torch.Tensor], **settings: int) -> None:
    def grid(meta: dict[str, int]) -> tuple[int, int]:
        return SIZE // meta["TILE_M"], SIZE // meta["TILE_N"]

    kernel[grid](*tensors, SIZE, SIZE, SIZE, **settings)


def tensors() -> list[torch.Tensor]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return [torch.randn(SIZE, SIZE, device=device, dtype=torch.float16) for _ in range(3)]


def autotune(count: int, is_parallel: bool) -> None:
    """Launches under Triton's autotuner with the first configurations, and prints its pick."""
    rows = itertools.islice(itertools.product(*SPACE.values()), count)
    configs = [triton.Config(dict(zip(SPACE, tiles, strict=False)), warps, stages) for *tiles, warps, stages in rows]
    kernel, arguments = triton.autotune(configs, key=[])(GEMM), tensors()
    if is_parallel:
        with ThreadPoolExecutor(CORES) as threads, triton.AsyncCompileMode(threads):
            kernel.warmup(*arguments, SIZE, SIZE, SIZE, grid=(1,))
    multiply(kernel, arguments)
    print(json.dumps({name: kernel.best_config.all_kwargs()[name] for name in SPACE}))


def cold(*words: object) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as folder:
        started, environment = time.monotonic(), {**os.environ, "TRITON_CACHE_DIR": folder}
        command = [sys.executable, "-P", *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE)
        return time.monotonic() - started, json.loads(done.stdout)


def main(rivals: dict[str, list[str]]) -> None:
    count, program = len([*itertools.product(*SPACE.values())]), Path(__file__).resolve()
    flags = [word for name, values in SPACE.items() for word in ("--space", f"{name}={','.join(map(str, values))}")]
    flags += [word for name in KNOBS if name not in SPACE for word in ("--set", f"{name}=auto")]
    # So that the space ends the search, and no budget does.
    flags += ["--time", "3600", "--trials", str(2 * count)]
    ours, (result,) = cold("-m", "lowtune", "tune", "--json", *flags, program, "--configs", 1)
    sides = {"lowtune": (ours, result["config"])}
    sides |= {name: cold(program, "--configs", count, *words) for name, words in rivals.items()}
    arguments = tensors()
    runs = [functools.partial(multiply, GEMM, arguments, **pick) for _, pick in sides.values()]
    rounds = [[1000 * triton.testing.do_bench(run, return_mode="median") for run in runs] for _ in range(ROUNDS)]
    print(f"{count} configurations, on {CORES} cores")
    for (name, (seconds, pick)), times in zip(sides.items(), zip(*rounds, strict=True), strict=True):
        print(f"{name}: {seconds:.1f} s ({seconds / ours:.1f}x); {statistics.median(times):.1f} us with {pick}")
    statuses = Counter(trial["status"] for trial in result["history"])
    print(f"lowtune's search took {result['seconds']} s, and its trials were {dict(statuses)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parallel-only", action="store_true", help="leave out the rival that takes minutes")
    parser.add_argument("--configs", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--parallel", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.configs:
        autotune(asked.configs, asked.parallel)
    else:
        serial = {} if asked.parallel_only else {"triton.autotune": []}
        main({"triton.autotune under AsyncCompileMode": ["--parallel"], **serial})
