"""Finds and reads stored runs."""

import codecs
from os import PathLike
from pathlib import Path

import pydantic_core

from lowtune.files import check_format, explained
from lowtune.lowering.errors import InputError
from lowtune.reports.run import FORMAT, LaunchResult, Run

# Fifty launches, each with two binaries of 20,000 lines, take about 150 MiB.
MAX_RUN_MIB = 512
# A run's folder is named by its start, as in 20250131-235959, and then at random.
STAMP_LENGTH = 15


def find_run(given: str | PathLike[str]) -> Path:
    """The run.json of a run's folder, or the newest of an output folder. A file stands for itself."""
    path = Path(given)
    try:
        if path.is_file():
            return path
        if not path.is_dir():
            raise InputError(f"{path} {'is not a file or a folder' if path.exists() else 'does not exist'}")
        if (path / "run.json").is_file():
            return path / "run.json"
        if found := [each for each in path.glob("runs/*/run.json") if each.is_file()]:
            return max(found, key=lambda each: (each.parent.name[:STAMP_LENGTH], each.stat().st_mtime))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    raise InputError(f"{path} holds no run.json and no runs/*/run.json; give the --out folder of `lowtune tune`")


def read_run(path: Path) -> Run:
    try:
        if path.stat().st_size > MAX_RUN_MIB * 2**20:
            raise InputError(f"{path} is larger than the limit of {MAX_RUN_MIB} MiB for a run")
        data = pydantic_core.from_json(path.read_bytes().removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        cause = "is cut short" if str(error).startswith("EOF") else "is not JSON in UTF-8"
        raise InputError(f"{path} {cause}: {error}; give a run.json as `lowtune tune` wrote it") from None
    check_format(data if isinstance(data, dict) else {}, FORMAT, path)
    try:
        run = Run.model_validate(data)
    except pydantic_core.ValidationError as error:
        raise explained(error, f"{path} is not a lowtune run") from None
    for number, launch in enumerate(run.launches):
        for name, figure in _needed_figures(launch).items():
            if figure is None or not 0 < figure < float("inf"):
                raise InputError(f"{path} is damaged: launches.{number}.{name} must be a positive number")
    return run


def _needed_figures(launch: LaunchResult) -> dict[str, float | None]:
    """Those that its verdict rests on, and those that the report divides by."""
    gain = ["baseline_us", "best_us", "energy_gain" if launch.objective == "energy" else "speedup"]
    needed = {"gain": gain, "no gain": ["baseline_us"], "shortlist": ["score"], "not tuned": []}[launch.verdict]
    figures = {name: getattr(launch, name) for name in needed}
    figures |= {name: figure for name in [*gain, "speedup"] if (figure := getattr(launch, name)) is not None}
    return figures | ({"roofline.bandwidth": launch.roofline.bandwidth} if launch.roofline else {})
