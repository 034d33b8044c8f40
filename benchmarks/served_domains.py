"""Draws launches from the ranges of presets for Liger's kernels, and checks and times each against stock.

python benchmarks/served_domains.py [PRESETS]

Needs a GPU and liger-kernel 0.8.7.
"""

import functools
import multiprocessing
import random
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from liger_families import run

import lowtune
from lowtune.frontends.interface import run_as_shipped
from lowtune.launch.signature import Dimension, Size, TensorSpec
from lowtune.presets.store import read_presets

# Only draws that an entry serves count: one may have constexprs that no entry has.
DRAWS, BATCH, SLOWER, WORKERS = 1000, 350, 1.03, 12
ROUNDS, MORE_ROUNDS = 3, 25
# Of bf16. The most is 2.5 GiB; larger launches are left out of the parallel pass, which only fills Triton's cache.
MOST_ELEMENTS, WARM_ELEMENTS = 5 * 2**28, 2**26


class Case(NamedTuple):
    kernel: str
    rows: int
    width: int

    def results(self) -> list[torch.Tensor]:
        name = next(each for each in ("rms_norm", "layer_norm", "cross_entropy") if each in self.kernel)
        return run(name, values(self.rows * self.width > WARM_ELEMENTS)[: self.rows * self.width].view(self.rows, -1))


@functools.cache
def values(is_large: bool) -> torch.Tensor:
    return torch.randn(MOST_ELEMENTS if is_large else WARM_ELEMENTS, device="cuda", dtype=torch.bfloat16)


def drawn(size: Size, chance: random.Random) -> int:
    if not isinstance(size, Dimension):
        return size
    low, high = -(-size.low // size.divisor), size.high // size.divisor
    return size.divisor * chance.choice([low, high, *[round(low * (high / low) ** chance.random())] * 14])


def cases_of(presets: str, chance: random.Random) -> list[Case]:
    ranges, cases = [], set()
    for preset in read_presets(Path(presets)):
        for entry in (each for each in preset.entries if each.match.has_ranges and each.settings):
            first = next(each for each in entry.match.arguments.values() if isinstance(each, TensorSpec))
            ranges.append((preset.kernel, first.shape))
    while len(cases) < BATCH:
        kernel, shape = chance.choice(ranges)
        if (case := Case(kernel, *(drawn(size, chance) for size in shape))).rows * case.width <= MOST_ELEMENTS:
            cases.add(case)
    return sorted(cases, key=lambda each: (each.kernel, each.width, each.rows))


def prepare(presets: str) -> None:
    # The backward pass must stay on this thread, for `run_as_shipped`.
    torch.autograd.set_multithreading_enabled(False)
    lowtune.apply(presets, strict=True)


def agrees(case: Case) -> bool | None:
    """None if no entry serves it."""
    try:
        pairs = zip(run_as_shipped(case.results), case.results(), strict=True)
    except lowtune.PresetError:
        return None
    return all(bool((stock - ours).abs().max() <= stock.abs().max() / 64) for stock, ours in pairs)


def time_ratios(cases: Sequence[Case], rounds: int) -> dict[Case, float]:
    """Tuned over stock, by the medians of the kernel's own times."""
    ratios = {}
    for kernel in sorted({case.kernel for case in cases}):
        own = [case for case in cases if case.kernel == kernel]
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for case in own:
                for _ in range(rounds):
                    run_as_shipped(case.results)
                    case.results()
            torch.cuda.synchronize()
        # Liger picks one of two kernels for a norm, by its size.
        events = (each for each in profile.profiler.kineto_results.events() if each.name().endswith(kernel[-22:]))
        times = [each.duration_ns() for each in sorted(events, key=lambda each: each.start_ns())]
        assert len(times) == 2 * rounds * len(own), kernel
        for number, case in enumerate(own):
            part = times[2 * rounds * number :][: 2 * rounds]
            ratios[case] = statistics.median(part[1::2]) / statistics.median(part[::2])
    return ratios


def main(presets: str) -> None:
    chance, verdicts, unserved = random.Random(0), {}, Counter[str]()
    with multiprocessing.get_context("spawn").Pool(WORKERS, prepare, [presets]) as pool:
        prepare(presets)
        while len(verdicts) < DRAWS:
            cases = cases_of(presets, chance)
            pool.map(agrees, [case for case in cases if case.rows * case.width <= WARM_ELEMENTS], chunksize=10)
            verdicts |= {case: verdict for case in cases if (verdict := agrees(case)) is not None}
            unserved.update(case.kernel for case in cases if case not in verdicts)
            torch.cuda.empty_cache()
    print("Served:", dict(Counter(case.kernel for case in verdicts)), "\nNot served:", dict(unserved))
    cases, wrong = [*verdicts], [case for case in verdicts if not verdicts[case]]
    print(f"{len(cases) - len(wrong)} of {len(cases)} launches agree with stock", *wrong, sep="\n")
    ratios = time_ratios(cases, ROUNDS)
    ratios |= time_ratios([case for case in cases if ratios[case] > SLOWER], MORE_ROUNDS)
    slower = [f"{case}: {ratio:.3f}" for case, ratio in ratios.items() if ratio > SLOWER]
    print(f"Geometric mean: {1 / statistics.geometric_mean(ratios.values()):.2f}x")
    print(
        f"{len(slower)} take over {SLOWER} times stock's time; the worst {max(ratios.values()):.3f}", *slower, sep="\n"
    )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "liger")
