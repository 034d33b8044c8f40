"""Results in words, the same in the terminal and in the report."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from lowtune.launch.settings import is_named_as_tile, naming_hint, show
from lowtune.launch.signature import first_shape
from lowtune.profiles.records import AT_LIMIT, Diagnosed, Roofline, flags
from lowtune.profiles.runs import LaunchResult, Rejection, Run
from lowtune.reports.totals import totals

# Two runs of one binary differ by about this much.
DRIFT = 1.02
# Inductor names its files by hashes of 52 letters.
MAX_FILE_NAME = 50


def headline(result: LaunchResult) -> str:
    if result.objective == "energy" and result.verdict in ("gain", "no gain"):
        return _energy_headline(result)
    if result.verdict == "gain":
        interval = f" (99% interval {between(result.interval)})" if result.interval else ""
        times = f"{result.baseline_us:.1f} us -> {result.best_us:.1f} us"
        return f"{result.speedup:.2f}x faster, {times}{interval}, {result.evidence}"
    if result.verdict == "no gain":
        return f"no gain over {result.baseline_us:.1f} us, {result.evidence}: {result.reason}"
    if result.verdict == "shortlist":
        return f"estimated for {result.target}, not run: best score {result.score:.2f} (as shipped: 1; lower is better)"
    return f"not tuned: {result.reason}"


def _energy_headline(result: LaunchResult) -> str:
    before, after = result.stock.joules, result.tuned.joules
    if result.verdict == "no gain":
        shipped = f"{energy(before)} and " if before else ""
        return f"no gain in energy over {shipped}{result.baseline_us:.1f} us, {result.evidence}: {result.reason}"
    text = f"{result.energy_gain:.2f}x less energy"
    if before and after:
        text += f", {energy(before)} -> {energy(after)}"
    if result.energy_interval:
        text += f" (99% interval {between(result.energy_interval)})"
    if result.speedup:
        text += f"; {pace(result.speedup)}, {result.baseline_us:.1f} us -> {result.best_us:.1f} us"
    return f"{text}, {result.evidence}"


def between(bounds: tuple[float, float], digits: int = 2) -> str:
    """With a third decimal where two would read alike. No more are stored."""
    low, high = (f"{each:.{digits}f}x" for each in bounds)
    return f"{low} to {high}" if low != high else between(bounds, 3) if digits < 3 else f"{low} +/- 0.001"


def tone(speedup: float | None) -> str:
    """The class that colours a ratio of two times taken apart."""
    return "quiet" if not speedup or 1 / DRIFT < speedup < DRIFT else "good" if speedup > 1 else "bad"


def pace(speedup: float) -> str:
    factor = f"{max(speedup, 1 / speedup):.2f}"
    return "as fast" if factor == "1.00" else f"{factor}x {'faster' if speedup > 1 else 'slower'}"


def energy(joules: float) -> str:
    scale, unit = (1, "J") if abs(joules) >= 1 else (1e3, "mJ") if abs(joules) >= 1e-3 else (1e6, "uJ")
    return f"{joules * scale:.2f} {unit}" if abs(joules * scale) < 10 else f"{joules * scale:.1f} {unit}"


def reached(result: LaunchResult) -> float | None:
    """The share of the hardware's limit at which the kernel now runs, where both are known."""
    time_us = result.best_us or result.baseline_us
    return result.roofline.reached(time_us) if result.roofline and time_us else None


def is_at_limit(result: LaunchResult) -> bool:
    return bool(result.roofline and result.roofline.is_bound and (reached(result) or 0) >= AT_LIMIT)


def percent_of_limit(share: float) -> str:
    # Rounded down, so that 94.6% does not read as the 95% from which nothing is left.
    return f"{math.floor(100 * min(share, 1) + 1e-9)}%"


def limit(result: LaunchResult) -> str:
    """The distance to the hardware's limit; with no time, the least that the hardware allows."""
    time_us = result.best_us or result.baseline_us
    return distance_to_limit(result.roofline, time_us, result.objective) if result.roofline else ""


