"""From many sizes of one kernel to a few entries: real compiles, with a scripted device in place of a GPU."""

import json
import runpy

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from lowtune import apply
from lowtune.device.requests import Measure
from lowtune.launch.signature import ANY_BOOL, ANY_INT, Dimension
from lowtune.lowering.knobs import KNOBS
from lowtune.presets.store import read_presets
from lowtune.session import verifying
from lowtune.session.tuning import tune
from support.scripted import capture_as_if_run, request, script_device, succeeds

PROGRAM = """
import torch, triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 256)], key=[])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def negate(X, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, -tl.load(X + at, EVEN | (at < n)), EVEN | (at < n))
for n in (1024, 4001, 8192, 32768, *range(1100, 30000, 1500)):
    negate[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](torch.ones(n), n)
"""
WRONG_AT = {"general": None}
OPENED = []


def cost(settings):
    """Two warps win for small sizes, and one for large ones. The largest likes a tile that is not listed."""
    if (n := settings["n"]) == 32768 and settings["BLOCK"] == 512:
        return 0.5
    by_warps = {2: 0.8, 1: 0.9} if n < 5000 else {1: 0.7}
    return by_warps.get(settings["num_warps"], 1.0) * (1 if settings["BLOCK"] == 128 else 1.3)


def fault(task, candidate, is_final):
    OPENED.append(n := task.launch.keywords["n"])
    assert candidate.varying in (frozenset(), {"X", "grid", "n"})
    return "X differs" if candidate.varying and n == WRONG_AT["general"] else None


def only(*searched):
    return [f"{name}=auto" for name in KNOBS if name not in searched]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    saved = capture_as_if_run(folder, PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        script_device(patch, lambda given: given["n"] / 10, cost, fault)
        assert succeeds(tune(request(saved, only("num_warps"), ["num_warps=4,2,1", "BLOCK=128,512"]), folder / "out"))
        yield folder


def by_length(out):
    (preset,) = read_presets(out)
    return {entry.match.arguments["X"].shape[0]: entry for entry in preset.entries}


def launches(home):
    (run,) = (json.loads(path.read_text()) for path in home.glob("out/runs/*/run.json"))
    return {launch["arguments"]["n"]: launch for launch in run["launches"]}


def test_a_few_entries_leave_no_gap_and_reach_beyond_the_sizes_seen(home):
    found = by_length(home / "out")
    assert (named := found.pop(32768)).settings["BLOCK"] == 512 and not named.match.has_ranges
    (small, large) = sorted(found, key=lambda length: length.low)
    assert (small.low, small.high + 1, large.high) == (128, large.low, 8 * 32768) and 1024 < large.low < 8192
    assert [(found[each].settings["BLOCK"], found[each].settings["num_warps"]) for each in (small, large)] == [
        (128, 2),
        (128, 1),
    ]
    match = found[small].match
    assert (match.arguments["n"], match.heuristics, found[small].evidence.speedup) == (
        ANY_INT,
        {"EVEN": ANY_BOOL},
        1.25,
    )


def test_of_many_sizes_two_are_searched_a_few_are_timed_and_all_are_listed(home):
    by_size = launches(home)
    assert len(by_size) == 24 and len({*OPENED}) <= 6
    assert {n for n, each in by_size.items() if each["history"]} == {1024, 32768}
    assert all(each["range"] and each["preset"] for each in by_size.values())
    untimed = [each for each in by_size.values() if each["verdict"] == "not tuned"]
    assert {each["expected_speedup"] for each in untimed} == {1.25, 1.429} and not any(
        each["speedup"] for each in untimed
    )
    assert "22 more" in (home / "out" / "report.html").read_text()


def test_optuna_reads_each_search(home):
    paths = sorted(home.glob("out/runs/*/study-*.log"))
    study = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(paths[0]))))
    assert (len(paths), study.best_params["BLOCK"], study.best_value) == (2, 512, 0.5)


def test_verify_keeps_a_range_that_holds_and_drops_one_that_fails(home, monkeypatch):
    asked, before = request([str(home / "saved")]), by_length(home / "out").keys()
    assert succeeds(verifying.verify(home / "out", asked)) and by_length(home / "out").keys() == before
    monkeypatch.setitem(WRONG_AT, "general", 1024)
    assert not succeeds(verifying.verify(home / "out", asked))
    general = [entry for entry in read_presets(home / "out")[0].entries if entry.match.has_ranges]
    assert not any(entry.settings.get("num_warps") == 2 for entry in general)


ROWS = """
import torch, triton, triton.language as tl
@triton.jit
def jitter(X, Y, rows, width, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = (tl.arange(0, BLOCK) < width) & (tl.program_id(0) < rows)
    tl.store(Y + at, tl.load(X + at, inside) + (at * seed % 7), inside)
for seed in {seeds}:
    jitter[(300,)](torch.ones(300, 96), torch.ones(300, 96), 300, 96, seed, 128)
"""


