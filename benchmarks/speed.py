"""Each kernel as shipped, with the best launch parameters, with lowtune's winner, and its limit.

python benchmarks/speed.py [--time S] [--out DIR] [WORKLOAD ...]

Both searches get the same budget. All four are then timed by Triton's do_bench, in alternation. The table
comes once both have ended, so name fewer workloads for a shorter run.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton.testing
from workloads import WORKLOADS

from lowtune.capture.store import Capture, find_captures
from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import Target
from lowtune.profiles.records import NEAR_LIMIT

ROUNDS, ROUND_MS = 7, 30
# One kernel with a fault of its own should not make the mean.
CAP = 3
Run = Callable[[], object]


def lowtune(*words: object) -> Any:
    command = [sys.executable, "-P", "-m", "lowtune", str(words[0]), "--json", *map(str, words[1:])]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def limit(kernel: str, arguments: dict[str, Any], roofline: dict[str, Any]) -> tuple[str, Run]:
    if kernel == "gemm":
        return "cuBLAS", functools.partial(torch.matmul, arguments["Left"], arguments["Right"], out=arguments["Out"])
    if kernel == "causal_attention":
        inputs = [arguments[name][None] for name in "QKV"]
        return "torch", functools.partial(torch.nn.functional.scaled_dot_product_attention, *inputs, is_causal=True)
    work = roofline["work"]
    source, sink = torch.randn(2, (work["bytes_read"] + work["bytes_written"]) // 2048 * 256, device="cuda")
    return "copy", functools.partial(sink.copy_, source)


def timed(capture: Capture, results: list[dict[str, Any]], target: Target) -> tuple[list[float], str]:
    """Microseconds as shipped, for each result's winner and for the limit; and the limit's name."""
    launch = capture.launch_on([content.cuda() for content in capture.read_storages()])
    calls = [launch.resolve(capture.manifest.shipped | each) for each in ({}, *(each["config"] for each in results))]
    name, peer = limit(capture.manifest.kernel, calls[0].arguments, results[-1]["roofline"])
    runs = [*(functools.partial(Variant(call, target).run, call) for call in calls), peer]
    rounds = [
        [triton.testing.do_bench(run, warmup=ROUND_MS / 3, rep=ROUND_MS, return_mode="median") for run in runs]
        for _ in range(ROUNDS)
    ]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)], name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--time", type=float, help="seconds of each search; default: lowtune's")
    parser.add_argument("--out", type=Path, default=Path("lowtune-out"), help="for the presets and reports")
    asked = parser.parse_args()
    if (gpu := current_gpu()) is None:
        sys.exit("the benchmark needs a GPU")
    asked.out.mkdir(parents=True, exist_ok=True)
    budget = ["--time", asked.time] if asked.time else []
    stock = [word for name in KNOBS if name not in ("num_warps", "num_stages") for word in ("--set", f"{name}=auto")]
    # A folder's presets would give its next search a head start.
    out = Path(tempfile.mkdtemp(prefix="speed-", dir=asked.out))
    with tempfile.TemporaryDirectory(dir=out) as folder:
        lowtune("capture", "--out", folder, Path(__file__).with_name("workloads.py"), *asked.workloads)
        tuned = lowtune("tune", *budget, "--out", out / "lowtune", folder)
        launch_only = lowtune("tune", *budget, *stock, "--out", out / "launch", folder)
        print("Kernel | Shipped us | Launch parameters | lowtune | Limit | Of the limit | Tuned in | By")
        gains = []
        for capture, *results in zip(find_captures(Path(folder)), launch_only, tuned, strict=True):
            if reason := next((each["reason"] for each in results if each["verdict"] == "not tuned"), None):
                print(f"`{capture.manifest.kernel}` | not tuned: {reason}")
                continue
            (shipped, launch, best, peer), peer_name = timed(capture, results, gpu.target)
            result = results[-1]
            shapes = [text.partition(" strides")[0] for text in map(str, result["arguments"].values()) if "[" in text]
            cells = [
                f"{shipped:.1f}",
                f"{launch:.1f}",
                f"{best:.1f}",
                f"{peer:.1f} ({peer_name})",
                f"{peer / best:.2f}",
            ]
            changes = ", ".join(f"`{name}={value}`" for name, value in result["changes"].items()) or result["verdict"]
            print(
                f"`{result['kernel']}` {shapes[0]}",
                *cells,
                f"{result['seconds']:.0f} s",
                changes,
                sep=" | ",
                flush=True,
            )
            for cause in result["diagnosis"][:2] if peer / best < NEAR_LIMIT else ():
                print(f"  {cause['cause']}: {cause['evidence']}")
            if "liger_kernel" in capture.kernel.fn.__code__.co_filename:
                gains.append((min(CAP, shipped / best), min(CAP, launch / best)))
    if gains:
        over_shipped, over_launch = map(statistics.geometric_mean, zip(*gains, strict=True))
        print(f"Liger's {len(gains)}: {over_shipped:.2f}x over shipped, {over_launch:.2f}x over launch parameters")


if __name__ == "__main__":
    main()