def distance_to_limit(roofline: Roofline, time_us: float | None, objective: str = "time") -> str:
    share, is_complete = roofline.reached(time_us) if time_us else None, roofline.work.is_complete
    ceilings = "measured ceilings" if roofline.ceilings == "measured" else "data sheet ceilings"
    if share is None:
        floor = f"{'' if is_complete else 'at least '}{roofline.floors_us[roofline.limit]:,.2f} us"
        return f"The {roofline.limit} limit sets a floor of {floor} ({ceilings})"
    distance = "At" if share >= 1 else f"{'At' if is_complete else 'At least'} {percent_of_limit(share)} of"
    nothing_left = f": nothing left to gain{' in time' if objective == 'energy' else ''}"
    is_final = roofline.is_bound and share >= AT_LIMIT
    return f"{distance} the {roofline.limit} limit{nothing_left if is_final else ''} ({ceilings})"


def diagnosed(result: LaunchResult) -> tuple[bool, bool]:
    """Whether the diagnosis rests on a time, and whether it is about the winner."""
    return result.best_us is not None, result.best_us is not None and bool(result.changes)


def diagnosis_title(is_timed: bool, is_tuned: bool = False) -> str:
    subject = "the tuned kernel" if is_tuned else "it"
    return f"what holds {subject} back" if is_timed else f"what may hold {subject} back (estimated, not run)"


def diagnosis(causes: Sequence[Diagnosed], is_timed: bool, is_tuned: bool = False, advised: int = 99) -> list[str]:
    """Only the first `advised` causes get their advice. The line about the limit says all of a kernel that is at it."""
    lines = []
    for number, each in enumerate((each for each in causes if each.cause != "at the limit"), 1):
        lines += [f"  {number}. {each.cause}{f' at {place(each)}' * bool(each.source)}: {each.evidence}"]
        lines += [f"     {each.advice}"] * (number <= advised)
    return [f"{diagnosis_title(is_timed, is_tuned)}:", *lines] if lines else []


def place(cause: Diagnosed) -> str:
    if not cause.source:
        return ""
    name = PurePath(cause.source.file).name
    return f"{name}:{cause.source.line}" if len(name) <= MAX_FILE_NAME else f"line {cause.source.line}"


def steers(result: LaunchResult, setting: str) -> str:
    """What a knob steers, with or without a scope. Nothing for a constexpr."""
    return result.glossary.get(setting.partition(".")[0], "")


def early_stop(result: LaunchResult) -> str:
    """The search goes by its trials' times, which the final comparison may not quite repeat."""
    why = "" if is_at_limit(result) else f", since its brief trials reached {AT_LIMIT:.0%} of the limit"
    return f"the search stopped early{why}"


def cautions(result: LaunchResult) -> list[str]:
    """Its warnings, and once each what held the GPU back."""
    return list(dict.fromkeys([*result.warnings, *(flags(result.telemetry) if result.telemetry else [])]))


def own_warnings(result: LaunchResult) -> list[str]:
    """Those that its telemetry does not repeat."""
    return [each for each in result.warnings if not (result.telemetry and each in flags(result.telemetry))]


def hardware(run: Run) -> str:
    return ", ".join(dict.fromkeys(each.gpu or each.target for each in run.launches if each.gpu or not _has_gpu(run)))


def _has_gpu(run: Run) -> bool:
    return any(each.gpu for each in run.launches)


def versions(run: Run) -> str:
    return ", ".join(f"{name} {version}" for name, version in {"Triton": run.triton, **run.versions}.items())


def total(run: Run) -> str:
    whole = totals(run.launches)
    if not whole.speedup:
        return "Nothing was timed"
    times = f"{whole.baseline_us:,.1f} us -> {whole.best_us:,.1f} us"
    count = f"{whole.timed} timed launches, each" if whole.timed > 1 else "one timed launch,"
    return f"In all {pace(whole.speedup)}, {times}, {' and '.join(whole.evidence)}: {count} as often as it was made"


def digest(run: Run, results: list[LaunchResult]) -> str:
    """Markdown for a pull request."""
    lines = [f"{total(run)}. On {hardware(run)}, with {versions(run)}. {outlook(run.launches)}".strip(), ""]
    for result in results:
        title = f"{result.kernel} {first_tensor(result)}".strip()
        changes = ", ".join(f"`{name}={value}`" for name, value in result.changes.items())
        details = [changes and f"With {changes}", limit(result)]
        details += [
            f"First cause: {each.cause}: {each.evidence}" for each in result.diagnosis[:1] if not is_at_limit(result)
        ]
        details += [f"Warning: {each}" for each in cautions(result)]
        lines += [f"- `{title}`: {headline(result)}", *(f"  - {detail}" for detail in details if detail)]
    return "\n".join(lines)


