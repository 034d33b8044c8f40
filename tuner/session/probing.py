"""Checks and times a family's best settings at a few of its sizes, as binaries that do not rely on those sizes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtune.capture.store import Capture
from lowtune.device.requests import Check
from lowtune.evaluate.admission import Rejected, compile_all, device_rejection, job_or_rejected
from lowtune.evaluate.device import time_in_alternation
from lowtune.evaluate.task import BASELINE_SECONDS, TuningTask
from lowtune.launch.settings import Candidate, Plain, Settings
from lowtune.lowering.knob import AUTO
from lowtune.lowering.knobs.registry import find_knob
from lowtune.lowering.lower import Survey
from lowtune.presets.schema import Entry, Support
from lowtune.profiles.comparison import Comparison, compare
from lowtune.profiles.runs import LaunchResult, Trial, ranked
from lowtune.search.budget import PROVED_US, shortest_us
from lowtune.session.domains import Domain, Tier
from lowtune.session.entries import entry_for
from lowtune.session.tuner import Tuner
from lowtune.workers.compiling import Job, build_job, survey_job
from lowtune.workers.process import expect

# Of each search, this many that came after the winner are tried at the other sizes too.
RUNNERS_UP = 2
# Timing cannot tell a candidate this near to the baseline from it.
NO_SLOWER = 0.99


class Option(NamedTuple):
    """Settings, with what their binary may rely on."""

    settings: tuple[tuple[str, Plain], ...]
    tier: Tier
    varying: frozenset[str]

    @property
    def candidate(self) -> Candidate:
        return Candidate(dict(self.settings), self.varying)


@dataclass(eq=False)
class Probe:
    """What one launch has shown."""

    capture: Capture
    baseline_us: float
    tolerances: dict[str, float]
    # Those that are right here, against the baseline, and each one's entry for this very launch.
    timings: dict[Option, Comparison] = field(default_factory=dict)
    entries: dict[Option, Entry] = field(default_factory=dict)
    wrong: list[Option] = field(default_factory=list)
    # The speedup of its own search's winner, in the same rounds.
    own_speedup: float = 1
    # The speedups of the stored entries' binaries that run here, in those rounds too, or why they did not pass.
    earlier: dict[Option, float | Rejected] = field(default_factory=dict)


def options_for(
    task: TuningTask,
    domain: Domain,
    results: Sequence[LaunchResult],
    stored: Sequence[Settings],
    faulty: Sequence[Settings],
    tuner: Tuner,
) -> list[Option]:
    """`task` is the lead's, `results` are the family's searches, and `stored` the folder's earlier winners.

    The `faulty` settings are left out, as are those that failed in a search.
    """
    winners = [each.config for each in results if each.verdict == "gain"] + [*map(task.settings, stored)]
    others = [settings for each in results if each.verdict == "gain" for settings in _runners_up(each, task)]
    winners += [settings for each in results if each.verdict == "gain" for settings in _fallbacks(each, task, domain)]
    failed = [t.changes for each in results for t in each.history if t.status in ("wrong", "run_error", "run_timeout")]
    tiers = domain.tiers if any(_knobs(each, task) for each in winners) else [Tier.NOTHING]
    varying = [domain.match(tier, task.settings({}), task.shipped_call.derived).varying for tier in tiers]
    jobs = [task.job({}, each) for each in varying if winners]
    tuner.pool.begin(survey_job, jobs, BASELINE_SECONDS)
    # Mostly a winner keeps all its knobs, so it compiles beside the surveys.
    _begin_compiling(task, [Candidate(each, names) for each in winners[:1] for names in varying], tuner)
    surveys = tuner.pool.map(survey_job, jobs, BASELINE_SECONDS)
    found: dict[Option, None] = {}
    named = {name for each in results for name in each.named}
    for tier, names, survey in zip(tiers, varying, surveys, strict=False):
        field = [*winners, *(others if tier is Tier.NOTHING else ())]
        for settings in _with_authors_tiles(field, task, named) if isinstance(survey, Survey) else ():
            assert isinstance(survey, Survey)
            lost = _knobs(settings, task) - survey.offers.keys()
            # A knob that won at another size may have nothing to act on in the lead, whose loop runs only once.
            for dropped in (lost, lost & task.survey.offers.keys()):
                kept = {name: value for name, value in settings.items() if name not in dropped}
                if kept not in (task.settings({}), *map(task.settings, failed), *faulty):
                    found[Option(tuple(kept.items()), tier, names)] = None
    return [*found]


def probe(
    task: TuningTask,
    options: Sequence[Option],
    earlier: Sequence[Option],
    own: LaunchResult | None,
    tuner: Tuner,
    named: set[str],
    report: Callable[[list[tuple[Settings, Rejected]]], None],
) -> Probe:
    """`earlier` are only measured, and `own` is this launch's search.

    `named` has the knobs that the user asked for, even if they slow the host. `report` hears of each failed check
    as it happens.

    Raises `LowtuneError` if the launch cannot be measured.
    """
    config, allowed = tuner.config, [each for each in options if _is_allowed(each, task)]
    # They compile while the launch opens on the GPU.
    _begin_compiling(task, [each.candidate for each in allowed], tuner)
    device = tuner.device_for(task)
    found = Probe(task.capture, device.baseline.time_us, device.baseline.tolerances)
    allowed = [each for each in allowed if found.baseline_us >= shortest_us(dict(each.settings), named)]
    allowed = [each for each in allowed if found.baseline_us >= PROVED_US or task.is_authors(dict(each.settings))]
    twins: dict[str, list[Option]] = {}
    every = [*dict.fromkeys([*allowed, *earlier])]
    binaries = compile_all(task, [each.candidate for each in every], tuner.pool, config.compile_timeout)
    for option, binary in zip(every, binaries, strict=True):
        if not isinstance(binary, Rejected):
            twins.setdefault(f"{binary.resources.digest} {task.call(dict(option.settings)).grid}", []).append(option)

    def passes(alike: list[Option], is_final: bool) -> bool:
        if (fault := device.call(Check(alike[0].candidate, is_final), config.compile_timeout)) is not None:
            found.wrong += alike
            found.earlier |= {one: device_rejection(fault) for one in alike if one in earlier}
            report([(dict(one.settings), device_rejection(fault)) for one in alike])
        return alike[0] not in found.wrong

    groups = [alike for alike in twins.values() if passes(alike, is_final=False)]
    if not groups:
        return found
    field = [task.candidate({}), *(alike[0].candidate for alike in groups), *([Candidate(own.config)] if own else [])]
    brief = config.model_copy(update={"confirm_time": config.confirm_time / 2})
    baseline, *times = expect(time_in_alternation(device, field, brief, config.compile_timeout), "timing failed")
    found.own_speedup = compare(baseline, times[-1]).speedup if own else 1
    for alike, each in zip(groups, times, strict=False):
        timing = compare(baseline, each)
        if timing.speedup < NO_SLOWER or passes(alike, is_final=True):
            new = [one for one in alike if one in allowed]
            found.timings |= dict.fromkeys(new, timing)
            found.entries |= {one: entry_for(task, dict(one.settings), Support(kind="measured")) for one in new}
            found.earlier |= {one: timing.speedup for one in alike if one in earlier}
    return found


def _begin_compiling(task: TuningTask, field: Sequence[Candidate], tuner: Tuner) -> None:
    jobs = (job_or_rejected(task, *each) for each in field)
    tuner.pool.begin(build_job, [job for job in jobs if isinstance(job, Job)], tuner.config.compile_timeout)


def _with_authors_tiles(field: Sequence[Settings], task: TuningTask, named: set[str]) -> Iterator[Settings]:
    """A tile that the user named was checked at one size only, and a proof may not hold at every size."""
    for settings in field:
        if not ((origin := task.provenance(settings, ())).refusal or named & origin.proved.keys()):
            yield settings
        if not task.is_authors(settings):
            yield task.settings({n: v for n, v in settings.items() if n not in task.launch.kernel.arg_names})


def _is_allowed(option: Option, task: TuningTask) -> bool:
    """Only a config that the author's pruning allows, or a proved tile, is right at sizes that were not checked."""
    settings = dict(option.settings)
    try:
        return task.settings(settings) == settings and not task.provenance(settings, ()).refusal
    except Exception:
        # The program's heuristics have no answer for these settings.
        return False


