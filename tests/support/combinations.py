"""Seeded random combinations of knobs over the zoo. They run in workers, since a compiler or a kernel may crash."""

import functools
import os
import random
from dataclasses import dataclass, replace
from pathlib import Path

from lowtune.launch.call import Variant
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knobs.registry import find_knob
from lowtune.lowering.resources import find_resources
from lowtune.lowering.targets import TARGETS
from lowtune.workers.compiling import build_job
from lowtune.workers.process import Failure, Worker, finished
from support.compiling import compiled, job_of, resolved, surveyed
from support.zoo import CASES, make_case

SHAPES = ("even", "masked", "ragged")
# Triton specialises both of a pair alike, so one binary serves them.
OTHER_SHAPE = {"even": "masked", "masked": "even", "ragged": "odd"}
REWRITES = ("program_fusion", "index_split", "unsigned_indices", "int_unpack", "split_k", "warp_specialize")


@dataclass(frozen=True)
class Combination:
    case: str
    shape: str
    arch: str
    settings: dict


@functools.cache
def _offers(case, shape, arch):
    return surveyed(make_case(case, shape=shape).launch, arch).offers


@functools.cache
def _all_names(case):
    return ",".join(["grid", *make_case(case).launch.kernel.arg_names])


def draw(seed, arch):
    """Seeds go through every case, and then through every shape."""
    chance = random.Random(f"{arch} {seed}")
    case, shape = list(CASES)[seed % len(CASES)], SHAPES[seed // len(CASES) % len(SHAPES)]
    offers = _offers(case, shape, arch)
    knobs = sorted({find_knob(name).name for name in offers})
    settings = {}
    for knob in chance.sample(knobs, min(len(knobs), chance.randint(2, 6))):
        names = [name for name in offers if name.startswith(f"{knob}.")]
        for name in chance.choice(
            [[knob], [knob], [*chance.sample(names, min(1, len(names)))] or [knob], [knob, *names]]
        ):
            # One warp on a whole tile only keeps the register allocator busy.
            settings[name] = chance.choice([value for value in offers[name] if (name, value) != ("num_warps", 1)])
    return Combination(case, shape, arch, settings)


def draw_for_a_range(seed, arch):
    """It has a rewrite, and knows no size. None for a case that is offered no rewrite."""
    drawn, chance = draw(seed, arch), random.Random(seed)
    offers = _offers(drawn.case, drawn.shape, arch)
    if not (rewrites := [name for name in REWRITES if name in offers]):
        return None
    name = chance.choice(rewrites)
    needs = {"tma": "on", "num_warps": 4} if name == "warp_specialize" else {}
    # Folding would keep no size, and most pairs of rewrites that change the grid are refused.
    others = {
        key: value for key, value in drawn.settings.items() if key not in ("specialize", "split_k", "program_fusion")
    }
    return replace(
        drawn, settings={**others, name: chance.choice(offers[name]), **needs, "varying": _all_names(drawn.case)}
    )


def compile_it(combination):
    launch = make_case(combination.case, shape=combination.shape).launch
    if "num_ctas" in combination.settings and (
        reason := build_job(job_of(launch, combination.arch, **combination.settings)).refusal
    ):
        raise KnobRefused(reason)
    return find_resources(compiled(launch, combination.arch, **combination.settings), TARGETS[combination.arch])


def _require_fit(combination):
    resources = compile_it(combination)
    if not resources.programs_per_unit:
        raise KnobRefused(f"it needs too much of {resources.limited_by}")


def run_it(combination):
    """The worst error of a few runs, as a share of what is allowed."""
    _require_fit(combination)
    cases = [make_case(combination.case, "cuda", combination.shape) for _ in range(2)]
    for case in cases:
        call = resolved(case.launch, combination.settings)
        Variant(call, TARGETS[combination.arch]).run(call)
    return max(case.error() for case in cases)


def run_at_another_size(combination):
    """As `run_it`, with other data and sizes than the binary was made for."""
    _require_fit(combination)
    first = make_case(combination.case, "cuda", combination.shape)
    later = make_case(combination.case, "cuda", OTHER_SHAPE[combination.shape], seed=1)
    variant = Variant(resolved(first.launch, combination.settings), TARGETS[combination.arch])
    for case in (first, later):
        variant.run(resolved(case.launch, combination.settings))
    return max(first.error(), later.error())


def run_on_few_units(combination):
    """As `run_it`, for a GPU of two units: the zoo's grids are too small to fill a real one."""
    case = make_case(combination.case, "cuda", combination.shape)
    call = resolved(case.launch, combination.settings)
    Variant(call, replace(TARGETS[combination.arch], units=2)).run(call)
    return case.error()


def outcomes(function, combinations, workers, seconds=120):
    """Yields each combination with the function's value or a `Failure`, as they finish."""
    path = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    pool = [Worker({"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}, __name__) for _ in range(workers)]
    pending, running = iter(combinations), {}
    try:
        while True:
            for worker, combination in zip([each for each in pool if not each.is_busy], pending, strict=False):
                running[worker] = combination
                worker.submit(function, combination, seconds=seconds)
            if not running:
                return
            for worker in finished(pool, 1):
                outcome = worker.result()
                if isinstance(outcome, Failure) and ("CUDA" in outcome.message or "HIP" in outcome.message):
                    worker.stop()
                yield running.pop(worker), outcome
    finally:
        for worker in pool:
            worker.stop()
