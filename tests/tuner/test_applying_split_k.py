"""A preset with `split_k` for a range of sizes: each launch becomes two, round a workspace of its own."""

import threading

import pytest
import torch
import triton
import yaml

import lowtune
from lowtune.launch import gpu
from lowtune.launch.identity import source_hash
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.lowering.triton_compat.launching import watch_launches
from support.kernels import long_product

pytestmark = pytest.mark.filterwarnings("error::lowtune.PresetWarning")
TILE_BYTES = 16 * 32 * 4


def applied(folder):
    arguments = {
        "A": "float16[1..999, 1..999, 1..9999] strides [1..9999999, 1..9999, 1]",
        "B": "float16[1..9999, 64] strides [64, 1]",
        "C": "float32[1..999, 1..999, 64] strides [1..99999, 64, 1]",
    }
    match = {"arguments": arguments | {"m": "1..999", "n": 64, "k": "1..9999", "ADDS": False}}
    entry = {"match": match | {"grid": ["1..99", 2, "1..999"]}, "knobs": {"split_k": 4}}
    card, header = gpu.current_gpu(), {"format": 1, "kernel": "long_product", "source_hash": source_hash(long_product)}
    header |= {"gpu": card.model, "arch": card.arch, **compiler_versions(card.arch)}
    (folder / "preset.yaml").write_text(yaml.dump(header | {"entries": [entry | {"evidence": {"kind": "measured"}}]}))
    return lowtune.apply(folder, strict=True)


def operands(batches, m, k, device="cpu"):
    a, b = (torch.randn(shape, dtype=torch.float16, device=device) for shape in ((batches, m, k), (k, 64)))
    return a, b, torch.full((batches, m, 64), torch.nan, device=device)


def multiply(a, b, c):
    batches, m, k = a.shape
    return long_product[(triton.cdiv(m, 16), 2, batches)](a, b, c, m, 64, k, False)


def test_each_launch_gets_a_workspace_on_its_stream_and_gives_it_back(driver, tmp_path):
    with applied(tmp_path):
        for stream, (batches, m) in enumerate([(2, 16), (3, 48), (3, 48)]):
            driver.get_current_stream = lambda device, stream=stream: stream
            binary = multiply(*operands(batches, m, 512))
            first, second = driver.launches[2 * stream :]
            assert (first.grid, second.grid) == ((m // 16, 2, 4 * batches), (m // 16, 2, batches))
            assert first.arguments == second.arguments and first.arguments[7:] == (driver.memory.freed[-1], batches)
            assert driver.memory.given[first.arguments[7]][0] == 4 * batches * m // 16 * 2 * TILE_BYTES
        binary[1, 2, 2](*operands(2, 16, 512), 16, 64, 512, False, stream=77)
    assert driver.memory.given[driver.memory.freed[-1]][1] == 77
    assert driver.memory.freed == [*driver.memory.given] and len(driver.loaded) == 1
    assert [*binary.src.signature.values()][7:] == ["*i8", "i32"]


def test_hooks_see_one_launch(driver, tmp_path):
    seen = []

    def note(*_):
        seen.append(len(driver.launches))

    with applied(tmp_path), watch_launches(note, note):
        multiply(*operands(2, 16, 512))
    assert seen == [0, 2]


@pytest.mark.parametrize(("batches", "is_full"), [(300, False), (2, True)])
def test_with_many_programs_or_no_memory_it_runs_once_as_triton_lowers_it(driver, tmp_path, batches, is_full):
    driver.memory.is_full = is_full
    with applied(tmp_path):
        binary = multiply(*operands(batches, 16, 512))
    (only,) = driver.launches
    assert only.binary != binary.kernel and only.grid == (1, 2, batches) and len(only.arguments) == 7


def assert_right(a, b, c):
    torch.testing.assert_close(c.double(), (a.double() @ b.double()).clamp(min=-40), rtol=1e-4, atol=1e-2)


@pytest.mark.gpu
def test_results_agree_with_float64_at_any_size_and_repeat_exactly(tmp_path):
    with applied(tmp_path):
        for sizes in [(2, 16, 4096), (3, 48, 1008), (2, 16, 48), (2, 21, 1001), (700, 16, 512)]:
            a, b, c = operands(*sizes, "cuda")
            assert multiply(a, b, c).planner.parts.number == 4
            assert_right(a, b, c)
            held = torch.cuda.memory_allocated()
            for _ in range(10):
                multiply(a, b, again := torch.empty_like(c))
                assert torch.equal(again, c)
            del again
            assert torch.cuda.memory_allocated() <= held


@pytest.mark.gpu
def test_a_graph_keeps_its_workspace(tmp_path):
    first, second, other = (operands(2, 16, 4096, "cuda") for _ in range(3))
    with applied(tmp_path):
        multiply(*other)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            multiply(*first), multiply(*second)
    torch.cuda.empty_cache()
    # If the workspace were free for all, one of these would have it.
    bystanders = [torch.ones(16 * TILE_BYTES // 4, device="cuda") for _ in range(256)]
    for _ in range(2):
        first[0].normal_()
        graph.replay()
        assert_right(*first), assert_right(*second)
    assert torch.stack(bystanders).eq(1).all()


@pytest.mark.gpu
@pytest.mark.parametrize("streams", [1, 2])
def test_threads_and_streams_do_not_share_a_workspace(tmp_path, streams):
    def work(stream, cases):
        with torch.cuda.stream(stream):
            for each in cases:
                multiply(*each)

    pool = [torch.cuda.Stream() for _ in range(streams)]
    cases = [[operands(2, 16, 8192, "cuda") for _ in range(40)] for _ in range(2)]
    with applied(tmp_path):
        multiply(*operands(2, 16, 8192, "cuda"))
        torch.cuda.synchronize()
        threads = [threading.Thread(target=work, args=(pool[n % streams], cases[n])) for n in range(2)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    torch.cuda.synchronize()
    for each in cases[0] + cases[1]:
        assert_right(*each)