@pytest.mark.parametrize(
    ("seeds", "folded_share", "tiers"),
    [
        # Folding is barely faster, so one general entry serves.
        ((1001,), 0.79, [set()]),
        # It gains, so the width is folded, and other widths fall to the next entry.
        ((1001,), 0.6, [set(), {"width"}]),
        # A seed that changed is never folded.
        ((1001, 1003, 1005), 0.6, [set(), {"width"}]),
    ],
)
def test_an_entry_holds_only_the_integers_that_it_gains_from(tmp_path, monkeypatch, seeds, folded_share, tiers):
    saved = capture_as_if_run(tmp_path, ROWS.format(seeds=seeds))

    def share(each):
        return 1 if each.get("num_warps") != 1 else folded_share if each.get("specialize") == "on" else 0.8

    script_device(monkeypatch, lambda _: 100.0, share)
    assert succeeds(tune(request(saved, only("num_warps", "specialize"), ["num_warps=4,1"]), tmp_path / "out"))
    entries = read_presets(tmp_path / "out")[0].entries
    exact = [
        {name for name, value in each.match.arguments.items() if type(value) is int} - {"BLOCK"} for each in entries
    ]
    assert exact == tiers and ["specialize" in each.knobs for each in entries] == [*map(bool, tiers)]
    assert entries[0].match.arguments["X"].shape == (Dimension(37, 2400), Dimension(48, 192, 16))


def test_with_no_gain_the_familys_launches_are_left_to_the_author(tmp_path, monkeypatch):
    saved = capture_as_if_run(tmp_path, ROWS.format(seeds=(1,)))
    script_device(monkeypatch, lambda _: 100.0, lambda _: 1)
    assert succeeds(tune(request(saved, only(), trials=1), tmp_path / "out"))
    assert [entry.is_as_shipped for entry in read_presets(tmp_path / "out")[0].entries] == [True]


GROUPS = """
import enum, torch, triton, triton.language as tl
Mode = enum.IntEnum("Mode", "PLAIN OTHER")
@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 256)], key=[])
@triton.jit
def spread(X, Y, n, group, steps, MODE: tl.constexpr, BLOCK: tl.constexpr):
    for step in range(steps):
        at = (tl.program_id(0) * steps + step) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(X + at // group, at < n), at < n)
def launch(n, steps, kernel=spread, **config):
    grid = lambda meta: (triton.cdiv(n, meta["BLOCK"] * steps),)
    return kernel[grid](torch.ones(n), torch.ones(n), n, 7, steps, Mode.PLAIN, **config)
if __name__ == "__main__":
"""


def test_a_single_launchs_folded_divisor_serves_other_lengths_also_through_the_autotuners_pick(tmp_path, monkeypatch):
    calls = "    launch(4096, 2); launch(4096, 2, spread.fn, **spread.best_config.all_kwargs())"
    saved = capture_as_if_run(tmp_path, GROUPS + calls)

    def share(each):
        return 0.8 if (each["BLOCK"], each.get("specialize")) == (128, "on") else 0.95 if each["BLOCK"] == 256 else 1

    script_device(monkeypatch, lambda _: 100.0, share)
    assert succeeds(tune(request(saved, only("specialize")), tmp_path / "out"))
    (entry,) = [each for each in read_presets(tmp_path / "out")[0].entries if each.settings]
    assert (entry.settings["BLOCK"], entry.knobs["specialize"], entry.match.arguments["group"]) == (128, "on", 7)
    assert str(entry.match.arguments["n"]) == "any int"


def test_a_knob_that_the_lead_is_not_offered_still_serves_the_sizes_where_it_won(tmp_path, monkeypatch, driver):
    saved = capture_as_if_run(tmp_path, GROUPS + "    [launch(1024, 1) for _ in range(99)]; launch(32768, 8)")
    script_device(monkeypatch, lambda _: 100.0, lambda each: 0.5 if each.get("loop_stages") == 4 else 1)
    flags = only("loop_stages"), ["BLOCK=128"]
    assert succeeds(tune(request(saved, *flags), tmp_path / "out"))
    with apply(tmp_path / "out", strict=True):
        # Its constexpr is an IntEnum.
        assert "cp.async" in runpy.run_path(str(tmp_path / "main.py"))["launch"](20480, 5).asm["ptx"]


def test_a_constexpr_that_is_each_programs_share_of_the_rows_is_a_size_of_one_family(tmp_path, monkeypatch):
    program = """
import torch, triton, triton.language as tl
@triton.jit
def clear(X, rows, SHARE: tl.constexpr):
    for row in range(tl.program_id(0) * SHARE, tl.minimum(rows, (tl.program_id(0) + 1) * SHARE)):
        tl.store(X + row * 64 + tl.arange(0, 64), 1.0)
for rows in (700, 1000, 1300, 2500):
    clear[(132,)](torch.ones(rows, 64), rows, triton.cdiv(rows, 132))
"""
    saved = capture_as_if_run(tmp_path, program)
    script_device(monkeypatch, lambda _: 100.0, lambda each: 0.5 if each.get("num_warps") == 1 else 1)
    outcome = tune(request(saved, only("num_warps"), ["num_warps=4,1"]), tmp_path / "out")
    (entry,) = read_presets(tmp_path / "out")[0].entries
    assert sum(bool(each.history) for each in outcome.run.launches) == 1
    assert entry.match.arguments["SHARE"] == Dimension(1, 152) and entry.knobs == {"num_warps": 1}


