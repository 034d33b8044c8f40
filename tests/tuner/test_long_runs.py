"""What a capture keeps of a server, or of a run whose sizes and seeds never repeat."""

import os
import signal
import time

import pytest
import torch

from lowtune.capture import census
from lowtune.capture.store import find_captures
from lowtune.launch.call import signature_of
from lowtune.launch.family import Outline
from support.cli import Started, lowtune, lowtune_json
from support.kernels import launch_of, scale_launch

KERNEL = """
import os, time, torch, triton, triton.language as tl
@triton.jit
def gather(Cache, Lengths, Out, seed, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, tl.load(Lengths + row), BLOCK):
        total += tl.load(Cache + row * 4096 + start + tl.arange(0, BLOCK))
    tl.store(Out + row, tl.sum(total) + seed)
cache = torch.ones(256, 4096)
def step(rows, length=1, seed=3, kernel=gather, **config):
    kernel[(rows,)](cache, torch.full((rows,), length), torch.empty(rows), seed, **config)
"""


def captured(folder, program, *flags):
    (folder / "main.py").write_text(KERNEL + program)
    lowtune("capture", "--out", "saved", *flags, "main.py", cwd=folder)
    return by_rows(folder)


def by_rows(folder):
    return {each.outline.grid[0]: each for each in find_captures(folder / "saved")}


def test_a_server_keeps_every_size_its_long_requests_and_one_copy_of_its_cache(tmp_path):
    program = """
for rows in range(1, 25): step(rows, BLOCK=64)
cache[200, :5] = 7
for _ in range(6): step(8, 4000, BLOCK=64)
"""
    found = captured(tmp_path, program)
    arguments = {rows: each.launch_on_host().keywords for rows, each in found.items()}
    assert {rows: int(each["Lengths"][0]) for rows, each in arguments.items()} == dict.fromkeys(range(1, 25), 1) | {
        8: 4000
    }
    assert [float(arguments[rows]["Cache"].sum()) for rows in (7, 8)] == [2**20, 2**20 + 30] and found[
        8
    ].usage.count == 7
    files = {path.stat().st_ino: path.stat() for path in (tmp_path / "saved").glob("*/*")}
    assert sum(each.st_size for each in files.values()) < 1.2 * 2**22
    assert {each.st_mode & 0o777 for each in files.values()} == {0o600}
    # A capture needs no other.
    moved = found.pop(8).folder.rename(tmp_path / "alone")
    (tmp_path / "saved").rename(tmp_path / "gone")
    assert float(find_captures(moved)[0].launch_on_host().keywords["Cache"][200, 0]) == 7
    (moved / "storage-0.bin").write_bytes(b"cut")
    assert "capture the program again" in lowtune("knobs", moved, cwd=tmp_path, code=2).stderr


def test_a_new_seed_is_no_new_launch_and_is_known_to_vary(tmp_path):
    captured(tmp_path, "for seed in range(1025, 2047, 2): step(4, seed=seed, BLOCK=64)")
    found = find_captures(tmp_path / "saved")
    assert [each.usage.count for each in found] == [1] * 16 + [495] and found[0].usage.varied == ["seed"]


def test_launches_with_best_config_are_of_the_autotuners_family(tmp_path):
    program = """
tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], [])(gather)
step(4, kernel=tuned)
for rows in (4, 8): step(rows, kernel=tuned.fn, **tuned.best_config.all_kwargs())
"""
    found = captured(tmp_path, program)
    assert found[4].outline.family(True) == found[8].outline.family(True) and found[4].usage.is_direct
    # The second's grid is fixed, and may have come from its tile.
    assert [(each.usage.count, len(each.manifest.author_configs)) for each in found.values()] == [(2, 2), (1, 1)]


