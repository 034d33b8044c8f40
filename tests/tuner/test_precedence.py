"""Which of several ranges serves a launch, after one tune or several: real compiles, with a scripted device."""

import random
import runpy

import pytest

from lowtune import apply
from lowtune.device.requests import Measure
from lowtune.launch.signature import ANY_INT, ANY_SIZE, Dimension, Signature, TensorSpec, read_argument, written
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.knobs import KNOBS
from lowtune.presets.schema import Entry, Match, Support
from lowtune.presets.store import read_presets
from lowtune.session.cutting import cut
from lowtune.session.tuning import tune
from lowtune.workers.process import Failure
from support.recording import GPU
from support.scripted import capture_as_if_run, request, script_device, succeeds

PAGED = """
import torch, triton, triton.language as tl
@triton.jit
def attend(Q, K, Pages, Out, n, blocks):
    tile, page = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16), tl.load(Pages + tl.program_id(0) // blocks * 8)
    q, total = tl.load(Q + tl.program_id(0) * 256 + tile), tl.zeros((16, 16), tl.float32)
    for k in range(n):
        total = tl.dot(q, tl.load(K + (page + k) * 256 + tile), total)
    tl.store(Out + tl.program_id(0) * 256 + tile, total)
def launch(count):
    q, pages = torch.ones(count * 32, 256).half(), torch.zeros(count, 8, dtype=torch.int32)
    return attend[(len(q),)](q, torch.ones(64, 256).half(), pages, torch.ones(q.shape), 7, 32)
if __name__ == "__main__":
    [*map(launch, COUNTS)]
"""


GROUPED = """
import torch, triton, triton.language as tl
@triton.jit
def project(Q, W, Experts, Out, N, blocks, BN: tl.constexpr):
    expert, ks = tl.load(Experts + tl.program_id(0) // blocks), tl.arange(0, 16)
    rows, columns = tl.program_id(0) * 16 + ks, tl.program_id(1) * BN + tl.arange(0, BN)
    q, total = tl.load(Q + rows[:, None] * 16 + ks), tl.zeros((16, BN), tl.float32)
    for k in range(4):
        total = tl.dot(q, tl.load(W + (expert * 64 + k * 16 + ks[:, None]) * N + columns), total)
    tl.store(Out + rows[:, None] * N + columns, total)
def launch(count, N=384):
    q, experts = torch.ones(count * 512, 16).half(), torch.zeros(count, dtype=torch.int32)
    grid = lambda meta: (count * 32, N // meta["BN"])
    project[grid](q, torch.ones(256, N).half(), experts, torch.ones(len(q), N), N, 32, BN=32)
if __name__ == "__main__":
    [*map(launch, COUNTS)]
"""
ROWS = """
import torch, triton, triton.language as tl
@triton.jit
def double(X, Y, N):
    at, inside = tl.program_id(0) * N + tl.arange(0, 2048), tl.arange(0, 2048) < N
    tl.store(Y + at, tl.load(X + at, inside) * 2, inside)
def launch(rows, N):
    return double[(rows,)](torch.ones(rows, N), torch.ones(rows, N), N)
if __name__ == "__main__":
    [launch(*each) for each in COUNTS]
"""
BOTH = "num_warps=4,2", "program_fusion=auto,4"


def is_fused(settings):
    return settings.get("program_fusion", "auto") != "auto"


def fusion_wins(settings):
    warps = settings.get("num_warps", 4)
    return 0.5 + 0.03 * (warps != 4) if is_fused(settings) else {2: 0.8, 8: 0.7}.get(warps, 1)


