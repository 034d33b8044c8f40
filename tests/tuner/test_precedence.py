"""Which of several ranges serves a launch, after one tune or several: real compiles, with a scripted device."""

import runpy

import pytest

from lowtune import apply
from lowtune.lowering.knobs import KNOBS
from lowtune.presets.store import read_presets
from lowtune.session.tuning import tune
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
BOTH = "num_warps=4,2", "program_fusion=auto,4"


def is_fused(settings):
    return settings.get("program_fusion", "auto") != "auto"


def fusion_wins(settings):
    warps = settings.get("num_warps", 4)
    return 0.5 + 0.03 * (warps != 4) if is_fused(settings) else {2: 0.8, 8: 0.7}.get(warps, 1)


class Folder:
    def __init__(self, home, monkeypatch, driver):
        self.home, self.monkeypatch, self.driver, self.out = home, monkeypatch, driver, home / "out"

    def tune(self, counts, spaces, share=fusion_wins, fault=lambda *_: None, program=PAGED, **flags):
        (folder := self.home / str(len([*self.home.iterdir()]))).mkdir()
        saved = capture_as_if_run(folder, program.replace("COUNTS", repr(counts)))
        self.launch = runpy.run_path(str(folder / "main.py"))["launch"]
        script_device(self.monkeypatch, lambda _: 100.0, share, fault)
        self.monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: GPU)
        sets = [f"{name}=auto" for name in KNOBS if not any(each.startswith(name) for each in spaces)]
        assert succeeds(tune(request(saved, sets, [*spaces], **flags), self.out))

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
    assert folder.served(2, 16, 20) == [(8, 1), (8, 1), (2, 1)]


def test_an_earlier_range_does_not_serve_where_it_was_found_slower(folder):
    def share(settings):
        return 1 if settings.get("num_warps") != 2 else 0.8 if len(settings["Pages"]) < 10 else 1.5

    folder.tune([3], BOTH[:1], share)
    # Its settings are not among those searched.
    folder.tune([16], ["num_warps=4"], share)
    assert folder.served(3, 7, 16, 17) == [(2, 1), (2, 1), (4, 1), (4, 1)]


@pytest.mark.parametrize(
    ("warps", "flags", "kept"), [("4,2", {}, False), ("4", {}, False), ("4,2", {"exact": True}, True)]
)
def test_an_earlier_range_that_is_found_wrong_is_dropped_unless_the_rule_has_changed(
    folder, capsys, warps, flags, kept
):
    def fault(task, candidate, _):
        return (
            "Out differs"
            if len(task.launch.keywords["Pages"]) > 10 and candidate.settings.get("num_warps") == 2
            else None
        )

    folder.tune([3], BOTH[:1], fault=fault)
    folder.tune([16], [f"num_warps={warps}"], fault=fault, **flags)
    assert any(each.settings for each in read_presets(folder.out)[0].entries) == kept
    assert ("num_warps=2 fails here" in capsys.readouterr().out) != kept
    assert folder.served(16, 17) == [(4, 1), (4, 1)]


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
