"""Real compiles, with a scripted device in place of a GPU."""

import json

from lowtune.device.service import Baseline
from lowtune.launch.gpu import Gpu
from lowtune.search import tuning
from support.cli import lowtune_json


def capture_as_if_run(folder, program):
    """The sources of a request."""
    (folder / "main.py").write_text(program)
    # Every launch of a program that runs with no GPU but its first is marked as having no real values.
    for each in lowtune_json("capture", "--out", "saved", "main.py", cwd=folder):
        manifest = folder / each["folder"] / "capture.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"has_real_values": True}))
    return [str(folder / "saved")]


def script_device(monkeypatch, baseline_us, share):
    """`baseline_us` takes a launch's arguments, and `share` a candidate's settings. Every candidate is right."""

    class Scripted:
        def __init__(self, worker, subject, *_):
            self.worker, self.baseline = worker, Baseline(baseline_us(subject.shipped_call.arguments), {})

        def submit(self, _, settings):
            self.worker.submit(float, share(settings), seconds=300)

        def result(self):
            return self.worker.result()

        def call(self, method, field=(), *_, **__):
            return [[self.baseline.time_us * share(each)] * 30 for each in field] if method == "race" else None

    monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("Scripted GPU", "sm90"))
    monkeypatch.setattr(tuning, "Device", Scripted)