class Folder:
    def __init__(self, home, monkeypatch, driver):
        self.home, self.monkeypatch, self.driver, self.out = home, monkeypatch, driver, home / "out"

    def tune(self, counts, spaces, share=fusion_wins, fault=lambda *_: None, program=PAGED, answer=None, **flags):
        (folder := self.home / str(len([*self.home.iterdir()]))).mkdir()
        saved = capture_as_if_run(folder, program.replace("COUNTS", repr(counts)))
        self.launch = runpy.run_path(str(folder / "main.py"))["launch"]
        script_device(self.monkeypatch, lambda _: 100.0, share, fault, answer)
        self.monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: GPU)
        sets = [f"{name}=auto" for name in KNOBS if not any(each.startswith(name) for each in spaces)]
        outcome = tune(request(saved, sets, [*spaces], **flags), self.out)
        assert succeeds(outcome)
        return outcome.run.launches

    def tune_rows(self, rows, warps, share, program=ROWS, **flags):
        """`share` gets the warps and the rows, which are 256 wide."""

        def by_rows(settings):
            return share(settings["num_warps"], len(settings["X"])) if settings.get("num_warps", 4) != 4 else 1

        return self.tune([(each, 256) for each in rows], [f"num_warps={warps}"], by_rows, program=program, **flags)

    def warps(self, *rows):
        with apply(self.out):
            return [self.launch(each, 256).metadata.num_warps for each in rows]

    def served(self, *counts):
        """The warps, and how many programs run as one."""
        with apply(self.out):
            return [(self.launch(n).metadata.num_warps, n * 32 // self.driver.launches[-1].grid[0]) for n in counts]


@pytest.fixture
def folder(tmp_path, monkeypatch, driver):
    return Folder(tmp_path, monkeypatch, driver)


@pytest.mark.parametrize(("unfused", "warps"), [(0.8, 2), (1.2, 4)])
def test_with_more_sequences_than_were_fused_the_best_unfused_settings_run(folder, unfused, warps):
    folder.tune([2, 3], BOTH, lambda each: unfused if fusion_wins(each) == 0.8 else fusion_wins(each))
    assert folder.served(1, 3, 4, 20) == [(4, 4), (4, 4), (warps, 1), (warps, 1)]


def test_a_new_fallback_stays_beneath_a_faster_range_from_an_earlier_tune(folder):
    folder.tune([8], BOTH)
    folder.tune([2], BOTH)
    assert folder.served(2, 4, 8, 9) == [(4, 4), (4, 4), (4, 4), (2, 1)]


def test_a_result_that_loses_to_the_stored_winner_still_replaces_its_fallback(folder):
    folder.tune([3], BOTH)
    folder.tune([3], ["num_warps=4,8"])
    assert folder.served(3, 4) == [(4, 4), (8, 1)]


def test_an_earlier_fallback_that_was_not_timed_stays_beneath_its_winner(folder):
    def share(settings):
        return {2: 0.9, 8: 0.4}.get(settings.get("num_warps"), 1) if not is_fused(settings) else fusion_wins(settings)

    # The winner gains enough to reach down to 2 sequences, and its fallback does not.
    folder.tune([16], BOTH, share)
    folder.tune([2], ["num_warps=4,8"], share)
    assert folder.served(2, 16, 20) == [(8, 1), (4, 4), (2, 1)]


def two_warps_win_below_ten(settings):
    return 1 if settings.get("num_warps") != 2 else 0.5 if len(settings["Pages"]) < 10 else 1.5


@pytest.mark.parametrize("runs", [([8], [16], [100]), ([16], [8]), ([8], [8, 16])])
def test_each_measured_size_keeps_its_best_whatever_is_tuned_later(folder, runs):
    for counts in runs:
        # The runs with large sizes do not search the small ones' winner.
        folder.tune(counts, ["num_warps=4" if max(counts) > 10 else BOTH[0]], two_warps_win_below_ten)
    assert folder.served(7, 8, 16, 17) == [(2, 1), (2, 1), (4, 1), (4, 1)]


@pytest.mark.parametrize(("narrow", "warps"), [(0.8, 2), (1, 4)])
@pytest.mark.parametrize("widths", [(2048, 1024), (1024, 2048)])
def test_two_widths_in_one_run_each_get_their_own_best(folder, widths, narrow, warps):
    shares = {(8, 2048): 0.7, (8, 1024): 1.2, (2, 2048): 1.4, (2, 1024): narrow}
    launches = [(rows, width) for rows in (64, 128) for width in widths]
    folder.tune(launches, ["num_warps=4,8,2"], lambda s: shares.get((s.get("num_warps"), s["N"]), 1), program=ROWS)
    with apply(folder.out):
        assert [folder.launch(128, width).metadata.num_warps for width in (2048, 1024)] == [8, warps]


@pytest.mark.parametrize(
    ("warps", "outcome", "flags", "is_kept"),
    [
        ("4,2", "Out differs", {}, False),
        ("4", Failure("error", "an illegal memory access"), {}, False),
        ("4", Failure("error", "an illegal memory access"), {"rtol": 0.1}, False),
        ("4", "Out differs", {"exact": True}, True),
    ],
)
def test_a_range_that_fails_is_dropped_unless_the_rule_is_stricter(folder, capsys, warps, outcome, flags, is_kept):
    def fault(task, candidate, _):
        is_long = len(task.launch.keywords["Pages"]) > 10
        return outcome if is_long and candidate.settings.get("num_warps") == 2 else None

    folder.tune([3], BOTH[:1], fault=fault)
    folder.tune([16], [f"num_warps={warps}"], fault=fault, **flags)
    assert "num_warps=2 fails here" in capsys.readouterr().out
    assert folder.served(3, 16, 17) == [(2 if is_kept else 4, 1), (4, 1), (4, 1)]


def two_warps_win(warps, _):
    return {2: 0.7, 8: 0.8}[warps]


def two_warps_fail(rows, outcome="Y differs"):
    def fault(task, candidate, _):
        return outcome if (len(task.launch.keywords["X"]), candidate.settings.get("num_warps")) == (rows, 2) else None

    return fault


@pytest.mark.parametrize("outcome", ["Y differs", Failure("error", "an illegal memory access")])
def test_an_exact_entry_that_fails_is_dropped_though_a_faster_range_stays(folder, outcome):
    def answer(asked):
        """Two warps gain most where the sizes are known."""
        if isinstance(asked, Measure) and any(each.varying for each in asked.candidates):
            times = [{2: 80 if each.varying else 50, 8: 70} for each in asked.candidates]
            return [
                [t.get(c.settings.get("num_warps"), 100.0)] * 30 for t, c in zip(times, asked.candidates, strict=True)
            ]
        return NotImplemented

    folder.tune_rows([64], "4,2", lambda warps, _: {2: 0.5, 8: 0.7}[warps], answer=answer)
    folder.tune_rows([128], "4,8", lambda warps, _: {2: 0.8, 8: 0.7}[warps], answer=answer)
    assert folder.warps(64, 128) == [2, 8]
    folder.tune_rows([64], "4,2", lambda *_: 0.7, fault=two_warps_fail(64, outcome), answer=answer)
    assert folder.warps(64, 128) == [8, 8]


@pytest.mark.parametrize("share", [0.7, 1.2], ids=["faster", "slower"])
def test_a_range_that_fails_one_final_check_is_not_given_another(folder, share):
    outcomes = iter(["gives another Y in each run"])

    def race(_, candidate, is_final):
        return next(outcomes, None) if is_final and candidate.settings.get("num_warps") == 2 else None

    folder.tune_rows([64], "4,2", two_warps_win)
    (result,) = folder.tune_rows([128], "4,8", lambda warps, _: {2: share, 8: 0.8}[warps], fault=race)
    assert result.warnings == ["the earlier entry with num_warps=2 fails here, and is dropped"]
    assert folder.warps(64, 128) == [8, 8]


@pytest.mark.filterwarnings("ignore::lowtune.PresetWarning")
@pytest.mark.parametrize("later", [[256], [256, 32]], ids=["searched", "probed"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_failure_counts_though_the_timing_after_it_fails(folder, later, is_stored):
    checked = []

    def fault(task, candidate, is_final):
        checked.append(len(task.launch.keywords["X"]))
        return two_warps_fail(later[-1])(task, candidate, is_final) if candidate.varying else None

    def answer(asked):
        is_probe = isinstance(asked, Measure) and any(each.varying for each in asked.candidates)
        return Failure("error", "OutOfMemoryError: 2 GiB") if is_probe and checked[-1] == later[-1] else NotImplemented

    if is_stored:
        folder.tune_rows([64], "4,2", two_warps_win)
    results = folder.tune_rows(later, "4,8" if is_stored else "4,8,2", two_warps_win, fault=fault, answer=answer)
    assert any("timing failed" in warning for each in results for warning in each.warnings)
    assert 2 not in folder.warps(31, 64, 255, 257)


@pytest.mark.parametrize("is_final", [False, True], ids=["trial", "finalist"])
@pytest.mark.parametrize("ending", [LowtuneError("the GPU is lost"), KeyboardInterrupt()], ids=["error", "interrupt"])
def test_a_failure_counts_though_its_search_never_ends(folder, capsys, ending, is_final):
    def fault(task, candidate, as_finalist):
        return two_warps_fail(128)(task, candidate, as_finalist) if as_finalist == is_final else None

    def answer(asked):
        if isinstance(asked, Measure):
            raise ending
        return NotImplemented

    folder.tune_rows([64], "4,2", two_warps_win)
    assert folder.warps(65, 128) == [2, 2]
    # The helper asserts that a tune succeeds.
    with pytest.raises((AssertionError, KeyboardInterrupt)):
        folder.tune_rows([128], "4,8,2", two_warps_win, fault=fault, answer=answer)
    assert "num_warps=2 fails here, and is dropped" in capsys.readouterr().err
    assert folder.warps(65, 128) == [4, 4]


def test_a_named_tile_that_fails_where_no_proof_holds_leaves_the_proved_range(folder):
    def fault(task, candidate, _):
        return "Out differs" if task.launch.keywords["N"] % candidate.settings.get("BN", 32) else None

    def share(settings):
        return 0.5 if settings["BN"] == 64 else 1

    folder.tune([2], ["num_warps=4"], share, fault, GROUPED)
    folder.tune([2], ["BN=32,64"], share, fault, GROUPED.replace("N=384", "N=416"))
    with apply(folder.out):
        folder.launch(2, 384), folder.launch(2, 448), folder.launch(2, 416)
    assert [each.grid[1] for each in folder.driver.launches[-3:]] == [384 // 64, 448 // 64, 416 // 32]


@pytest.mark.parametrize("width", [384, 448])
def test_a_named_tile_that_fails_once_where_its_proof_holds_drops_the_proved_entries(folder, width):
    outcomes = iter(["Out differs"])

    def share(settings):
        return 0.5 if settings["BN"] == 64 else 1

    def fault(_, candidate, __):
        return next(outcomes, None) if candidate.settings.get("BN") == 64 else None

    folder.tune([2], ["num_warps=4"], share, program=GROUPED)
    folder.tune([2], ["BN=32,64"], share, fault, GROUPED.replace("N=384", f"N={width}"))
    with apply(folder.out):
        folder.launch(2, width), folder.launch(3, 512)
    assert [each.grid[1] for each in folder.driver.launches[-2:]] == [width // 32, 512 // 32]


def test_a_failure_drops_every_part_of_a_range_that_was_cut(folder):
    folder.tune_rows([64, 400, 4096], "4,2", two_warps_win)
    folder.tune_rows([200], "4,2", lambda *_: 1.2)
    assert folder.warps(65, 200, 800) == [2, 4, 2]
    folder.tune_rows([800], "4", two_warps_win, fault=two_warps_fail(800))
    assert folder.warps(65, 200, 800) == [4, 4, 4]


def test_tuning_the_same_launches_again_leaves_the_file_as_it_was(folder):
    folder.tune([2, 3], BOTH)
    first = read_presets(folder.out)
    folder.tune([2, 3], BOTH)
    assert read_presets(folder.out) == first


@pytest.mark.parametrize("later", [[256], [256, 1024]], ids=["searched", "probed"])
@pytest.mark.parametrize("failure", [Failure("timeout", "not finished"), Failure("error", "OutOfMemoryError: 2 GiB")])
def test_a_range_that_cannot_be_checked_at_a_new_size_is_cut_back_and_keeps_its_own(folder, failure, later):
    for rows, warps in ([64], "4,2"), (later, "4,8"):
        results = folder.tune_rows(rows, warps, two_warps_win, fault=two_warps_fail(256, failure))
    assert "could not be checked here" in results[0].warnings[0]
    assert folder.warps(64, 256) == [2, 8]


def test_an_exact_entry_does_not_hide_a_later_gain_at_a_launch_that_is_only_timed(folder):
    tuned = ROWS.replace("@triton.jit", "@triton.autotune([triton.Config({}, num_warps=4)], key=[])\n@triton.jit")
    folder.tune_rows([64], "4,8", lambda *_: 1, tuned)
    assert folder.tune_rows([64, 128], "4,2", lambda *_: 0.7, tuned)[0].verdict == "gain"
    assert folder.warps(64, 128) == [2, 2]


@pytest.mark.parametrize(
    ("runs", "losing", "served"),
    [
        ([[64, 400, 4096], [200]], {200}, {64: 2, 200: 4, 400: 2, 4096: 2}),
        ([[256], [128, 512]], {256}, {128: 2, 256: 4, 512: 2}),
        ([[64, 1024], [16]], {64, 1024}, {16: 2, 64: 4, 65: 4}),
    ],
)
def test_a_size_with_no_gain_runs_as_shipped_between_sizes_that_gain(folder, runs, losing, served):
    for rows in runs:
        folder.tune_rows(rows, "4,2", lambda _, rows: 1.2 if rows in losing else 0.7)
    assert folder.warps(*served) == [*served.values()]


def test_launches_that_were_not_timed_run_what_their_results_say(folder):
    shares = {(2, 512): 0.7, (2, 256): 1.4, (8, 512): 1.4, (8, 256): 0.8}
    launches = [(rows, 512) for rows in range(1024, 2049, 128)] + [(rows, 256) for rows in (256, 600, 2200, 4608)]
    results = folder.tune(
        launches, ["num_warps=4,2,8"], lambda s: shares.get((s.get("num_warps"), s["N"]), 1), program=ROWS
    )
    assert [(each.range_config, each.expected_speedup) for each in results[-3:-1]] == [({"num_warps": 8}, 1.25)] * 2
    assert folder.warps(256, 600, 2200, 4608) == [8] * 4


def test_a_result_names_the_stored_range_that_stays_ahead_of_it(folder):
    for rows, warps in ([64], "4,2"), ([100, 110, 120], "4,8"):
        results = folder.tune_rows(rows, warps, lambda warps, _: {2: 0.5, 8: 0.8}[warps])
    assert (results[1].range_config, results[1].expected_speedup) == ({"num_warps": 2}, 2)
    assert folder.warps(110) == [2]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_cut_range_loses_the_launches_keeps_its_own_and_gains_none(is_recorded):
    draw, whole = random.Random(0), (Dimension(1, 800), Dimension(16, 4096, 16))

    def shapes():
        return [
            [draw.randint(1, 800), draw.choice([256, 16 * draw.randint(1, 256)])] for _ in range(draw.randint(1, 4))
        ]

    def serves(entries, sizes):
        launch = Signature(arguments={"X": TensorSpec("float32", (*sizes,), (sizes[1], 1))})
        return any(each.match.covers(launch) for each in entries)

    match = Match(arguments={"X": TensorSpec("float32", whole, (ANY_SIZE, 1))}, grid=(ANY_SIZE,) * 3)
    for _ in range(300):
        lost, own = shapes(), shapes() * is_recorded
        entry = Entry(match=match, evidence=Support(kind="measured", sizes=[{"X": each} for each in own]))
        parts = [*cut(entry, [{"X": each} for each in lost])]
        assert parts and all(match.covers(each.match) for each in parts)
        assert not any(serves(parts, each) for each in lost)
        assert all(serves(parts, each) for each in own if each not in lost)
        if own and max(rows for rows, _ in own) < min(rows for rows, _ in lost):
            assert len(parts) == 1


def test_a_range_that_records_no_sizes_loses_only_a_band_round_the_launch():
    entry = Entry(match=Match(arguments={"n": Dimension(8, 4096)}, grid=(1, 1, 1)), evidence=Support(kind="measured"))
    assert [str(each.match.arguments["n"]) for each in cut(entry, [{"n": [100]}])] == ["8..70", "142..4096"]


def test_an_integer_that_is_cut_at_zero_reads_back_as_a_range():
    evidence = Support(kind="measured", sizes=[{"n": [0]}])
    (part,) = cut(Entry(match=Match(arguments={"n": ANY_INT}, grid=(1, 1, 1)), evidence=evidence), [{"n": [-1]}])
    assert read_argument(written(part.match.arguments["n"])) == ANY_SIZE


def test_of_two_fallbacks_that_hold_the_faster_runs(folder):
    def share(settings):
        fused, alone = {128: 0.4, 32: 0.5}, {64: 0.85, 128: 0.9, 32: 1}
        return fused.get(settings["BN"], 0.55) if is_fused(settings) else alone.get(settings["BN"], 1.3)

    folder.tune([2, 3], BOTH[1:], share, program=GROUPED, trials=16)
    with apply(folder.out, strict=True):
        # 128 does not divide 448, and 8 experts are too many to fuse.
        for launch in ((3, 384), (3, 448), (8, 448)):
            folder.launch(*launch)
    assert [each.grid[:2] for each in folder.driver.launches[-3:]] == [(24, 3), (24, 14), (256, 7)]
