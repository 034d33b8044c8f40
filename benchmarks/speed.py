"""Each kernel as shipped, with the best launch parameters, with lowtune's presets, and its limit.

python benchmarks/speed.py [--time S] [--out DIR] [--resume DIR] [--one-search] [WORKLOAD or SUITE ...]

Both searches get the same budget. Each time is then torch.profiler's, in the program, with the sides in alternation.
"""

import argparse
import contextlib
import functools
import itertools
import json
import shutil
import statistics
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from commands import command
from torch.profiler import ProfilerActivity, profile
from workloads import PEERS, SUITES, WORKLOADS, named

import lowtune
from lowtune.lowering.knobs import KNOBS
from lowtune.profiles.records import NEAR_LIMIT, Roofline

ROUNDS, CALLS = 5, 3
# One kernel with a fault of its own should not make the mean.
CAP = 3
Work = Callable[[], object]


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


def why_not_served(work: Work, kernel: str, presets: Path) -> str | None:
    """A launch that runs as shipped would pass for one that gains nothing."""
    try:
        with contextlib.ExitStack() as applied:
            for path in presets.glob(f"{kernel}-*.yaml"):
                applied.enter_context(lowtune.apply(path, strict=True))
            work()
    except lowtune.PresetError as error:
        return str(error)
    return None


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
    # lowtune's presets, and then any of launch parameters alone.
    folders: list[Path]


def kept(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def captured(names: Sequence[str], folder: Path) -> list[str]:
    """The run of each launch. A kernel's launches go to separate runs, so that each has a search of its own."""
    runs, seen = [], Counter[str]()
    for capture in command("capture", "--out", folder, Path(__file__).with_name("workloads.py"), *names):
        seen[capture["kernel"]] += 1
        runs.append(f"{seen[capture['kernel']]}")
        (folder / runs[-1]).mkdir(exist_ok=True)
        shutil.move(capture["folder"], folder / runs[-1])
    return runs


def tuned(names: Sequence[str], out: Path, searches: Mapping[str, Sequence[object]]) -> list[Tuned]:
    """In the program's order. `searches` has each one's flags."""
    runs, results = kept(out / "runs.json", lambda: captured(names, out / "captures")), {}
    for search, run in itertools.product(searches, sorted({*runs})):
        words = *searches[search], "--out", out / f"{search}-{run}", out / "captures" / run
        results.setdefault(run, kept(out / f"{search}-{run}.json", functools.partial(command, "tune", *words)))
    return [Tuned(results[run].pop(0), [out / f"{search}-{run}" for search in searches]) for run in runs]


def rows(name: str, queue: list[Tuned]) -> Iterator[list[float]]:
    """Prints the workload's, from the head of the queue. Gives each one's speedups over its rivals."""
    launches = [queue.pop(0) for kernel in kernel_us(WORKLOADS[name]) if queue and queue[0].result["kernel"] == kernel]
    folders = dict.fromkeys([None, *(folder for each in launches for folder in each.folders)])
    rounds, peers = [], []
    for _ in range(ROUNDS):
        rounds.append({folder: kernel_us(WORKLOADS[name], folder) for folder in folders})
        peers += [peer_us(PEERS[name][1], rounds[0][None])] if name in PEERS else []
    for result, own in launches:
        kernel = result["kernel"]
        best, *rivals = (statistics.median(each[side][kernel] for each in rounds) for side in (own[0], None, *own[1:]))
        least, peer = (statistics.median(peers), PEERS[name][0]) if peers else limit(result)
        cells = [*(f"{each:.1f}" for each in (*rivals, best)), f"{least:.1f} ({peer})", f"{least / best:.2f}"]
        changes = " ".join(f"{key}={value}" for key, value in result["changes"].items())
        by = f"`{changes}`" if changes else result["verdict"]
        print(f"{name} `{kernel}`", *cells, f"{result['seconds']:.0f} s", by, sep=" | ", flush=True)
        if changes and (reason := why_not_served(WORKLOADS[name], kernel, own[0])):
            print(f"  {reason}")
        for cause in result["diagnosis"][:2] if least / best < NEAR_LIMIT else ():
            print(f"  {cause['cause']}: {cause['evidence']}")
        yield [min(CAP, each / best) for each in rivals]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join([*SUITES, *WORKLOADS]))
    parser.add_argument("--time", type=float, help="seconds of each search; default: lowtune's")
    parser.add_argument("--out", type=Path, default=Path("lowtune-out"), help="for the presets and reports")
    parser.add_argument("--resume", type=Path, metavar="DIR", help="an earlier run's folder, whose searches are kept")
    parser.add_argument("--one-search", action="store_true", help="leave out the search of launch parameters")
    asked = parser.parse_args()
    names = named(asked.workloads)
    if not torch.cuda.is_available():
        sys.exit("the benchmark needs a GPU")
    asked.out.mkdir(parents=True, exist_ok=True)
    out = asked.resume or Path(tempfile.mkdtemp(prefix="speed-", dir=asked.out))
    # Each gets the whole budget, as if it were a program by itself.
    (out / "even.yaml").write_text("weigh_time: off")
    flags = ["--config", out / "even.yaml", *(["--time", asked.time] if asked.time else [])]
    stock = [word for name in KNOBS if name not in ("num_warps", "num_stages") for word in ("--set", f"{name}=auto")]
    queue = tuned(names, out, {"lowtune": flags} | ({} if asked.one_search else {"launch": [*flags, *stock]}))
    warnings.simplefilter("ignore")
    rivals = ["Baseline", "Launch parameters"][: 1 if asked.one_search else 2]
    print("Kernel", *rivals, "lowtune | Limit | Of the limit | Tuned in | Settings", sep=" | ")
    gains = defaultdict(list)
    for name in names:
        gains[next(each for each in SUITES if name in SUITES[each])] += rows(name, queue)
    for suite, each in gains.items():
        means = zip(map(statistics.geometric_mean, zip(*each, strict=True)), rivals, strict=True)
        print(
            f"{suite}, {len(each)} launches:", ", ".join(f"{mean:.2f}x over {rival.lower()}" for mean, rival in means)
        )
    print(f"The captures, presets and reports are in {out}")


if __name__ == "__main__":
    main()
