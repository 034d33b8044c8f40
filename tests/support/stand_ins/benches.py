"""Scripted cards of unequal speed inside real device workers. A bench opens its files and binaries for real."""

import json
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lowtune.device import requests
from lowtune.device.bench import Screened
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.lower import lower
from lowtune.lowering.triton_compat.compiling import specialize
from lowtune.profiles.timing import TIMER
from support.stand_ins import devices

# By num_warps, a candidate's share of the baseline's time.
SHARES = {4: 1.0, 1: 0.9, 2: 0.5, 8: 1.2, 16: 1.3, 32: 1.4}


def environment(folder, models=(), **script):
    """`script` says what befalls the candidates with these numbers of warps. `folder` gets the events."""
    paths = [Path(__file__).parent / "site", Path(__file__).parents[2], *filter(None, [os.environ.get("PYTHONPATH")])]
    plan = {"folder": str(folder), "models": models, **script}
    return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "STAND_IN_CARDS": json.dumps(plan)}


def events(folder, *kinds):
    path = Path(folder, "events")
    return [
        each
        for each in map(json.loads, path.read_text().splitlines() if path.exists() else ())
        if each["kind"] in kinds
    ]


def searching(warps):
    """Flags for a search over nothing but these numbers of warps."""
    fixed = [f"--set={name}=auto" for name in KNOBS if name != "num_warps"]
    return "--time=600", f"--space=num_warps={warps}", *fixed


def outcomes(result):
    return {trial["changes"].get("num_warps", 4): trial["cost"] or trial["status"] for trial in result["history"]}


def wait_for(condition, seconds=240):
    until = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < until
        time.sleep(0.05)
    return found


def install():
    plan, patch = json.loads(os.environ["STAND_IN_CARDS"]), pytest.MonkeyPatch()
    cards = [devices.Device(bus, name=model) for bus, model in enumerate(plan["models"])]
    devices.install(patch, cards, is_amd=True)
    patch.setattr(torch.cuda, "device_count", lambda: len(devices.visible(cards, True)))
    patch.setattr(torch.cuda, "empty_cache", lambda: None)
    patch.setattr(requests, "Bench", Bench)
    if "triton" in plan:
        patch.setattr("triton.__version__", plan["triton"])


class Bench:
    checker, instruments = SimpleNamespace(tolerances={}, baseline_fault=None), SimpleNamespace(lack=None)

    def __init__(self, capture, target, effects, strictness, reference):
        self._plan, self._target = json.loads(os.environ["STAND_IN_CARDS"]), target
        self._card = self._plan.get("card", torch.cuda.get_device_properties(0).pci_bus_id)
        self._launch, self.baseline_us = capture.launch_on_host(), 100.0 * (1 + self._card)
        function = reference and reference.function_for(capture.manifest.kernel)
        files = [capture.folder, os.environ["TRITON_CACHE_DIR"], *filter(None, [os.environ.get("LOWTUNE_KNOBS")])]
        files += [function.__code__.co_filename] if function else []
        self._note("open", files=[str(Path(each).resolve()) for each in files])
        if self._card == self._plan.get("full"):
            raise MemoryError("the card is full")
        self._load(capture.manifest.shipped)
        self._time("baseline")

    def screen(self, candidate, is_for_energy):
        settings = candidate.settings
        plan, warps = self._plan, settings.get("num_warps", 4)
        self._load(settings)
        self._note("screen", warps=warps)
        # So that every card gets work, however slowly it starts.
        wait_for(lambda: len({each["card"] for each in self._events("screen")}) >= plan.get("together", 1))
        wait_for(lambda: "full" not in plan or plan["full"] in {each["card"] for each in self._events("open")})
        is_first = sum(each["warps"] == warps for each in self._events("screen")) == 1
        if warps == plan.get("crashes"):
            os.abort()
        if warps == plan.get("always_killed") or (warps == plan.get("killed") and is_first):
            os.kill(os.getpid(), signal.SIGKILL)
        if warps == plan.get("hangs") or plan.get("stalls"):
            self._note("stall", warps=warps)
            time.sleep(600)
        self._time(warps)
        return Screened(SHARES[warps])

    def recheck(self, candidate):
        self._load(candidate.settings)
        self._note("recheck")

    def times(self, candidates, *_):
        field = [each.settings for each in candidates]
        self._note("race", warps=[each.get("num_warps", 4) for each in field])
        if self._plan.get("killed") and len(self._events("race")) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return [[self.baseline_us * SHARES[each.get("num_warps", 4)]] * 30 for each in field]

    def _time(self, what):
        """The plan may have a graph of the baseline or a candidate abort, or a candidate fault under either timer."""
        if TIMER.uses_graphs:
            TIMER.before_graph()
        if what == self._plan.get("faults_when_timed") or (
            TIMER.uses_graphs and what == self._plan.get("graph_aborts")
        ):
            os.abort()
        self._note("timed", what=what, uses_graphs=TIMER.uses_graphs)

    def _nothing(self, *_):
        return None

    check = neighbours = telemetry = roofline = _nothing

    def _load(self, settings):
        call, cache = self._launch.resolve(settings), Path(os.environ["TRITON_CACHE_DIR"])
        before = {*cache.glob("*/__grp__*")}
        lower(specialize(call.kernel, self._target, *call.spread), self._target, call.knobs, call.facts)
        if {*cache.glob("*/__grp__*")} - before:
            self._note("compile")

    def _events(self, kind):
        return events(self._plan["folder"], kind)

    def _note(self, kind, **more):
        with Path(self._plan["folder"], "events").open("a") as file:
            file.write(json.dumps({"kind": kind, "card": self._card, "pid": os.getpid(), **more}) + "\n")
