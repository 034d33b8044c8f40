"""A run's results. Each is saved as soon as it is known."""

import bisect
import itertools
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import triton

from lowtune.capture.store import Capture
from lowtune.evaluate.task import TuningTask
from lowtune.files import write_atomically
from lowtune.launch.signature import first_shape
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.presets.schema import Entry
from lowtune.presets.store import preset_path, stored_entries, stored_winners, update_preset
from lowtune.profiles.runs import LaunchResult, Run
from lowtune.search.checkpoint import Checkpoint
from lowtune.search.space import Space
from lowtune.search.study import export_study
from lowtune.session.challenging import challenge, is_faster_on_record
from lowtune.session.entries import preset_for, preset_of, serves
from lowtune.session.failures import Failures
from lowtune.session.families import Family
from lowtune.session.generalising import general_entries
from lowtune.session.merging import StoredEntries
from lowtune.session.request import Request
from lowtune.session.results import write_report
from lowtune.session.tasks import Prepared
from lowtune.session.tuner import Tuner

# How many winners at other sizes a search starts from.
NEIGHBOURS = 3


@dataclass(frozen=True)
class Outcome:
    run: Run
    report: Path
    # What to run next, by the words that introduce each. Unlike the run's own, they hold the program's arguments.
    commands: dict[str, str]
    is_success: bool