def tally(result: LaunchResult) -> str:
    failed = Counter(trial.status.replace("_", " ") for trial in result.history if trial.status != "ok")
    causes = ", ".join(f"{count} {status}" for status, count in failed.most_common())
    trials = f"{result.trials} trial{'s' * (result.trials != 1)}"
    return f"{trials} in {result.seconds:.0f} s" + (f" ({causes})" if causes else "")


def shared_settings(rejected: Rejection) -> list[str]:
    return [f"{name}={' or '.join(map(str, values))}" for name, values in rejected.shared.items()]


def rejection(rejected: Rejection) -> str:
    shared = f", all with {', '.join(shared_settings(rejected))}" if rejected.shared and rejected.count > 1 else ""
    cause = rejected.cause.replace("_", " ")
    return f"{rejected.count} {cause}{shared}; the worst, trial {rejected.trial}: {rejected.message}"


def coverage(result: LaunchResult) -> str:
    shown = first_shape(result.range) or next(iter(result.range.values()))
    if result.changes and not result.range_config:
        return f"the gain holds for this launch only; others in {shown} run as shipped"
    return f"an entry serves {shown}: {show(result.range_config) or 'as shipped'}"


def covered(result: LaunchResult, every: list[LaunchResult]) -> str:
    """The launches that its entry applies to."""
    if not result.range:
        return f"The entry covers only launches with these very arguments: {first_tensor(result)}".removesuffix(": ")
    alike = [each for each in every if (each.kernel, each.range) == (result.kernel, result.range)]
    own = f", which has {len(alike)} of the program's sizes and {sum(each.count for each in alike):,} launches"
    return f"The entry covers {first_shape(result.range) or show(result.range)}{own * (len(alike) > 1)}"


def following(result: LaunchResult) -> str:
    """For a launch that had no search of its own."""
    if result.verdict != "not tuned":
        return headline(result)
    if result.expected_speedup:
        return f"served, and estimated from the nearest size that was timed: {pace(result.expected_speedup)}"
    return result.reason


def outlook(results: list[LaunchResult]) -> str:
    """What the whole program stands to gain, where its GPU time is known."""
    shares = [
        (each.program_share, each.speedup or each.expected_speedup or 1) for each in results if each.program_share
    ]
    if not shares:
        return ""
    speedup = 1 / (1 - sum(share * (1 - 1 / factor) for share, factor in shares))
    held = f"The captured launches take {sum(share for share, _ in shares):.1%} of all the program's GPU time"
    return f"{held}. With the presets, that time as a whole is estimated to be {pace(speedup)}."


def usage(count: int, share: float | None, program_share: float | None = None) -> str:
    parts = [f"{count:,} launches" if count > 1 else "", "" if share is None else f"{share:.1%} of Triton's GPU time"]
    return ", ".join(filter(None, [*parts, f"{program_share:.1%} of the program's" if program_share else ""]))


def joint_share(results: list[LaunchResult]) -> str:
    shares = [result.share for result in results if result.share is not None]
    return f", with {usage(1, sum(shares))}" if shares else ""


def first_tensor(result: LaunchResult) -> str:
    """Tells one launch of a kernel from another."""
    return first_shape(result.arguments)


def constexprs(result: LaunchResult) -> list[str]:
    """Whose word stands behind the constexprs, and which were not searched."""
    named, left = (", ".join(f"{n}={value}" for n, value in each.items()) for each in (result.named, result.tiles_left))
    lines = [f"you named {named}: only the check stands behind that, and other data may break it"] if named else []
    lines += [f"proved from the IR to give the author's result: {show(result.proved)}"] if result.proved else []
    for name, tile in sorted(result.tiles_left.items(), key=lambda pair: not is_named_as_tile(pair[0]))[:1]:
        lines += [f"left alone: {left}; if you know that other values are right, name them: {naming_hint(name, tile)}"]
    for reason in dict.fromkeys(result.unproved.values()):
        lines += [f"not proved for {', '.join(n for n in result.unproved if result.unproved[n] == reason)}: {reason}"]
    return lines
