"""The commands and their flags. Each imports its work late, so that `--help` and `run` start at once."""

import inspect
import os
import signal
import sys
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowtune.capture.extent import Extent
from lowtune.cli import flags
from lowtune.cli.output import print_json
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.user_knob import KNOB_FILES, knob_files
from lowtune.progress import Terminal, warn
from lowtune.versions import require_torch_and_triton, require_triton

if TYPE_CHECKING:
    from lowtune.session.request import Request
    from lowtune.session.session import Outcome

_OWN_FLAGS = ("--json", "--set", "--space", "--trials", "--target", "--kernel", "--emit", "--exact", "--stop-after")

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lowtune {metadata.version('lowtune')}")
        raise typer.Exit


@app.callback()
def lowtune(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Tunes Triton kernels below the source, with no edit to them."""


@app.command()
@flags.with_extent
def tune(
    source: flags.Source,
    trials: Annotated[int | None, typer.Option(metavar="N", help="Most candidates for each launch.")] = None,
    time: Annotated[float | None, typer.Option(metavar="S", help="Most seconds of search for each launch.")] = None,
    config: flags.Configs = None,
    space: flags.Spaces = None,
    sets: flags.Sets = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where presets and the report go.")] = Path("lowtune-out"),
    kernel: flags.Kernels = None,
    target: flags.TargetName = None,
    as_json: flags.Json = False,
    launches: Annotated[int | None, typer.Option(metavar="N", help="Most launches to tune, by GPU time.")] = None,
    total_time: Annotated[float | None, typer.Option(metavar="S", help="Start on no launch after S seconds.")] = None,
    constraints: flags.Constraints = None,
    exact: flags.Exact = False,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    reference: flags.ReferenceName = None,
    objective: Annotated[str | None, typer.Option(metavar="WHAT", help="time (the default), or energy.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Read counters and energy, stock and tuned.")] = False,
    devices: Annotated[str | None, typer.Option(metavar="all|N,N", help="Measure on these GPUs at once.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")] = None,
    *,
    extent: Extent,
) -> None:
    """Captures, searches, checks and measures; writes presets and a report."""
    require_torch_and_triton()
    from lowtune.session import tuning

    check = {"exact": exact or None, "rtol": rtol, "atol": atol, "reference": reference}
    budget = {"trials": trials, "time": time, "launches": launches, "total_time": total_time, "devices": devices}
    aims = {"constraints": constraints, "objective": objective, "profile": profile or None}
    asked = _request(source, kernel, target, sets, space, config, extent, **budget, **check, **aims)
    _finish(tuning.tune(asked, out, ray), as_json)


@app.command()
@flags.with_extent
def verify(
    preset: Annotated[Path, typer.Argument(metavar="PRESET", help="A preset file, or a folder of them.")],
    source: flags.Source,
    config: flags.Configs = None,
    kernel: flags.Kernels = None,
    as_json: flags.Json = False,
    exact: flags.Exact = False,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    reference: flags.ReferenceName = None,
    *,
    extent: Extent,
) -> None:
    """Checks and times a preset or a shortlist on this GPU, and saves the result beside it."""
    require_torch_and_triton()
    from lowtune.session import verifying

    if str(preset) == flags.DASHES:
        raise InputError("PRESET goes before `--`, as in `lowtune verify lowtune-out -- python train.py`")
    check = {"exact": exact or None, "rtol": rtol, "atol": atol, "reference": reference}
    asked = _request(source, kernel, None, None, None, config, extent, **check).placed()
    _finish(verifying.verify(preset, asked), as_json)


@app.command()
@flags.with_extent
def capture(
    source: flags.Source,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the captures go; it is then a SOURCE.")],
    kernel: flags.Kernels = None,
    target: flags.TargetName = None,
    as_json: flags.Json = False,
    *,
    extent: Extent,
) -> None:
    """Saves a program's launches."""
    require_torch_and_triton()
    from lowtune.cli import summary
    from lowtune.session import inspecting

    summary.print_captures(inspecting.capture(_request(source, kernel, target, extent=extent).placed(), out), as_json)


@app.command()
@flags.with_extent
def knobs(
    source: flags.Source,
    config: flags.Configs = None,
    space: flags.Spaces = None,
    sets: flags.Sets = None,
    kernel: flags.Kernels = None,
    target: flags.TargetName = None,
    as_json: flags.Json = False,
    constraints: flags.Constraints = None,
    *,
    extent: Extent,
) -> None:
    """Shows what would be searched, and why the rest would not."""
    require_torch_and_triton()
    from lowtune.cli import summary
    from lowtune.session import inspecting

    asked = _request(source, kernel, target, sets, space, config, extent, constraints=constraints).placed()
    summary.print_spaces(inspecting.spaces(asked), as_json)


@app.command()
@flags.with_extent
def lower(
    source: flags.Source,
    sets: flags.Sets = None,
    emit: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Print only ttir, ttgir, llir or asm (PTX or AMDGCN).")
    ] = None,
    kernel: flags.Kernels = None,
    target: flags.TargetName = None,
    as_json: flags.Json = False,
    *,
    extent: Extent,
) -> None:
    """Compiles once, and shows what the compiler made."""
    require_torch_and_triton()
    from lowtune.session import inspecting

    launches = inspecting.lowerings(_request(source, kernel, target, sets, extent=extent).placed(), emit)
    if as_json:
        print_json(launches)
    else:
        print(*(each["text" if emit else "explanation"] for each in launches), sep="\n")


