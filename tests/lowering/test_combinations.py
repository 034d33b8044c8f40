import os
from collections import Counter

import pytest
import triton

from lowtune.launch.gpu import current_gpu
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import find_target
from lowtune.workers.compiling import build_job
from lowtune.workers.process import Failure
from support.combinations import (
    SHAPES,
    Combination,
    compile_it,
    draw,
    draw_for_a_range,
    outcomes,
    run_at_another_size,
    run_it,
)
from support.compiling import ARCHES, compiled, job_of
from support.zoo import CASES, make_case

# Each holds the GPU open.
MOST_WORKERS = 16


def kind(outcome):
    return outcome.kind if isinstance(outcome, Failure) else "ok"


@pytest.mark.parametrize("arch", ARCHES)
def test_any_combination_gives_a_binary_or_a_refusal(arch):
    # Each target takes every case in another shape.
    first = ARCHES.index(arch) * len(CASES)
    results = list(outcomes(compile_it, (draw(first + n, arch) for n in range(len(CASES))), workers=1))
    assert [result for result in results if kind(result[1]) not in ("ok", "refused")] == []
    assert sum(kind(outcome) == "ok" for _, outcome in results) >= 12


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("drawn", "run"), [(draw, run_it), (draw_for_a_range, run_at_another_size)], ids=["exact", "range"]
)
def test_combinations_agree_with_float64(drawn, run):
    combinations = filter(None, (drawn(seed, current_gpu().arch) for seed in range(26 * len(CASES) * len(SHAPES))))
    counts, faults = Counter(), []
    workers = min(MOST_WORKERS, len(os.sched_getaffinity(0)))
    for combination, outcome in outcomes(run, combinations, workers, seconds=90):
        counts[kind(outcome)] += 1
        if kind(outcome) != "refused" and not (kind(outcome) == "ok" and outcome <= 1):
            faults.append((combination, outcome))
            print(combination, outcome, flush=True)
    print(dict(counts))
    assert not faults
    # AMD's smaller shared memory refuses more.
    assert counts["ok"] >= (1000 if find_target(current_gpu().arch).vendor == "nvidia" else 700)


@pytest.mark.gpu
def test_specialised_warps_agree_with_float64():
    if reason := KNOBS["warp_specialize"].lacking(find_target(current_gpu().arch)):
        pytest.skip(reason)
    settings = [{"warp_specialize": "on", "num_stages": stages} for stages in (2, 4, 5, 6)]
    combinations = [
        Combination(case, shape, current_gpu().arch, each)
        for case in ("own_descriptors", "descriptors")
        for each in settings
        for shape in SHAPES
    ]
    results = outcomes(run_it, combinations, workers=4, seconds=60)
    assert [(each, outcome) for each, outcome in results if kind(outcome) != "ok" or outcome > 1] == []


@pytest.mark.parametrize("case", ["packed_matmul", "small_matmul"])
def test_a_cluster_is_refused_where_its_blocks_read_each_others_shared_memory(case):
    launch = make_case(case).launch
    is_remote = "ld.shared::cluster" in compiled(launch, "sm90", num_ctas=2).asm["ptx"]
    assert not triton.__version__.startswith("3.9") or is_remote == (case == "packed_matmul")
    assert ("another's shared memory" in (build_job(job_of(launch, "sm90", num_ctas=2)).refusal or "")) == is_remote
