"""Results as text for the terminal."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowtune.cli.output import print_json, print_rows
from lowtune.cli.profiles import counter_rows, gpu_line, print_columns, work_line
from lowtune.launch.settings import show
from lowtune.launch.signature import first_shape
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import find_target
from lowtune.profiles.runs import LaunchResult
from lowtune.progress import warn
from lowtune.reports import editing, totals, wording

# `lowtune replay` does without these.
if TYPE_CHECKING:
    from lowtune.capture.store import Capture
    from lowtune.session.comparing import ProgramComparison
    from lowtune.session.profiling import Column, Profile
    from lowtune.session.session import Outcome

# The report has the rest.
SUMMARY_CAUSES = 2


def print_outcome(outcome: "Outcome", as_json: bool) -> None:
    launches = outcome.run.launches
    text = summary(sorted(launches, key=lambda launch: launch.rank), outcome.commands, outcome.report)
    print(text, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        bulky = {side: {"anatomy"} for side in ("stock", "tuned")}
        print_json([launch.model_dump(mode="json", exclude=bulky) for launch in launches])


def print_replay(result: LaunchResult, report: Path | None, as_json: bool) -> None:
    print(
        "\n".join(described(result) + ["", f"Report: {report}"] * bool(report)),
        file=sys.stderr if as_json else sys.stdout,
    )
    if as_json:
        print_json([result.model_dump(mode="json")])


def print_captures(captures: Sequence["Capture"], as_json: bool) -> None:
    if as_json:
        print_json([{"kernel": c.manifest.kernel, "folder": str(c.folder)} | c.usage.model_dump() for c in captures])
        return
    every = [each.manifest.match["arguments"] for each in captures]
    for each in captures:
        usage = wording.usage(each.usage.count, each.usage.share, each.usage.program_share)
        figures = filter(None, [f"{each.size / 2**20:.1f} MiB", usage])
        title = _title(each.manifest.kernel, each.manifest.match["arguments"], every)
        print(f"{title}: {each.folder} ({', '.join(figures)})")


def print_spaces(launches: Sequence[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(launches)
        return
    every = [launch["arguments"] for launch in launches]
    for launch in launches:
        print(f"{_title(launch['kernel'], launch['arguments'], every)} on {launch['target']}")
        print("  searched, starting from the first value:")
        notes = {knob["name"]: f"  ({knob['note']})" if "note" in knob else "" for knob in launch["knobs"]}
        print_rows({k["name"]: ", ".join(map(str, k["values"])) + notes[k["name"]] for k in launch["knobs"]}, "    ")
        print("".join(f"  where {text}\n" for text in launch["constraints"]), end="")
        print("  fixed:")
        lacking = {name for name, knob in KNOBS.items() if knob.lacking(find_target(launch["target"]))}
        print_rows({item["name"]: item["reason"] for item in launch["fixed"] if item["name"] not in lacking}, "    ")


def summary(launches: list[LaunchResult], commands: dict[str, str], report: Path) -> str:
    """`launches` are in the order of their tuning."""
    lines, every = [], [launch.arguments for launch in launches]
    outlook, launches = wording.outlook(launches), totals.with_timed_shares(launches)
    for launch in (launch for launch in launches if not (launch.is_left or launch.follows)):
        lines += described(launch, every) + _followers(
            [each for each in launches if each.follows == launch.rank], every
        )
    if left := [launch for launch in launches if launch.is_left]:
        counts = Counter(launch.kernel for launch in left)
        names = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in counts.items())
        lines += ["", f"Not tuned{wording.joint_share(left)}: {names}", f"  {left[0].reason}"]
    lines += [f"note: {notice}" for notice in dict.fromkeys(each for launch in launches for each in launch.notices)]
    lines += ["", outlook] if outlook else []
    lines += ["", f"Report: {report}", *(f"{purpose}\n  {command}" for purpose, command in commands.items())]
    return "\n".join(lines)


def described(launch: LaunchResult, others: Sequence[Mapping[str, Any]] = ()) -> list[str]:
    title = _title(launch.kernel, launch.arguments, others)
    usage = wording.usage(launch.count, launch.share, launch.program_share)
    lines = [wording.headline(launch)]
    lines += [f"fuses {', '.join(launch.operators)}"] if launch.operators else []
    lines += [f"with {show(launch.changes)}"] if launch.changes else []
    lines += wording.constexprs(launch)
    lines += [wording.limit(launch)] if launch.roofline and launch.evidence != "estimated" else []
    lines += [wording.early_stop(launch)] if launch.stopped_at_limit else []
    lines += wording.diagnosis(launch.diagnosis[:SUMMARY_CAUSES], *wording.diagnosed(launch), advised=1)
    lines += [wording.coverage(launch)] if launch.range else []
    lines += editing.in_lines(launch)
    lines += [wording.tally(launch)] if launch.history else []
    lines += [f"  {wording.rejection(each)}" for each in launch.rejections if each.argument]
    if launch.history[1:] and all(trial.status != "ok" for trial in launch.history[1:]):
        lines += [f"every candidate failed; the first: {launch.history[1].message}"]
    lines += [f"warning: {warning}" for warning in launch.warnings]
    return [f"{title} ({usage})" if usage else title, *(f"  {line}" for line in lines)]


def _followers(launches: list[LaunchResult], others: Sequence[Mapping[str, Any]]) -> list[str]:
    timed = [each for each in launches if each.verdict != "not tuned"]
    lines = [f"{_title('at', each.arguments, others)}: {wording.headline(each)}" for each in timed]
    lines += [f"warning: at {wording.first_tensor(each)}, {text}" for each in launches for text in each.warnings]
    if rest := [each for each in launches if each.verdict == "not tuned"]:
        served = f", of which entries serve {sum(bool(each.range) for each in rest)}" * (rest[0].evidence == "measured")
        lines += [f"it stands for {len(rest)} more of this kernel's launches{served}{wording.joint_share(rest)}"]
    return [f"  {line}" for line in lines]


def print_comparison(found: "ProgramComparison", as_json: bool) -> None:
    interval = " (95% interval {:.3f}x to {:.3f}x)".format(*found.interval) if found.interval else ""
    times = f"{found.baseline_us / 1000:,.1f} ms -> {found.tuned_us / 1000:,.1f} ms"
    lines = [f"The program's GPU time: {found.speedup:.3f}x{interval}, {times}, measured in {found.rounds} rounds"]
    lines += [f"Entries served {found.covered:.1%} of the launches of the kernels that have presets"]
    for each in found.kernels:
        times = f"{each.baseline_us / 1000:,.2f} ms -> {each.tuned_us / 1000:,.2f} ms"
        lines += [f"  {each.kernel}: {times}, {each.served:,} launches served"]
        lines += [f"    {count:,} not served: {label}" for label, count in each.unserved.items()]
    if found.is_host_bound:
        lines += [
            f"The program is bound by the host: under the profiler, its GPU is busy {found.busy:.0%} of the time."
        ]
        lines += ["Faster kernels will shorten it little, unless it uses CUDA graphs or larger batches."]
    print("\n".join(lines), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(asdict(found))


def print_profiles(found: Iterable["Profile"], as_json: bool) -> None:
    profiles = []
    for each in found:
        profiles.append(each)
        if not as_json:
            _print_profile(each)
    for note in dict.fromkeys(note for each in profiles for note in each.notes):
        warn(note)
    if as_json:
        print_json([each.data() for each in profiles])


def _print_profile(profile: "Profile") -> None:
    tuned = f", tuned with {show(profile.sides['tuned'].changes)}" if "tuned" in profile.sides else ""
    print(f"{_title(profile.kernel, profile.arguments)} on {profile.arch}{tuned}")
    print_columns({name: _rows(side) for name, side in profile.sides.items()})
    if profile.roofline:
        print(f"  {work_line(profile.roofline)}")
        timed = {f"{name}: ": side.measured_us for name, side in profile.sides.items() if side.measured_us}
        for label, time_us in timed.items() or [("", None)]:
            print(f"  {label}{wording.distance_to_limit(profile.roofline, time_us)}")
    if profile.telemetry and (line := gpu_line(profile.telemetry)):
        print(f"  {line}")
    *_, (name, last) = profile.sides.items()
    for line in wording.diagnosis(profile.diagnosis, bool(last.measured_us), is_tuned=name == "tuned"):
        print(f"  {line}")


def _rows(side: "Column") -> dict[str, str]:
    return {
        **({"time, measured": f"{side.measured_us:,.2f} us"} if side.measured_us else {}),
        **({"energy, measured": wording.energy(side.joules)} if side.joules else {}),
        "registers": f"{side.resources.registers}",
        "spilled": f"{side.resources.spill_bytes:,} bytes",
        "shared memory": f"{side.resources.shared_bytes:,} bytes",
        **(counter_rows(side.counters) if side.counters else {}),
    }


def _title(kernel: str, arguments: Mapping[str, Any], others: Iterable[Mapping[str, Any]] = ()) -> str:
    """Where another launch has the same first shape, it adds the first argument that tells them apart."""
    alike = [each for each in others if each.keys() == arguments.keys() and first_shape(each) == first_shape(arguments)]
    telling = (f"{name} {value}" for name, value in arguments.items() if any(each[name] != value for each in alike))
    shapes = ", ".join(filter(None, [first_shape(arguments), next(telling, "").partition(" strides")[0]]))
    return f"{kernel} {shapes}".strip()
