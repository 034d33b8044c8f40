"""Calls `lowtune.tune` with no GPU, in the way that its argument names, and prints `ok` if all was as it should be."""

import atexit
import contextlib
import logging
import os
import random
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import safetensors.torch
import torch
import triton
import triton.language as tl

import lowtune

SMALL = {"trials": 3, "workers": 1}


@triton.jit
def double(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at, at < n), at < n)


x, y = torch.arange(4096.0), torch.zeros(4096)


def work():
    double[lambda meta: (4096 // meta["BLOCK"],)](x, y, 4096, BLOCK=1024)


def state():
    owners = (torch.cuda, torch.cuda.device, torch.cuda.CUDAGraph, torch.serialization, torch.autograd.profiler.profile)
    owners += (safetensors.torch, triton.JITFunction, triton.runtime.Autotuner, triton.runtime.driver)
    hooks = triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook
    return {
        **{repr(owner): dict(vars(owner)) for owner in owners},
        "process": (dict(os.environ), [*sys.path], [*sys.meta_path], tempfile.gettempdir(), sys.stdout, sys.stderr),
        "hooks": ([[*each.calls] for each in hooks], [*map(signal.getsignal, signal.valid_signals())]),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "logging": ([*logging.root.handlers], logging.root.level, logging.getLogger("optuna").level),
        "held": (threading.enumerate(), psutil.Process().children(), psutil.Process().num_fds()),
        "tensors": (x.tolist(), y.tolist()),
    }


@contextlib.contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise SystemExit(f"no {kind.__name__}")


def untouched():
    def fail():
        work()
        raise KeyError("its own")

    # The profiler's first use changes the process itself.
    with torch.profiler.profile():
        pass
    calls, before, at_exit = [], state(), []
    atexit.register = lambda action, *args: at_exit.append(action) or action
    atexit.unregister = at_exit.remove
    with raises(KeyError, "its own"):
        lowtune.tune(fail)
    with raises(lowtune.InputError, "already running"):
        lowtune.tune(lambda: lowtune.tune(work))
    assert state() == before
    with torch.profiler.profile() as profile:
        result = lowtune.tune(lambda: calls.append(work()), kernel=double, space={"num_warps": (2, 8)}, **SMALL)
        torch.neg(x)
    assert "aten::neg" in {event.name for event in profile.events()}
    assert not (changed := [name for name, value in state().items() if value != before[name]]), changed
    assert not [each for each in at_exit if each.__module__.startswith("lowtune")]
    [launch] = result.launches
    assert (len(calls), launch.kernel, launch.verdict, launch.trials) == (1, "double", "shortlist", 3)
    assert {trial.changes.get("num_warps") for trial in launch.history} <= {None, 2, 8}
    assert result.report == Path("lowtune-out/report.html").absolute() and "double" in result.report.read_text()

    # Presets step aside for a second call, here from a thread, and are in force again after it.
    with result.apply(strict=True), ThreadPoolExecutor() as pool:
        again = pool.submit(lowtune.tune, work, out="amd", target="mi300x", **SMALL).result()
        assert (again.launches[0].target, again.launches[0].verdict) == ("gfx942", "shortlist")
        assert type(vars(triton.JITFunction)["run"]).__module__.startswith("lowtune")
    assert vars(triton.JITFunction) == before[repr(triton.JITFunction)]


def files():
    def train():
        Path("early.txt").write_text("kept")
        work()
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(), Path(os.devnull).open("w"):
            torch.save(y, draft := Path(folder, "draft"))
            for write in (
                lambda: Path("model.pt").write_text("spoilt"),
                lambda: np.save("new.npy", y.numpy()),
                lambda: safetensors.torch.save_file({"y": y}, "model.pt"),
                lambda: draft.replace("model.pt"),
                lambda: Path("model.pt").unlink(),
                lambda: ThreadPoolExecutor().submit(torch.save, y, "model.pt").result(),
            ):
                with raises(PermissionError, "no GPU"):
                    write()
        double.warmup(x, y, 4096, BLOCK=512, grid=(8,))
        torch.save(y, "model.pt")

    Path("model.pt").write_text("trained")
    assert lowtune.tune(train, **SMALL).launches[0].verdict == "shortlist"
    assert sorted(path.name for path in Path().iterdir()) == ["early.txt", "lowtune-out", "model.pt"]
    assert Path("model.pt").read_text() == "trained"
    torch.save(x, "model.pt")
    assert torch.equal(torch.load("model.pt"), x)


def compiled():
    import pytest

    from support.stand_ins import inductor

    inductor.install(pytest.MonkeyPatch())
    step = torch.compile(lambda values: values.sin() + 1, options=inductor.CONFIG)
    step(x)
    # The second size compiles after a skipped launch.
    result = lowtune.tune(lambda: (step(x), step(x[:1000])), **SMALL)
    assert [launch.verdict for launch in result.launches] == ["shortlist"] * 2 and "fuses" in str(result), result


def plain():
    print(lowtune.tune(work, **SMALL))


globals()[sys.argv[1]]()
print("ok")
