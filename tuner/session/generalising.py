"""From the winners at one or a few sizes to the entries for a whole family."""

from collections.abc import Mapping, Sequence
from functools import partial

from lowtune.capture.store import Capture
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Plain, Settings
from lowtune.launch.signature import covers_all, has_range
from lowtune.lowering.errors import LowtuneError
from lowtune.presets.schema import Entry, Support
from lowtune.profiles.runs import LaunchResult
from lowtune.search.budget import shortest_us
from lowtune.session.domains import Domain
from lowtune.session.entries import check_rules
from lowtune.session.failures import Failures
from lowtune.session.families import Family
from lowtune.session.merging import StoredEntries
from lowtune.session.probing import Option, Probe, options_for, probe
from lowtune.session.ranges import SLACK, Ranges
from lowtune.session.tuner import Tuner
from lowtune.session.verdict import figures


def general_entries(
    family: Family,
    lead: Capture,
    results: Mapping[Capture, LaunchResult],
    stored: StoredEntries,
    failures: Failures,
    tuner: Tuner,
    named: set[str],
) -> tuple[list[Entry], list[Capture]]:
    """The entries, and the launches whose own entries they make needless. It fills in the `results` of the family.

    `lead` has been searched. `named` has the knobs that the user asked for, even if they slow the host. The `stored`
    entries are measured at the same launches.
    """
    task = TuningTask(lead, tuner.target, tuner.pool.compilers[0])
    domain = Domain(family.members, tuner.target, task.survey.effects.addressing, task.survey.follow_tables)
    searches = {capture: result for capture, result in results.items() if result.history}
    # A search at a short launch has such a knob only if the user asked for it, now or when a verified entry was made.
    won_at = [(name, value, each.baseline_us or 0) for each in searches.values() for name, value in each.config.items()]
    named = named | {name for name, value, time_us in won_at if time_us < shortest_us({name: value})}
    captures, earlier = stored.probes(dict.fromkeys([lead, *family.probes, *searches])), stored.settings()
    options = options_for(task, domain, [*searches.values()], earlier, failures.settings(family.members), tuner)
    tile = None
    if any(each.usage.is_direct for each in family.members):
        # The program keeps the first launch's tile for all sizes.
        won = results[lead].config
        is_authors = bool(won) and task.is_authors(won)
        tile = _tile(won if is_authors else lead.manifest.shipped, task)
        options = [each for each in options if _tile(dict(each.settings), task) == tile]
    probes, check = [], check_rules(results[lead])
    for capture in captures if options or earlier else []:
        try:
            own = task if capture is lead else TuningTask(capture, tuner.target, tuner.pool.compilers[0])
            rivals, report = stored.options(own, results[capture]), partial(failures.add, own, results[capture], check)
            probes.append(probe(own, options, rivals, searches.get(capture), tuner, named, report))
            stored.record(own, results[capture], probes[-1])
        except LowtuneError as error:
            if capture is lead:
                raise
            # Nothing is known at this size, so nothing is applied round it.
            results[capture].warnings.append(f"it could not be measured, so it gets no entry: {error}")
            wrong = [each for each in options if dict(each.settings) in failures.settings([capture])]
            probes.append(Probe(capture, results[lead].baseline_us or 0, {}, wrong=wrong))
    probes = probes or [Probe(each, result.baseline_us or 0, result.tolerance) for each, result in searches.items()]
    ranges = Ranges(domain, probes, task.survey.effects.steering, tuner.config.min_gain)
    speedups = {}
    for each in probes:
        option, result = ranges.chosen(each), results[each.capture]
        speedups[each.capture] = each.timings[option].speedup if option else 1
        if each.capture not in searches and each.tolerances:
            _add_verdict(result, each, option)
    evidence = Support(kind="measured", tolerance=results[lead].tolerance, check=check)
    entries = stored.settle([*ranges.entries(evidence)], speedups)
    for capture, (entry, speedup) in stored.serving(searches).items():
        result = results[capture]
        result.range = {name: str(size) for name, size in entry.match.arguments.items() if has_range(size)}
        result.range_config = entry.settings
        if result.follows and result.verdict == "not tuned":
            result.expected_speedup = round(speedup, 3)
    needless = [
        each.capture for each in probes if _is_needless(each, results[each.capture], ranges.chosen(each), entries)
    ]
    for capture in (each for each in searches if tile is not None and _tile(results[each].config, task) != tile):
        needless.append(capture)
        results[capture].warnings.append("its tile is not kept, since the program would pass it at every other size")
    return entries, needless


def _tile(settings: Settings, task: TuningTask) -> dict[str, Plain]:
    return {name: value for name, value in settings.items() if name in task.constexprs}


def _add_verdict(result: LaunchResult, found: Probe, option: Option | None) -> None:
    """For a launch that was timed and not searched."""
    time_us, shipped = round(found.baseline_us, 2), found.capture.manifest.shipped
    result.verdict, result.reason = "no gain", "what won at other sizes is no faster here"
    result.baseline_us, result.best_us, result.speedup, result.tolerance = time_us, time_us, 1.0, found.tolerances
    result.config = dict(option.settings) if option else shipped
    if option and found.timings[option].interval[0] > 1:
        result.verdict, result.reason = "gain", ""
        result.changes = {name: value for name, value in option.settings if (name, value) not in shipped.items()}
        for name, figure in figures(found.timings[option]).items():
            setattr(result, name, figure)


def _is_needless(found: Probe, result: LaunchResult, option: Option | None, entries: Sequence[Entry]) -> bool:
    """With no gain, an entry for the author's pick still saves the program its autotuner's search."""
    if option is None:
        return not (result.changes or found.capture.manifest.shipped)
    own = found.entries[option]
    alike = (each.match for each in entries if each.settings == own.settings)
    is_served = any(each.covers(own.match) and covers_all(each.heuristics, own.match.heuristics) for each in alike)
    return is_served and (not result.changes or found.timings[option].speedup * SLACK >= found.own_speedup)
