"""The two timers, on a GPU in simulated time and on a real one."""

import contextlib
import statistics
from types import SimpleNamespace

import pytest
import torch

from lowtune.lowering.errors import LowtuneError
from lowtune.profiles import timing
from lowtune.profiles.timing import TIMER, Replay, Stopwatch, require_sound_graphs
from support.stand_ins.simulated import Gpu


@pytest.fixture
def by_events(monkeypatch):
    monkeypatch.setattr(TIMER, "uses_graphs", False)


def simulated_stopwatch(monkeypatch):
    """The host takes 10 us to queue an eviction that takes 130 us."""
    gpu = Gpu(monkeypatch)
    monkeypatch.setattr(timing, "last_level_cache_bytes", lambda: 2**28)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: SimpleNamespace(sum=launcher(gpu, 10e-6, 130e-6)))
    return gpu, Stopwatch(lambda: None)


def launcher(gpu, host_seconds, gpu_seconds):
    def launch():
        gpu.clock.sleep(host_seconds)
        gpu.work(gpu_seconds, 0)()

    return launch


def test_events_leave_out_the_hosts_cost_of_launching(by_events, monkeypatch):
    gpu, stopwatch = simulated_stopwatch(monkeypatch)
    replays = [Replay([launcher(gpu, 60e-6, seconds)] * 128) for seconds in (4e-6, 5e-6)]
    assert stopwatch.alternate(replays, 3) == [pytest.approx([4] * 3), pytest.approx([5] * 3)]


def test_a_launch_that_waits_for_the_gpu_is_still_timed(by_events, monkeypatch):
    gpu, stopwatch = simulated_stopwatch(monkeypatch)
    launch = launcher(gpu, 60e-6, 1e-3)
    replay = Replay([lambda: (torch.cuda.synchronize(), launch())])
    assert stopwatch.alternate([replay], 1) == [pytest.approx([1060])]


@pytest.mark.parametrize(
    ("replayed", "direct", "is_blamed"), [([1, 1, 1], 1, False), ([1, 1, 7], 1, True), ([7, 7, 7], 7, False)]
)
def test_a_graph_is_blamed_if_the_baseline_is_wrong_only_there(monkeypatch, replayed, direct, is_blamed):
    outputs, written, marks = iter(replayed), [], []
    graph = SimpleNamespace(capture_begin=int, capture_end=int, replay=lambda: written.append(next(outputs)))
    for name, stand_in in {"CUDAGraph": lambda: graph, "Stream": int, "synchronize": int}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(TIMER, "before_graph", lambda: marks.append("graph"))

    def fault(run):
        run()
        return None if written[-1] == 1 else "Y differs"

    with pytest.raises(LowtuneError, match="only in a graph: Y differs") if is_blamed else contextlib.nullcontext():
        require_sound_graphs(lambda: written.append(direct), fault)
    assert marks


@pytest.mark.gpu
def test_events_run_each_launch_as_a_graph_does(monkeypatch):
    values = torch.zeros(2**20, device="cuda")
    stopwatch = Stopwatch(values.zero_)
    for uses_graphs in (True, False):
        monkeypatch.setattr(TIMER, "uses_graphs", uses_graphs)
        replay = Replay([lambda: values.add_(1)] * 32)
        (times,) = stopwatch.alternate([replay], 3)
        assert (replay.graph is not None) == uses_graphs and statistics.median(times) > 0
        assert values.eq(32).all() and replay.head_start < timing.MOST_HEAD_START
