"""Real compiles, with a scripted device in place of a GPU."""

import json

from lowtune.cli.summary import print_outcome
from lowtune.device.bench import Screened
from lowtune.device.requests import Baseline, Check, Measure, Screen
from lowtune.launch.gpu import Gpu
from lowtune.progress import Terminal
from lowtune.session.request import Request
from support.cli import lowtune_json


def capture_as_if_run(folder, program):
    """The sources of a request."""
    (folder / "main.py").write_text(program)
    # Every launch of a program that runs with no GPU but its first is marked as having no real values.
    for each in lowtune_json("capture", "--out", "saved", "main.py", cwd=folder):
        manifest = folder / each["folder"] / "capture.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"has_real_values": True}))
    return [str(folder / "saved")]


def script_device(
    monkeypatch, baseline_us, share, fault=lambda task, candidate, is_final: None, answer=None, **baseline
):
    """`baseline_us` takes a launch's arguments, and `share` a candidate's settings over those.

    `answer` may reply to a request first, or give `NotImplemented`.
    """

    class Scripted:
        def __init__(self, worker, task, *_):
            self.worker, self.task, self.arguments = worker, task, task.launch.keywords
            self.baseline = Baseline(baseline_us(task.shipped_call.arguments), {"Y": 1e-6}, **baseline)

        def submit(self, request):
            self.reply = self.call(request)
            self.worker.submit(int, seconds=300)

        def result(self):
            self.worker.result()
            return self.reply

        def call(self, request, *_):
            if answer and (reply := answer(request)) is not NotImplemented:
                return reply
            match request:
                case Screen(candidate):
                    return fault(self.task, candidate, False) or Screened(self.share(candidate))
                case Check(candidate, is_final):
                    return fault(self.task, candidate, is_final)
                case Measure(candidates):
                    return [[self.baseline.time_us * self.share(each)] * 30 for each in candidates]
            return None

        def share(self, candidate):
            return share({**self.arguments, **candidate.settings})

    monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("Scripted GPU", "sm90"))
    monkeypatch.setattr("lowtune.session.tuner.Device", Scripted)
    # The device worker only wakes the search, and needs no torch.
    monkeypatch.setattr("lowtune.workers.pool.DEVICE", "os")
    monkeypatch.setattr("lowtune.session.schedule.make_context", int)


def request(source, sets=None, spaces=None, **flags):
    flags = {"workers": 1, "time": 300, **flags}
    return Request.draft(source, None, None, sets, spaces, observer=Terminal(), **flags).placed()


def succeeds(outcome):
    """It also prints the summary."""
    print_outcome(outcome, as_json=False)
    return outcome.is_success