class Session:
    """For each family, call `tune` on some launches and then `generalise`, or else `leave`. Then call `finish`."""

    def __init__(self, request: Request, out: Path, families: Sequence[Family]) -> None:
        self._request, self._out, self._total = request, out, len(families)
        self._observer = request.observer
        # Families may finish in any order, so each has its ranks set aside.
        self._ranks: dict[Capture, Iterator[int]] = {}
        self._positions = {each: place for place, family in enumerate(families, 1) for each in family.members}
        for family in families:
            self._ranks |= dict.fromkeys(family.members, itertools.count(len(self._ranks) + 1))
        (out / "runs").mkdir(exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out / "runs"))
        self._folder.chmod(out.stat().st_mode)
        versions = {name: metadata.version(name) for name in ("torch", "lowtune")}
        self._run = Run(triton=triton.__version__, versions=versions, source=request.stored_source, launches=[])
        # The run lists its launches in the program's order.
        self._launched_at: list[int] = []
        self._results: dict[Path, LaunchResult] = {}
        # The entries that this run has written for single launches.
        self._exact: dict[Path, Entry] = {}
        self._checkpoints: list[Checkpoint] = []
        # The stored entries that each result of this run was measured against, and beat.
        self._beaten: dict[Capture, list[Entry]] = {}
        self.failures = Failures(out)

    def tune(self, tuner: Tuner, capture: Capture, prepared: Prepared | str) -> LaunchResult:
        """One launch that cannot be tuned does not stop the others."""
        manifest, number = capture.manifest, next(self._ranks[capture])
        try:
            if isinstance(prepared, str):
                raise LowtuneError(prepared)
            task, space = prepared
            result = self._resumed(tuner, task, space, number)
            self._save(tuner, task, space, result)
        except InputError:
            raise
        except LowtuneError as error:
            result = tuner.blank_result(manifest, str(error))
        self._add(capture, result, number)
        self._store()
        return result

    def _save(self, tuner: Tuner, task: TuningTask, space: Space, result: LaunchResult) -> None:
        """The result replaces the folder's entries for this launch, unless one of those is faster."""
        preset = preset_for(task, space, result, tuner.config.finalists)
        new, result.preset = preset.entries[0], preset_path(preset, self._out).name
        self.failures.add_search(task, result)
        stored = [entry for entry in stored_entries(preset, self._out) if serves(entry, task)]
        is_measured = result.evidence == "measured"
        beaten, faster = challenge(stored, task, result, tuner, self.failures) if is_measured else (stored, None)
        if faster:
            result.warnings.append(f"{faster}, so it stays in {result.preset}; delete it there to have this result")
            return
        self._beaten[task.capture] = beaten

        def is_faster(old: Entry) -> bool:
            """Another command may have written it since."""
            return old not in beaten and serves(old, task) and is_faster_on_record(old, new.evidence.speedup)

        def is_replaced(old: Entry) -> bool:
            return new.match.covers(old.match) and serves(old, task) and not is_faster(old)

        def ordered(kept: list[Entry]) -> list[Entry]:
            return [*itertools.filterfalse(is_faster, kept), *preset.entries, *filter(is_faster, kept)]

        update_preset(preset, self._out, is_replaced, ordered)
        self._exact[task.capture.folder] = new

    def generalise(self, tuner: Tuner, family: Family) -> None:
        """Turns the winners of its searches into entries for all its sizes, and accounts for its other launches."""
        searched = [each for each in family.members if each.folder in self._results]
        results = [self._results[each.folder] for each in searched]
        measured = [each for each in results if each.verdict in ("gain", "no gain") and each.objective == "time"]
        followers = {each: tuner.blank_result(each.manifest) for each in family.members if each not in searched}
        searched_at = first_shape(results[0].arguments) or "another launch"
        for result in followers.values():
            result.follows, result.reason = results[0].rank, f"{searched_at} was searched in its place"
        if measured:
            try:
                self._save_ranges(tuner, family, searched[results.index(measured[0])], followers)
            except InputError:
                raise
            except LowtuneError as error:
                measured[0].warnings.append(f"its entry holds for this size only: {error}")
        for capture, result in followers.items():
            self._add(capture, result)
        self._store()

    def _save_ranges(self, tuner: Tuner, family: Family, lead: Capture, followers: dict[Capture, LaunchResult]) -> None:
        results = {each: self._results.get(each.folder) or followers[each] for each in family.members}
        blank = preset_of(lead.manifest, results[lead], [])
        named = {*self._request.overrides.values}
        if len(family.probes) > 1 and results[lead].verdict == "gain":
            self._observer.note(f"{blank.kernel}: confirming at {len(family.probes)} of {len(results)} sizes")
        stored = StoredEntries(stored_entries(blank, self._out), family.members, self._beaten, self.failures)
        entries, idle = general_entries(family, lead, results, stored, self.failures, tuner, named)
        merged = [self._exact[each.folder] for each in idle if each.folder in self._exact]

        def is_replaced(old: Entry) -> bool:
            return any((old.match, old.settings) == (each.match, each.settings) for each in merged)

        path = update_preset(replace(blank, entries=entries), self._out, is_replaced, stored.merged)
        for result in (result for result in followers.values() if result.range):
            result.preset = path.name

    def leave(self, tuner: Tuner, family: Family, limit: str) -> None:
        reason = f"left out by the budget, {limit}; raise that, or name it with --kernel"
        for capture in family.members:
            self._add(capture, tuner.blank_result(capture.manifest, reason).model_copy(update={"is_left": True}))

    def _add(self, capture: Capture, result: LaunchResult, rank: int = 0) -> None:
        result.count, result.share = capture.usage.count, capture.usage.share
        result.rank = rank or next(self._ranks[capture])
        result.program_share, self._results[capture.folder] = capture.usage.program_share, result
        place = bisect.bisect(self._launched_at, capture.manifest.launched_at)
        self._launched_at.insert(place, capture.manifest.launched_at)
        self._run.launches.insert(place, result)

    def _store(self) -> None:
        write_atomically(self._folder / "run.json", self._run.model_dump_json())

    def _resumed(self, tuner: Tuner, task: TuningTask, space: Space, number: int) -> LaunchResult:
        shape = first_shape(task.manifest.match["arguments"])
        title = f"[{self._positions[task.capture]}/{self._total}] {task.name} {shape}".strip()
        rules = tuner.config.check_for(task.name) | {"objective": tuner.config.objective}
        checkpoint = Checkpoint.resume(self._out, task, space, tuner.gpu, rules)
        self._checkpoints.append(checkpoint)
        if result := checkpoint.result(tuner.config):
            self._observer.note(f"{title}: finished before the interruption")
            return result
        if checkpoint.trials:
            self._observer.note(f"{title}: resuming after {len(checkpoint.trials)} trials")
        # The same knobs mostly win at other sizes, and under other constexprs.
        earlier = (each for each in reversed(self._results.values()) if each.kernel == task.name and each.changes)
        winners = [each.config for each in earlier][:NEIGHBOURS]
        winners += stored_winners(self._out, task.name)[:NEIGHBOURS]
        seeds = [
            {name: each[name] for name, values in space.dimensions.items() if each.get(name, ()) in values}
            for each in winners
        ]
        space = replace(space, seeds=[*seeds, *space.seeds])
        try:
            with self._observer.searching(title, tuner.measures(task.manifest)) as progress:
                result = tuner.tune(task, space, progress, checkpoint)
        except BaseException as error:
            self._drop_failed(tuner, task, checkpoint)
            if not isinstance(error, LowtuneError):
                raise
            kept = f". Its {len(checkpoint.trials)} trials are kept, and the same command goes on from them"
            raise type(error)(f"{error}{kept if checkpoint.trials else ''}") from None
        checkpoint.finish(result, tuner.config)
        export_study(self._folder / f"study-{number}.log", space, result.history)
        return result

    def _drop_failed(self, tuner: Tuner, task: TuningTask, checkpoint: Checkpoint) -> None:
        """A search that ends early has no result, but its failed trials count against the stored entries."""
        result = tuner.blank_result(task.manifest)
        result.history = [each.trial for each in checkpoint.trials if each.trial]
        result.check = tuner.config.check_for(task.name)
        self.failures.add_search(task, result)
        for warning in result.warnings:
            self._observer.warn(f"{task.name}: {warning}")

    def finish(self) -> Outcome:
        commands = _next_commands(self._run.launches, self._request, self._out, self._request.typed_source)
        stored = _next_commands(self._run.launches, self._request, self._out, self._request.stored_source)
        self._run.next_command = next(iter(stored.values()), "")
        self._store()
        report = write_report(self._run, self._out, self._observer)
        for checkpoint in self._checkpoints:
            checkpoint.discard()
        return Outcome(self._run, report, commands, any(launch.preset for launch in self._run.launches))


def _next_commands(launches: list[LaunchResult], request: Request, out: Path, source: str) -> dict[str, str]:
    """By the words that introduce each. `source` is the request's, as typed or as stored."""
    commands = {}
    kinds, folder = {launch.evidence for launch in launches if launch.preset}, shlex.quote(str(out))
    if "measured" in kinds:
        program = source if request.command else "-- python YOUR_PROGRAM.py"
        commands["Apply the presets with:"] = f"lowtune run --presets {folder} {program}"
        commands["Measure what the program gains with:"] = f"lowtune compare --presets {folder} {program}"
    if "estimated" in kinds:
        needs_values = request.gpu is not None
        program = "YOUR_PROGRAM.py" if needs_values else source
        purpose = "An estimate is never applied. Check and time the shortlist on the GPU with:"
        commands[purpose] = f"lowtune verify {folder} {program}"
    return commands
