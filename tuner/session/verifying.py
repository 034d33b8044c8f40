"""Verifying is a search whose only candidates are a preset's entries."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtune.capture.store import Capture
from lowtune.device.requests import Check
from lowtune.device.rules import Strictness
from lowtune.evaluate.admission import Rejected, compile_all, device_rejection
from lowtune.evaluate.task import BASELINE_SECONDS, TuningTask
from lowtune.files import scratch_folder
from lowtune.launch.settings import Settings
from lowtune.lowering.errors import InputError
from lowtune.presets.schema import Entry, Preset
from lowtune.presets.selection import RETUNE, fits
from lowtune.presets.store import locate, read_presets, update_preset
from lowtune.search.space import Space, spelled
from lowtune.session.entries import check_rules, foreign_constexprs, preset_of
from lowtune.session.families import Family, families
from lowtune.session.request import Request, output_folder
from lowtune.session.session import Outcome, Session
from lowtune.session.tasks import Prepared, captures_of, check_request, prepare_one
from lowtune.session.tuner import Tuner
from lowtune.workers.pool import WorkerPool


def verify(path: Path, request: Request) -> Outcome:
    """It is no success if a measured entry no longer passes its check."""
    presets = read_presets(path)
    if request.gpu is None:
        raise InputError("`verify` checks and times on a GPU, and this machine has none")
    # The presets that lowtune ships are not the user's to change.
    out = output_folder(Path("lowtune-out")) if locate(path) != path else path if path.is_dir() else path.parent
    has_failed = False
    with WorkerPool(request.config.workers) as pool, scratch_folder(out) as scratch:
        pool.start(with_device=True)
        captures = captures_of(request, scratch)
        found = [(each, _to_verify(presets, each, request)) for each in families(captures, request.target)]
        if not (found := [(family, chosen) for family, chosen in found if chosen]):
            raise InputError(f"no entry in {path} is for a launch of {request.typed_source} on {request.target.arch}")
        check_request(request, [chosen[0] for _, chosen in found], pool)
        session = Session(request, out, [family for family, _ in found])
        tuner = Tuner(pool, request.config, request.target, request.gpu)
        for family, chosen in found:
            outcomes = [_verified(each, presets, session, tuner, request, out) for each in chosen]
            has_failed |= not all(has_passed for _, has_passed in outcomes)
            # The entries for ranges are held to the same rule as those that they come from.
            if used := [each for each, _ in outcomes if each]:
                session.generalise(used[0], family)
    outcome = session.finish()
    return replace(outcome, is_success=outcome.is_success and not has_failed)


def _to_verify(presets: list[Preset], family: Family, request: Request) -> list[Capture]:
    """Each launch that has an entry of its own, and a few of those in ranges."""
    entries = {each: found for each in family.members if (found := _entries(presets, each, request))}
    probes = Family([*entries]).probes if entries else []
    return [each for each in entries if each in probes or not all(one.match.has_ranges for one in entries[each])]


def _verified(
    capture: Capture, presets: list[Preset], session: Session, tuner: Tuner, request: Request, out: Path
) -> tuple[Tuner | None, bool]:
    """Saves what holds at this launch. Gives the tuner that did so, and whether every measured entry passed."""
    entries = _entries(presets, capture, request)
    prepared, kernel, is_sound = prepare_one(request, tuner.pool, capture), capture.manifest.kernel, True
    if not isinstance(prepared, str):
        # Passing the check would not make them right.
        for entry in [*entries]:
            if reason := foreign_constexprs(entry, prepared[0]):
                request.observer.warn(f"an entry of {kernel} may be wrong: {reason}; {RETUNE}")
                is_sound &= entry.evidence.kind != "measured"
                entries.remove(entry)
        if not entries:
            return None, is_sound
    budget = {"trials": 1 + len(entries), "time": BASELINE_SECONDS, "sampler": "guided"}
    budget |= {"objective": entries[0].evidence.objective, "stop_at_limit": False}
    # An entry is held to the rule that it was tuned under, unless the user gives another.
    rules = entries[0].evidence.check
    if rules.reference and "reference" not in request.config.check_for(kernel):
        raise InputError(f"{kernel} was tuned against a reference; give it with --reference")
    check = {name: getattr(rules, name) for name in ("exact", "rtol", "atol")}
    budget |= check if request.config.strictness == Strictness() else {}
    tuner = replace(tuner, config=request.config.model_copy(update=budget))
    prepared = prepared if isinstance(prepared, str) else _only(prepared, entries)
    result = session.tune(tuner, capture, prepared)
    failed = [trial for trial in result.history if trial.status != "ok"]
    # A trial relies on this launch's sizes, which may rule out a knob that a range's binary can have.
    if all(entry.match.has_ranges for entry in entries):
        failed = [trial for trial in failed if trial.status != "refused"]
    doomed = [each for each in entries if each.match.has_ranges and _has_failed(each, [t.changes for t in failed])]
    if result.history and not isinstance(prepared, str):
        wrong = _wrong_ranges(entries, prepared[0], tuner, request)
        session.failures.add(
            prepared[0], result, check_rules(result), [(each.settings, fault) for each, fault in wrong]
        )
        doomed += [each for each, _ in wrong]
    if doomed:
        # A range that fails at one size is not to be trusted at the others.
        update_preset(preset_of(capture.manifest, result, []), out, doomed.__contains__)
    return tuner, is_sound and not ((failed or doomed) and all(entry.evidence.kind == "measured" for entry in entries))


def _has_failed(entry: Entry, failed: Sequence[Settings]) -> bool:
    return any(changes.items() <= entry.settings.items() for changes in failed)


def _wrong_ranges(
    entries: list[Entry], task: TuningTask, tuner: Tuner, request: Request
) -> list[tuple[Entry, Rejected]]:
    """A range runs a binary that does not rely on its sizes, which is not the one that the trials ran."""
    wrong = []
    for entry in (entry for entry in entries if entry.match.has_ranges and entry.settings and fits(task.launch, entry)):
        check = Check(task.candidate(entry.settings, entry.match.varying), is_final=True)
        # Where its proof does not hold the entry never runs, and its tile may leave the tensors.
        if entry.proved and isinstance(compile_all(task, [check.candidate], tuner.pool, BASELINE_SECONDS)[0], Rejected):
            continue
        if (fault := tuner.device_for(task).call(check, tuner.config.compile_timeout)) is not None:
            request.observer.warn(f"an entry of {task.name} for a range is dropped: {device_rejection(fault).message}")
            wrong.append((entry, device_rejection(fault)))
    return wrong


def _entries(presets: list[Preset], capture: Capture, request: Request) -> list[Entry]:
    manifest = capture.manifest
    return [
        entry
        for preset in presets
        if (preset.kernel, preset.source_hash, preset.arch)
        == (manifest.kernel, manifest.source_hash, request.target.arch)
        for entry in preset.entries
        if entry.match.covers(manifest.signature)
    ]


def _only(prepared: Prepared, entries: list[Entry]) -> Prepared:
    task, space = prepared
    for name in (name for entry in entries for name in entry.knobs if spelled(task, name) not in space.unchanged):
        raise InputError(f"the preset sets {name}, which {task.name} does not have; is LOWTUNE_KNOBS as it was?")
    settings = [{spelled(task, name): value for name, value in entry.settings.items()} for entry in entries]
    names = [name for name in space.unchanged if any(name in each for each in settings)]
    start = {name: space.unchanged[name] for name in names}
    points = [start, *({name: each.get(name, start[name]) for name in names} for each in settings)]
    dimensions = {name: list(dict.fromkeys(point[name] for point in points)) for name in names}
    # What a measured entry sets was chosen once, and is not ruled out now.
    named = frozenset(
        spelled(task, name) for each in entries if each.evidence.kind == "measured" for name in each.knobs
    ).union(*(each.named for each in entries))
    space = Space(dimensions, {}, {}, space.unchanged, seeds=points, permitted=points, named=named)
    return task.naming(named), space
