import importlib.util
import re

import pytest
import torch

from lowtune.workers import anatomy
from lowtune.workers.compiling import anatomy_job
from support.compiling import ARCHES, job_of
from support.kernels import launch_of, scale_launch
from support.zoo import make_case


def titles(pictures):
    return [picture.title.partition(",")[0] for picture in pictures]


@pytest.mark.parametrize(("arch", "lanes"), [("sm90", 32), ("gfx942", 64)])
@pytest.mark.parametrize(("width", "run"), [(128, 8), (32, 2)])
def test_a_flat_tile_is_wrapped_into_rows(arch, lanes, width, run):
    load, _ = anatomy_job(job_of(scale_launch(), arch, vector_width=width)).layouts
    threads = [[(64 * row + column) // run for column in range(64)] for row in range(32)]
    assert load.shape == [2048] and f"sizePerThread = [{run}]" in load.layout
    assert load.lanes == [[thread % lanes for thread in row] for row in threads]
    assert load.warps == [[thread // lanes % 4 for thread in row] for row in threads]


@pytest.mark.parametrize("arch", ARCHES)
def test_titles_pair_up_and_banks_follow_the_swizzle(arch):
    launch = make_case("small_matmul").launch
    stock = anatomy_job(job_of(launch, arch))
    plain = anatomy_job(job_of(launch, arch, shared_swizzle="none", async_copy="off"))
    assert titles(stock.layouts) == ["load A", "load B", "dot", "load Bias", "store C"]
    assert [each.title for each in plain.layouts] == [each.title for each in stock.layouts]
    assert titles(plain.banks) == titles(stock.banks) == ["buffer of A", "buffer of B"]
    count = 64 if arch == "gfx950" else 32
    assert plain.banks[0].banks == [[(64 * row + column) // 2 % count for column in range(64)] for row in range(32)]
    assert stock.banks[0].banks != plain.banks[0].banks and stock.banks[0].ways < plain.banks[0].ways
    assert any(note.is_costly and "bank conflicts" in note.text for note in plain.notes)
    assert not re.search(r"loc\(|#loc|\.loc\s|\.debug_|zoo\.py", stock.ttgir + stock.assembly)
    assert "tt.dot" in stock.ttgir and re.search(r"mma\.sync|v_mfma", stock.assembly)
    assert stock.facts["Warps"] == 4 and stock.facts["Matrix instructions"] > 0


def test_a_dots_picture_is_the_instructions_fragment():
    (dot,) = (
        each for each in anatomy_job(job_of(make_case("small_matmul").launch, "sm90")).layouts if "dot" in each.title
    )
    assert [row[:8] for row in dot.lanes[:16]] == [[row % 8 * 4 + n // 2 for n in range(8)] for row in range(16)]


def test_bulk_copies_have_buffers_and_barriers_have_no_picture():
    found = anatomy_job(job_of(make_case("descriptors").launch, "sm90"))
    assert titles(found.banks) == ["buffer of A", "buffer of B", "buffer of C"]
    assert titles(found.layouts) == ["dot", "store C"]


SCRIPT = """import triton
import triton.language as tl

@triton.jit
def fetch(X):
    return tl.load(X + 16 * tl.arange(0, 512))

@triton.jit
def total(X, Y):
    tl.store(Y, tl.sum(fetch(X)))
"""


def test_listings_outlive_their_file(tmp_path):
    path = tmp_path / "gone.py"
    path.write_text(SCRIPT)
    spec = importlib.util.spec_from_file_location("gone", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    job = job_of(launch_of(module.total, (1,), torch.zeros(8192), torch.zeros(1)), "sm90")
    path.unlink()
    found, lines = anatomy_job(job), SCRIPT.splitlines(keepends=True)
    listings = [(each.first_line, each.text) for each in found.listings]
    assert listings == [(8, "".join(lines[7:])), (4, "".join(lines[3:6]))]
    assert [(note.file, note.line) for note in found.notes if note.is_costly] == [(str(path), 6)]


def test_facts_and_texts_survive_a_failure_to_explain(monkeypatch):
    monkeypatch.setattr(anatomy, "explain", None)
    monkeypatch.setattr(anatomy, "thread_maps", None)
    job = job_of(scale_launch(), "sm90")
    found = anatomy_job(job)
    assert found == anatomy_job(job, with_findings=False)
    assert found.facts and found.ttgir and found.assembly and found.listings and not found.notes


@pytest.mark.parametrize(("arch", "settings"), [("sm90", {"tma": "on"}), ("gfx942", {})])
def test_a_buffer_is_not_named_after_the_operands_of_the_dot_that_fills_it(arch, settings):
    found = anatomy_job(job_of(make_case("attention").launch, arch, **settings))
    titles = [each.title for each in found.banks]
    assert not [text for text in (*titles, *(each.text for each in found.notes)) if re.search(r"of \w+ or ", text)]
    assert ("buffer of Out" in titles) == ("tma" in settings)
