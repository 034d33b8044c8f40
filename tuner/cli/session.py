"""What `tune` and `verify` share: each launch's result is saved as soon as it is known."""

import shlex
import sys
import tempfile
import time
from pathlib import Path

import triton

from lowtune.capture.store import Capture
from lowtune.cli.output import print_json
from lowtune.cli.progress import show_progress
from lowtune.cli.request import Request
from lowtune.cli.subjects import Prepared
from lowtune.files import write_atomically
from lowtune.launch.settings import show
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.presets.store import save_preset
from lowtune.reports import html, wording
from lowtune.reports.run import LaunchResult, Run
from lowtune.search.checkpoint import Checkpoint
from lowtune.search.space import Space
from lowtune.search.subject import Subject
from lowtune.search.tuning import Tuner, preset_for


class Session:
    def __init__(self, request: Request, out: Path, total: int) -> None:
        self._request, self._out, self._total = request, out, total
        (out / "runs").mkdir(exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out / "runs"))
        self._folder.chmod(out.stat().st_mode)
        self._run = Run(triton=triton.__version__, source=request.typed_source, launches=[])
        self._checkpoints: list[Checkpoint] = []

    def tune(self, tuner: Tuner, capture: Capture, prepared: Prepared | str) -> LaunchResult:
        """One launch that cannot be tuned does not stop the others."""
        manifest, number = capture.manifest, len(self._run.launches) + 1
        try:
            if isinstance(prepared, str):
                raise LowtuneError(prepared)
            subject, space = prepared
            result = self._resumed(tuner, subject, space, number)
        except InputError:
            raise
        except LowtuneError as error:
            result = tuner.blank_result(manifest, str(error))
        else:
            result.preset = save_preset(preset_for(subject, result, tuner.config.finalists), self._out).name
        self._run.launches.append(result)
        write_atomically(self._folder / "run.json", self._run.model_dump_json(indent=1))
        return result

    def _resumed(self, tuner: Tuner, subject: Subject, space: Space, number: int) -> LaunchResult:
        title = f"[{number}/{self._total}] {subject.name}"
        checkpoint = Checkpoint.resume(self._out, subject, space, tuner.gpu)
        self._checkpoints.append(checkpoint)
        if result := checkpoint.result(tuner.config):
            print(f"{title}: finished before the interruption", file=sys.stderr)
            return result
        if checkpoint.trials:
            print(f"{title}: resuming after {len(checkpoint.trials)} trials", file=sys.stderr)
        with show_progress(title, tuner.measures(subject.manifest)) as progress:
            result = tuner.tune(subject, space, self._folder / f"study-{number}.log", progress, checkpoint)
        checkpoint.finish(result, tuner.config)
        return result

    def finish(self, as_json: bool) -> int:
        """Writes the report, prints the summary, and gives the exit code."""
        report = self._out / "report.html"
        write_atomically(report, html.render(self._run))
        for checkpoint in self._checkpoints:
            checkpoint.discard()
        print(self._summary(report), file=sys.stderr if as_json else sys.stdout)
        if as_json:
            print_json([launch.model_dump(mode="json") for launch in self._run.launches])
        return 0 if any(launch.preset for launch in self._run.launches) else 1

    def _summary(self, report: Path) -> str:
        lines = []
        for launch in self._run.launches:
            lines += [f"{launch.kernel} {wording.first_tensor(launch)}".strip(), f"  {wording.headline(launch)}"]
            lines += [f"  with {show(launch.changes)}"] if launch.changes else []
            lines += [f"  {wording.tally(launch)}"] if launch.history else []
            if launch.history[1:] and all(trial.status != "ok" for trial in launch.history[1:]):
                lines += [f"  every candidate failed; the first: {launch.history[1].message}"]
        lines += ["", f"Report: {report}"]
        request, out = self._request, shlex.quote(str(self._out))
        kinds = {launch.evidence for launch in self._run.launches if launch.preset}
        if "measured" in kinds:
            program = request.typed_source if request.command else "-- python YOUR_PROGRAM.py"
            lines += ["Apply the presets with:", f"  lowtune run --presets {out} {program}"]
        if "estimated" in kinds:
            needs_values = request.gpu is not None
            source = "YOUR_PROGRAM.py" if needs_values else request.typed_source
            lines += ["An estimate is never applied. Check and time the shortlist on the GPU with:"]
            lines += [f"  lowtune verify {out} {source}"]
        return "\n".join(lines)