def _runners_up(result: LaunchResult, task: TuningTask) -> Iterator[Settings]:
    """The fastest that keep all the winner's changes do much the same, so those that lack one are taken."""
    unlike = (
        t for t in ranked(result.history) if (t.cost or 1) < 1 and not result.changes.items() <= t.changes.items()
    )
    for trial, _ in zip(unlike, range(RUNNERS_UP), strict=False):
        yield _settings_of(trial, result, task)


def _fallbacks(result: LaunchResult, task: TuningTask, domain: Domain) -> Iterator[dict[str, Plain]]:
    """What would have won at the launches that the winner cannot serve: its proof fails, or a table is too long."""
    faster = [_settings_of(trial, result, task) for trial in ranked(result.history) if (trial.cost or 1) < 1]
    fields = [[*filter(task.is_authors, faster)]] if result.proved else []
    if domain.limits_tables(result.config):
        fields += [[*itertools.filterfalse(domain.limits_tables, field)] for field in (faster, *fields)]
    return (field[0] for field in fields if field)


def _settings_of(trial: Trial, result: LaunchResult, task: TuningTask) -> dict[str, Plain]:
    shipped = {name: value for name, value in result.config.items() if name not in result.changes}
    return task.settings({}) | shipped | trial.changes


def _knobs(settings: Settings, task: TuningTask) -> set[str]:
    """Those that are no options of Triton's own."""
    named = (name for name, value in settings.items() if value != AUTO and name not in task.constexprs)
    return {name for name in named if (knob := find_knob(name)) and not knob.is_option}