def test_past_its_allowance_a_family_keeps_only_far_and_heavy_launches():
    kernel, count = scale_launch().kernel, census.Census()

    def is_saved(length, times=1):
        arguments = {
            name: torch.empty(length) if torch.is_tensor(each) else each
            for name, each in scale_launch().keywords.items()
        }
        launch = launch_of(kernel, (1,), **arguments)
        distinct = count.distinct("scale", "", Outline.of(launch, signature_of(launch)))
        distinct.count += times
        if wanted := distinct not in distinct.family.saved and distinct.family.wants(distinct):
            distinct.family.saved.append(distinct)
            distinct.family.saved_bytes += census.FAMILY_BYTES
        return wanted

    assert [length for length in range(1000, 4000) if is_saved(length)] == [1000, 1501, 2252, 3379]
    assert len(count.launches) <= census.KEPT_LAUNCHES + 4
    assert is_saved(1200, times=5000) and not is_saved(1201)
    # One that comes late is counted by itself too.
    assert any(is_saved(3000, times=500) for _ in range(20))


@pytest.mark.parametrize("widths", [(320, 1280), (1280, 320)])
def test_each_of_a_few_widths_keeps_its_own_smallest_and_largest(widths):
    scale, count, saved = scale_launch(), census.Census(), []
    for shape in (shapes := [(rows, width) for width in widths for rows in (2, 32, 256)]):
        arguments = {
            name: torch.empty(shape) if torch.is_tensor(each) else each for name, each in scale.keywords.items()
        }
        launch = launch_of(scale.kernel, (1,), **arguments)
        distinct = count.distinct("scale", "", Outline.of(launch, signature_of(launch)))
        if distinct.family.wants(distinct):
            distinct.family.saved.append(distinct)
            distinct.family.saved_bytes += census.FAMILY_BYTES
            saved.append(shape)
    assert saved == shapes


def test_a_launch_that_takes_much_longer_is_taken_again():
    distinct = census.Distinct("kernel", "name", census.Family({}), (), "name", count=3)
    distinct.take({})
    for time_us, has_grown in ((100, False), (900, False), (110, False), (900, False), (900, False), (900, True)):
        distinct.timed(time_us)
        assert distinct.has_grown({}) == has_grown


SERVER = """
step(2, BLOCK=64)
print("warm", flush=True)
while True:
    time.sleep(0.05)
    step(3, BLOCK=64)
"""


def test_start_after_leaves_out_the_warm_up(tmp_path):
    assert [*captured(tmp_path, SERVER, "--start-after", 0.3, "--stop-after", 1)] == [3]


def test_start_on_signal_waits_for_it(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL + SERVER)
    started = Started("capture", "--out", "saved", "--start-on-signal", "--stop-after", 1, "main.py", cwd=tmp_path)
    while "warm" not in started.errors():
        assert started.process.is_alive()
        time.sleep(0.05)
    os.kill(started.process.pid, signal.SIGUSR1)
    assert started.finish().returncode == 0 and [*by_rows(tmp_path)] == [3]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--start-after", "-1"], "0 or more"),
        (["--start-after", 1, "--start-on-signal"], "choose one"),
        (["--start-after", 500], "after --start-after 500"),
    ],
)
def test_a_start_that_cannot_come_is_an_error(tmp_path, flags, cause):
    (tmp_path / "main.py").write_text(KERNEL + "step(2, BLOCK=64)")
    assert cause in lowtune("capture", "--out", "saved", *flags, "main.py", cwd=tmp_path, code=2).stderr


def test_listings_name_the_shape_and_leave_out_the_other_vendors_knobs(tmp_path):
    captured(tmp_path, "step(2, BLOCK=64), step(3, BLOCK=64)")
    listing = lowtune("knobs", "saved", cwd=tmp_path).stdout
    assert listing.startswith("gather float32[256, 4096], Lengths int64[2] on sm90") and "buffer_ops" not in listing
    assert "buffer_ops" in str(lowtune_json("knobs", "saved", cwd=tmp_path))
