"""The commands and their flags. Each imports its work late, so that `--help` and `run` start at once."""

import os
import signal
import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from lowtune.cli.output import warn
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.user_knob import KNOB_FILES, knob_files

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)

SOURCE_HELP = "A capture folder, a .py file with its arguments, or `-- any command`. lowtune's flags go before it."
Source = Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
Kernels = Annotated[list[str] | None, typer.Option("--kernel", metavar="GLOB", help="Only kernels with such a name.")]
TargetName = Annotated[
    str | None,
    typer.Option("--target", metavar="GPU", help="h100, mi300x, mi355x, sm90, gfx942, ... Default: this GPU, or h100."),
]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Fix a knob or a constexpr.")]
Spaces = Annotated[list[str] | None, typer.Option("--space", metavar="K=V,V", help="Search K over these values.")]
Configs = Annotated[
    list[str] | None,
    typer.Option("--config", metavar="YAML", help="quick, default, thorough, h100, mi300x, or a file."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]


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
def tune(
    source: Source,
    trials: Annotated[int | None, typer.Option(metavar="N", help="Most candidates for each launch.")] = None,
    time: Annotated[float | None, typer.Option(metavar="S", help="Most seconds of search for each launch.")] = None,
    config: Configs = None,
    space: Spaces = None,
    sets: Sets = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where presets and the report go.")] = Path("lowtune-out"),
    kernel: Kernels = None,
    target: TargetName = None,
    as_json: Json = False,
) -> None:
    """Captures, searches, checks and measures; writes presets and a report."""
    from lowtune.cli import request, tuning

    asked = request.Request.parse(source, kernel, target, sets, space, config, trials=trials, time=time)
    raise typer.Exit(tuning.tune(asked, out, as_json))


@app.command()
def verify(
    preset: Annotated[Path, typer.Argument(metavar="PRESET", help="A preset file, or a folder of them.")],
    source: Source,
    config: Configs = None,
    kernel: Kernels = None,
    as_json: Json = False,
) -> None:
    """Checks and times a preset or a shortlist on this GPU, and saves the result beside it."""
    from lowtune.cli import request, verifying

    raise typer.Exit(verifying.verify(preset, request.Request.parse(source, kernel, configs=config), as_json))


@app.command()
def capture(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the captures go; it is then a SOURCE.")],
    kernel: Kernels = None,
    target: TargetName = None,
    as_json: Json = False,
) -> None:
    """Saves a program's launches."""
    from lowtune.cli import inspecting, request

    inspecting.capture(request.Request.parse(source, kernel, target), out, as_json)


@app.command()
def knobs(
    source: Source,
    config: Configs = None,
    space: Spaces = None,
    sets: Sets = None,
    kernel: Kernels = None,
    target: TargetName = None,
    as_json: Json = False,
) -> None:
    """Shows what would be searched, and why the rest would not."""
    from lowtune.cli import inspecting, request

    inspecting.knobs(request.Request.parse(source, kernel, target, sets, space, config), as_json)


@app.command()
def lower(
    source: Source,
    sets: Sets = None,
    emit: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Print only ttir, ttgir, llir or asm (PTX or AMDGCN).")
    ] = None,
    kernel: Kernels = None,
    target: TargetName = None,
    as_json: Json = False,
) -> None:
    """Compiles once, and shows what the compiler made."""
    from lowtune.cli import lowering, request

    lowering.lower(request.Request.parse(source, kernel, target, sets), emit, as_json)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="`-- any command`, or a .py file.")],
    presets: Annotated[list[Path], typer.Option(metavar="PATH", help="A preset file, or a folder of them.")],
) -> None:
    """Runs a program with presets applied, in its child processes too."""
    from lowtune.cli.commands import as_command
    from lowtune.presets.store import read_presets
    from lowtune.startup import environment_for

    for path in presets:
        if all(preset.gpu is None for preset in read_presets(path)):
            warn(f"{path} holds only estimates, which are not applied until `lowtune verify` has run them on a GPU")
    program = as_command(command)
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(program[0], program, environment_for(presets=[str(path.resolve()) for path in presets]))


def _with_script_set_apart(words: list[str]) -> list[str]:
    """What follows a script is the script's, as with `python`."""
    for position, word in enumerate(words):
        if word == "--":
            break
        before = words[position - 1]
        is_a_value = before.startswith("--") and before != "--json" and "=" not in before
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
        app(sys.argv[1:] if sys.argv[1:2] == ["run"] else _with_script_set_apart(sys.argv[1:]), prog_name="lowtune")
    except (LowtuneError, OSError) as error:
        print(f"lowtune: error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
