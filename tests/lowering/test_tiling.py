"""A tile is proved only where the kernel gives the same with it. The TTIR of both runs on the CPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lowtune.lowering.tiling import host
from lowtune.lowering.tiling.proof import Claim, prove
from support import tiled
from support.compiling import ARCHES
from support.executing import executed
from support.tiled import flat, matrices, rows, runnable, verdict


def is_same(launch, **changes):
    """Running raises at any access out of bounds."""
    return np.array_equal(executed(*runnable(launch)), executed(*runnable(launch, **changes)))


@pytest.mark.parametrize(
    ("shaped", "kernel"),
    [
        *((flat, each) for each in (tiled.scale, tiled.dropout_in_place, tiled.count_values, tiled.row_sums)),
        *((rows, each) for each in (tiled.centre, tiled.loaded_length)),
    ],
)
def test_masked_tiles_are_proved_at_ragged_sizes_and_give_the_same(shaped, kernel):
    for launch in (shaped(kernel, n) for n in (19, 33, 127, 201)):
        assert not np.array_equal(executed(*runnable(launch)), executed(None, launch))
        for length in (8, 128):
            assert verdict(launch, B=length) is None and is_same(launch, B=length)


def test_a_seed_is_no_part_of_the_conditions():
    launch = flat(tiled.noise, 201, seed=7)
    assert prove(tiled.site(launch), tiled.site(launch, B=128)).arguments == ["n"]


@pytest.mark.parametrize("keywords", [{}, {"GROUP": 2, "CUT": True}])
def test_a_matmuls_tiles_and_group_are_proved_alone_and_together(keywords):
    moves = [{"BM": 64}, {"BN": 16}, {"BK": 64}, {"BM": 16, "BN": 64, "BK": 16}]
    moves += [{"GROUP": 4}, {"GROUP": 8, "BM": 16}] if keywords else []
    for sizes in ((150, 70, 45), (33, 31, 97)):
        launch = matrices(tiled.grouped if keywords else tiled.matmul, *sizes, **keywords)
        for changes in moves:
            assert verdict(launch, **changes) is None and is_same(launch, **changes)


@pytest.mark.parametrize("arch", ARCHES[1:])
def test_the_proof_reads_amds_ir_too(arch):
    assert verdict(matrices(tiled.grouped, 150, 70, 45, GROUP=2, CUT=True), arch, BM=64, BK=16, GROUP=4) is None
    assert verdict(rows(tiled.centre, 201), arch, B=64) is None
    assert verdict(flat(tiled.program_trap, 201, TRAP="a scan"), arch, B=64)


def test_a_group_size_is_proved_only_where_it_permutes_the_programs():
    even, ragged = (matrices(tiled.grouped, m, 70, 45, GROUP=2, CUT=False) for m in (127, 191))
    assert verdict(even, GROUP=4) is None and is_same(even, GROUP=4)
    assert "exactly once" in verdict(ragged, GROUP=4) and not is_same(ragged, GROUP=4)


def test_sizes_with_the_same_numbers_of_tiles_share_a_table_of_programs(monkeypatch):
    launch, made, counts = matrices(tiled.grouped, 65, 70, 45, GROUP=2, CUT=False), [], host._counts
    monkeypatch.setattr(host, "_counts", lambda *table: made.append(table) or counts(*table))
    conditions = prove(tiled.site(launch), tiled.site(launch, GROUP=4))

    def refusal(m, n):
        return Claim({}, ((12, 1, 1),) * 2, {"M": m, "N": n, "K": 45}).refusal(conditions)

    assert not any(refusal(m, n) for m in (97, 111, 127) for n in (65, 70)) and len(made) == 2
    assert "exactly once" in refusal(191, 33)


def test_with_no_mask_both_tiles_must_cover_the_same_indices():
    for n in range(32, 300, 32):
        launch = flat(tiled.unmasked, n, lambda meta: (meta["n"] // meta["B"],))
        assert verdict(launch, B=16) is None
        assert (verdict(launch, B=128) is None) == (n % 128 == 0) == is_same(launch, B=128)


@pytest.mark.parametrize(
    ("grid", "proved"),
    [
        ((7,), []),
        (lambda meta: (201 // meta["B"],), [16, 64]),
        (lambda meta: (-(-100 // meta["B"]),), [64]),
        (lambda meta: (8, meta["B"]), []),
    ],
    ids=["fixed", "rounded down", "of fewer elements", "repeated"],
)
def test_the_grid_must_cover_what_the_authors_does(grid, proved):
    launch = flat(tiled.count_values, 201, grid)
    assert [each for each in (16, 64) if verdict(launch, B=each) is None] == proved
    assert [each for each in (16, 64) if is_same(launch, B=each)] == proved + [64] * (grid == (7,))


PROGRAM_TRAPS = [
    *("a scale for each program", "a table by block", "a table by lane", "a lane from the index"),
    *("the length as a factor", "the number of programs", "a random stream for each program", "the tile's maximum"),
    *("a scan", "a sum of ones", "pairs within a tile", "a reshape", "a branch on the length", "a mask on lanes"),
    *("a gap between tiles", "a wrapped offset", "a partial sum for each program", "a count of programs"),
    *("a neighbour's store", "no mask on the store"),
]
LOOP_TRAPS = [
    *("a short loop", "padding with ones", "a decay for each tile", "a sum of maxima", "a square of each sum"),
    *("a count of iterations", "the last tile's sum", "padding that is shifted", "a running sum"),
    *("a recurrence through memory", "a maximum of lanes", "a square of each lane"),
]


@pytest.mark.parametrize("trap", [None, *PROGRAM_TRAPS])
def test_a_program_whose_result_follows_its_tile_is_refused(trap):
    launch = flat(tiled.program_trap, 201, room=400, TRAP=trap)
    assert (verdict(launch, B=128) is None) == is_same(launch, B=128) == (trap is None)


@pytest.mark.parametrize("trap", [None, *LOOP_TRAPS])
def test_a_loop_whose_result_follows_its_tile_is_refused(trap):
    launch, length = flat(tiled.loop_trap, 201, (1,), room=400, TRAP=trap), 128
    assert (verdict(launch, B=length) is None) == is_same(launch, B=length) == (trap is None)


@pytest.mark.parametrize(
    ("trap", "reason"),
    [
        ("hint", "tl.multiple_of"),
        ("assume", "computes something else"),
        ("load", "no mask hides"),
        ("gather", "no mask hides"),
        ("exchange", "order of its atomics"),
        ("barrier", "no rule for"),
        ("ring", "overwrite what another writes to Y"),
        ("half", "under 32 bits"),
    ],
)
def test_what_only_a_gpu_would_get_wrong_is_refused_too(trap, reason):
    is_loop = trap in ("ring", "half")
    launch = flat(tiled.unsafe_loop if is_loop else tiled.unsafe, 201, is_loop and (1,), TRAP=trap)
    assert reason in verdict(launch, B=128)


def test_fp8_keeps_its_depth_and_a_reason_gives_the_line():
    reason = verdict(matrices(tiled.grouped, 65, 65, 65, torch.float8_e5m2, GROUP=2, CUT=True), BK=64)
    line = int(reason.split()[2].rstrip(","))
    assert "under 32 bits" in reason and "tl.dot" in Path(tiled.__file__).read_text().splitlines()[line - 1]


def test_an_unrolled_iteration_on_a_scalar_is_judged_at_once():
    assert "too long" in verdict(flat(tiled.iterated, 201, SQUARES=True), B=64)
    launch = flat(tiled.iterated, 201, SQUARES=False)
    assert verdict(launch, B=64) is None and is_same(launch, B=64)


def test_a_verdict_is_the_same_each_time_where_two_equal_tiles_have_one_stride():
    launch = matrices(tiled.matmul, 70, 1, 1)
    assert len({verdict(launch, BM=64) for _ in range(12)}) == 1


def test_arguments_that_overlap_are_proved_only_in_place():
    storage = tiled.whole(300)
    assert verdict(flat(tiled.scale, 201, X=storage, Y=storage), B=64) is None
    assert "another writes to Y" in verdict(flat(tiled.scale, 201, X=storage, Y=storage[4:]), B=64)


def test_offsets_that_would_overflow_only_with_the_longer_tile_are_refused():
    launch = matrices(tiled.grouped, 3, 3, 3, GROUP=2, CUT=True)
    launch.keywords["N"] = 2**23 + 1
    wide = replace(launch, grid=lambda meta: (-(-meta["N"] // meta["BN"]),), keywords=launch.keywords | {"BN": 64})
    assert verdict(wide, BK=64) is None and "overflow" in verdict(wide, BK=256)


def test_a_programs_share_of_a_size_must_leave_room_for_the_longer_tile():
    launch = flat(tiled.shares, 201, (128,))
    assert verdict(launch, B=128) is None and is_same(launch, B=128)
    large, largest = (replace(launch, keywords=launch.keywords | {"n": n}) for n in (2**29 + 1, 2**31 - 4096 + 1))
    assert verdict(large, B=8192) is None and "overflow" in verdict(largest, B=8192)


@pytest.mark.gpu
def test_on_a_gpu_proved_tiles_give_the_authors_bytes():
    def outputs(launch, **changes):
        given = {name: each.cuda() if torch.is_tensor(each) else each for name, each in launch.keywords.items()}
        launch.kernel[launch.grid](**given | changes)
        return [each for each in given.values() if torch.is_tensor(each)]

    cases = [(flat(each, 100_003), {"B": 1024}) for each in (tiled.scale, tiled.dropout_in_place, tiled.count_values)]
    cases += [(rows(each, 5001), {"B": 512}) for each in (tiled.centre, tiled.loaded_length)]
    cases += [(matrices(tiled.grouped, 333, 272, 144, GROUP=2, CUT=True), {"BM": 128, "BN": 64, "BK": 64, "GROUP": 8})]
    for launch, changes in cases:
        assert verdict(launch, **changes) is None
        assert all(map(torch.equal, outputs(launch), outputs(launch, **changes)))
