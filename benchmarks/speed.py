"""Each kernel as shipped, with the best launch parameters, with lowtune's presets, and its limit.

python benchmarks/speed.py [--time S] [--out DIR] [WORKLOAD or SUITE ...]

Both searches get the same budget. Each time is then torch.profiler's, in the program, with the sides in alternation.
"""

import argparse
import contextlib
import functools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile
from workloads import PEERS, SUITES, WORKLOADS, named

import lowtune
from lowtune.lowering.knobs import KNOBS
from lowtune.profiles.records import NEAR_LIMIT, Roofline

ROUNDS, CALLS = 5, 3
# One kernel with a fault of its own should not make the mean.
CAP = 3
Work = Callable[[], object]


def command(*words: object) -> Any:
    line = [sys.executable, "-P", "-m", "lowtune", str(words[0]), "--json", *map(str, words[1:])]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def kernel_us(work: Work, presets: Path | None = None) -> Counter[str]:
    """By kernel, in the order of their launches. A first call compiles, and runs the author's autotuner."""
    with lowtune.apply(presets) if presets else contextlib.nullcontext():
        work()
        torch.cuda.synchronize()
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for _ in range(CALLS):
                work()
            torch.cuda.synchronize()
    times = Counter[str]()
    for event in sorted(profiler.events(), key=lambda event: event.time_range.start):
        times[event.name] += event.device_time / CALLS
    return times


def peer_us(work: Work, own: Counter[str]) -> float:
    """Of the kernels that it runs and the workload does not. The others make the inputs."""
    return sum(time_us for kernel, time_us in kernel_us(work).items() if kernel not in own)


def copy(count: int) -> None:
    # Unlike `copy_`, this is a kernel, and it moves the same bytes.
    torch.randn(count, device="cuda").neg()


def limit(result: dict[str, Any]) -> tuple[float, str]:
    if not result["roofline"]:
        return 0, "not known"
    roofline = Roofline.model_validate(result["roofline"])
    if roofline.limit != "memory":
        return roofline.floors_us[roofline.limit], "roofline"
    count = roofline.bytes_moved // 8
    making = kernel_us(lambda: torch.randn(count, device="cuda"))
    return statistics.median(peer_us(functools.partial(copy, count), making) for _ in range(ROUNDS)), "copy"


class Tuned(NamedTuple):
    result: dict[str, Any]
    # The presets of launch parameters alone, and lowtune's.
    folders: tuple[Path, Path]


def tuned(names: Sequence[str], out: Path, flags: Sequence[object]) -> list[Tuned]:
    """In the program's order. A kernel's launches go to separate runs, so that each has a search of its own."""
    stock = [word for name in KNOBS if name not in ("num_warps", "num_stages") for word in ("--set", f"{name}=auto")]
    with tempfile.TemporaryDirectory(dir=out) as folder:
        runs, seen = [], Counter[str]()
        for capture in command("capture", "--out", folder, Path(__file__).with_name("workloads.py"), *names):
            seen[capture["kernel"]] += 1
            runs.append(f"{seen[capture['kernel']]}")
            Path(folder, runs[-1]).mkdir(exist_ok=True)
            shutil.move(capture["folder"], Path(folder, runs[-1]))
        results = {run: command("tune", *flags, "--out", out / run, Path(folder, run)) for run in sorted({*runs})}
        for run in results:
            command("tune", *flags, *stock, "--out", out / f"{run}-launch", Path(folder, run))
    return [Tuned(results[run].pop(0), (out / f"{run}-launch", out / run)) for run in runs]


def row(name: str, result: dict[str, Any], folders: Sequence[Path]) -> tuple[float, float]:
    """Gives the speedups over the kernel as shipped, and over the best launch parameters."""
    kernel, rounds, peers = result["kernel"], [], []
    for _ in range(ROUNDS):
        rounds.append([kernel_us(WORKLOADS[name], folder) for folder in (None, *folders)])
        peers += [peer_us(PEERS[name][1], rounds[0][0])] if name in PEERS else []
    shipped, launch, best = (statistics.median(each[kernel] for each in side) for side in zip(*rounds, strict=True))
    least, peer = (statistics.median(peers), PEERS[name][0]) if peers else limit(result)
    cells = [*(f"{each:.1f}" for each in (shipped, launch, best)), f"{least:.1f} ({peer})", f"{least / best:.2f}"]
    changes = " ".join(f"{key}={value}" for key, value in result["changes"].items())
    by = f"`{changes}`" if changes else result["reason"] or result["verdict"]
    print(f"{name} `{kernel}`", *cells, f"{result['seconds']:.0f} s", by, sep=" | ", flush=True)
    for cause in result["diagnosis"][:2] if least / best < NEAR_LIMIT else ():
        print(f"  {cause['cause']}: {cause['evidence']}")
    return min(CAP, shipped / best), min(CAP, launch / best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join([*SUITES, *WORKLOADS]))
    parser.add_argument("--time", type=float, help="seconds of each search; default: lowtune's")
    parser.add_argument("--out", type=Path, default=Path("lowtune-out"), help="for the presets and reports")
    asked = parser.parse_args()
    names = named(asked.workloads)
    if not torch.cuda.is_available():
        sys.exit("the benchmark needs a GPU")
    asked.out.mkdir(parents=True, exist_ok=True)
    # Each gets the whole budget, as if it were a program by itself.
    (out := Path(tempfile.mkdtemp(prefix="speed-", dir=asked.out))).joinpath("even.yaml").write_text("weigh_time: off")
    queue = tuned(names, out, ["--config", out / "even.yaml", *(["--time", asked.time] if asked.time else [])])
    warnings.simplefilter("ignore")
    print("Kernel | Baseline | Launch parameters | lowtune | Limit | Of the limit | Tuned in | Settings")
    gains = defaultdict(list)
    for name in names:
        for kernel in kernel_us(WORKLOADS[name]):
            if queue and queue[0].result["kernel"] == kernel:
                gains[next(each for each in SUITES if name in SUITES[each])].append(row(name, *queue.pop(0)))
    for suite, each in gains.items():
        shipped, launch = map(statistics.geometric_mean, zip(*each, strict=True))
        print(f"{suite}, {len(each)} launches: {shipped:.2f}x over shipped, {launch:.2f}x over launch parameters")


if __name__ == "__main__":
    main()