@app.command()
@flags.with_extent
def profile(
    source: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]", help=flags.SOURCE_HELP)] = None,
    saved: Annotated[
        list[Path] | None, typer.Option("--from", metavar="FILE", help="A profiler's saved output, in place of SOURCE.")
    ] = None,
    presets: Annotated[
        Path | None, typer.Option(metavar="PATH", help="What counts as tuned. Default: lowtune-out, if it has a match.")
    ] = None,
    sets: flags.Sets = None,
    kernel: flags.Kernels = None,
    target: flags.TargetName = None,
    as_json: flags.Json = False,
    *,
    extent: Extent,
) -> None:
    """Shows hardware counters, stock beside tuned, or those in a profiler's saved output."""
    if saved:
        from lowtune.cli.profiles import show_saved

        if source or presets or sets or target or extent != Extent():
            raise InputError("--from takes only --kernel and --json, and no SOURCE; repeat --from for several files")
        show_saved(saved, kernel or [], as_json)
    elif source:
        require_torch_and_triton()
        from lowtune.cli.summary import print_profiles
        from lowtune.session.profiling import profiles

        print_profiles(profiles(_request(source, kernel, target, sets, extent=extent).placed(), presets), as_json)
    else:
        raise InputError("`profile` needs a SOURCE, or --from with a profiler's saved output")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An output folder, a run's folder, or a run.json.")],
    other: Annotated[Path | None, typer.Argument(metavar="[OTHER]", help="The same as --against.")] = None,
    against: Annotated[Path | None, typer.Option(metavar="OTHER", help="Compare with this run.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the HTML goes. Default: in DIR.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Writes a stored run's report again, or compares two runs. Needs no GPU."""
    from lowtune.reports.comparison import pair_launches
    from lowtune.session.results import report_again

    if other and against:
        raise InputError("a comparison takes two runs; give the second as OTHER or with --against, not both")
    if as_json and not (other or against):
        raise InputError("--json goes with a comparison; one run's figures are in its run.json")
    page, runs = report_again(folder, other or against, out, Terminal())
    print(f"Report: {page}", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(pair_launches(*runs).data())


@app.command()
def replay(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="block_fp8, experts, gemm, int4_gemm, layer_norm_forward, norm_backward or paged_decode.",
        ),
    ],
    trials: Annotated[int | None, typer.Option(metavar="N", help="Most candidates.")] = None,
    config: flags.Configs = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a report there.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Searches a space whose times were recorded on an H100. Needs no GPU."""
    require_torch_and_triton()
    from lowtune.cli.summary import print_replay
    from lowtune.session import replaying

    print_replay(*replaying.replay(name, config or [], trials, out, Terminal()), as_json)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: flags.Command,
    presets: flags.Presets,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if a preset does not apply, or none can.")] = False,
    usage: Annotated[bool, typer.Option("--usage", help="At exit, list what was used and what was not.")] = False,
) -> None:
    """Runs a program with presets applied, in its child processes too."""
    require_triton()
    from lowtune.startup.commands import as_command
    from lowtune.startup.running import run_with_presets

    run_with_presets(as_command(command), presets, strict, usage, warn)


@app.command(context_settings={"allow_interspersed_args": False})
def compare(
    command: flags.Command,
    presets: flags.Presets,
    rounds: Annotated[int, typer.Option(metavar="N", help="Runs as shipped, and as many with the presets.")] = 4,
    min_gain: Annotated[
        float | None, typer.Option(metavar="X", help="Exit with 1 unless it gains this much, such as 1.04 or 0.04.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Measures a program's GPU time as shipped and with presets, in alternation."""
    require_triton()
    from lowtune.cli.summary import print_comparison
    from lowtune.session.comparing import compare_program, least_speedup
    from lowtune.startup.commands import as_command

    least = None if min_gain is None else least_speedup(min_gain)
    print_comparison(found := compare_program(as_command(command), presets, rounds, Terminal()), as_json)
    if least and not found.meets(least):
        raise LowtuneError(f"the measurement does not show the speedup of {least:g}x that --min-gain asks for")


@app.command()
def doctor(as_json: flags.Json = False) -> None:
    """Checks this machine: versions, GPU, timer, telemetry, profiler and a small tune. Gives each failure's cure."""
    from lowtune.cli.checkup import print_checkup
    from lowtune.session.doctor.examining import examine

    print_checkup(checkup := examine(Terminal()), as_json)
    raise typer.Exit(0 if checkup.can_tune else 1)


@app.command()
def schema(kind: Annotated[str, typer.Argument(metavar="KIND", help="preset or config.")]) -> None:
    """Prints the JSON Schema of a preset or of a search config, for editors."""
    require_triton()
    from lowtune.cli.schemas import json_schema

    print_json(json_schema(kind))


def _request(source: list[str], *words: Any, **keywords: Any) -> "Request":
    from lowtune.session.request import Request

    if source[-1] == flags.DASHES:
        raise InputError("a command must follow `--`")
    program = [word for word in source if word != flags.DASHES]
    if program[0].endswith(".py") and (flag := next((word for word in program if word in _OWN_FLAGS), None)):
        warn(f"{flag} comes after {program[0]}, so it goes to that script; lowtune's own flags go before it")
    return Request.draft(program, *words, is_command=program != source, observer=Terminal(), **keywords)


def _finish(outcome: "Outcome", as_json: bool) -> None:
    from lowtune.cli.summary import print_outcome

    print_outcome(outcome, as_json)
    raise typer.Exit(0 if outcome.is_success else 1)


def _takes_source(name: str) -> bool:
    commands = [command.callback for command in app.registered_commands if command.callback]
    return any(each.__name__ == name and "source" in inspect.signature(each).parameters for each in commands)


def _with_program_set_apart(words: list[str]) -> list[str]:
    """What follows a script is the script's, as with `python`. What follows `--` is marked as a command."""
    start = 1 if words[:1] == ["--"] else 0
    if not any(map(_takes_source, words[start : start + 1])):
        return words
    for position, word in enumerate(words[start:], start):
        if word == "--":
            return [*words[:position], "--", flags.DASHES, *words[position + 1 :]]
        before = words[position - 1]
        is_a_value = before.startswith("--") and before not in flags.SWITCHES and "=" not in before
        if word.endswith(".py") and not word.startswith("-") and not is_a_value:
            return [*words[:position], "--", *words[position:]]
    return words


def main() -> None:
    # Triton's interpreter has no lowering to steer. `run` leaves the choice to the program.
    if sys.argv[1:2] != ["run"]:
        os.environ.pop("TRITON_INTERPRET", None)
        # Lets workers be stopped and temporary folders be removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if files := knob_files():
        # The user's program may change its folder.
        os.environ[KNOB_FILES] = os.pathsep.join(map(str, files))
    try:
        app(_with_program_set_apart(sys.argv[1:]), prog_name="lowtune")
    except (LowtuneError, OSError) as error:
        print(f"lowtune: error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