def test_two_layers_widths_each_keep_a_gain_that_needs_the_width(tmp_path, monkeypatch):
    launches = (
        "for n in (200, 300):\n    for w in (96, 112): jitter[(n,)](torch.ones(n, w), torch.ones(n, w), n, w, n, 128)"
    )
    saved = capture_as_if_run(tmp_path, ROWS.partition("for seed")[0] + launches)
    script_device(monkeypatch, lambda _: 100.0, lambda each: 0.5 if each.get("specialize") == "on" else 1)
    assert succeeds(tune(request(saved, only("specialize")), tmp_path / "out"))
    ranged = [each.match for each in read_presets(tmp_path / "out")[0].entries if each.knobs and each.match.has_ranges]
    assert sorted(each.arguments["width"] for each in ranged) == [96, 112]


def test_a_family_that_the_budget_leaves_out_does_not_stand_in_for_the_next(tmp_path, monkeypatch):
    names, source = ("first", "slight", "last"), ROWS.format(seeds=(1,))
    saved = capture_as_if_run(tmp_path, "".join(source.replace("jitter", name) for name in names))
    for name, share in zip(names, (0.99, 0.004, 0.003), strict=True):
        (folder,) = tmp_path.glob(f"saved/{name}-*")
        (folder / "usage.json").write_text(json.dumps({"gpu_us": 1e5 * share, "share": share}))
        if name == "slight":
            # Only a generated kernel is left out for its share.
            manifest = json.loads((folder / "capture.json").read_text())
            (folder / "capture.json").write_text(json.dumps(manifest | {"operators": ["add"]}))
    script_device(monkeypatch, lambda _: 100.0, lambda _: 1)
    outcome = tune(request(saved, only(), trials=1), tmp_path / "out")
    found = [(each.kernel, each.is_left) for each in outcome.run.launches]
    assert found == [("first", False), ("slight", True), ("last", False)]


def test_a_single_launchs_strides_are_folded_unless_they_follow_its_length(tmp_path, monkeypatch):
    program = """
import torch, triton, triton.language as tl
@triton.jit
def weigh(X, Weights, token_step, head_step, weights_step):
    token, head = tl.program_id(0), tl.program_id(1)
    at = X + token * token_step + head * head_step + tl.arange(0, 64)
    tl.store(at, tl.load(at) * tl.load(Weights + head * weights_step + token))
weigh[(512, 8)](torch.ones(512, 8, 64), torch.ones(8, 512, 1), 512, 64, 512)
"""
    saved = capture_as_if_run(tmp_path, program)

    def answer(asked):
        shares = [1 if "token_step" in each.varying or not each.settings else 0.8 for each in asked.candidates]
        return [[100 * share] * 30 for share in shares]

    def share(each):
        return 0.8 if each.get("specialize") == "on" else 1

    script_device(
        monkeypatch, lambda _: 100.0, share, answer=lambda r: answer(r) if isinstance(r, Measure) else NotImplemented
    )
    assert succeeds(tune(request(saved, only("specialize")), tmp_path / "out"))
    (entry,) = [each for each in read_presets(tmp_path / "out")[0].entries if each.settings]
    assert (entry.match.arguments["token_step"], entry.match.arguments["weights_step"]) == (512, ANY_INT)


def test_a_table_of_pages_keeps_any_width_where_the_other_sizes_are_folded(tmp_path, monkeypatch):
    program = """
import torch, triton, triton.language as tl
@triton.jit
def first_pages(Cache, Pages, Out, pitch, width):
    at, page = tl.arange(0, 128), tl.load(Pages + tl.program_id(0) * pitch)
    tl.store(Out + tl.program_id(0) * width + at, tl.load(Cache + page * width + at))
for n in (8, 16):
    first_pages[(n,)](torch.ones(512, 128), torch.zeros(n, 128, dtype=torch.int32), torch.ones(n, 128), 128, 128)
"""
    saved = capture_as_if_run(tmp_path, program)
    script_device(monkeypatch, lambda _: 100.0, lambda each: 0.5 if each.get("specialize") == "on" else 1)
    assert succeeds(tune(request(saved, only("specialize")), tmp_path / "out"))
    (given,) = [each.match.arguments for each in read_presets(tmp_path / "out")[0].entries if each.settings]
    assert (given["width"], given["pitch"], str(given["Pages"].shape[1])) == (128, ANY_INT, "any")
