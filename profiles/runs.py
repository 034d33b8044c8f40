"""A finished run: its records, as run.json stores them, and how stored ones are found and read."""

import codecs
import math
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import pydantic_core
from pydantic import BaseModel, field_validator

from lowtune.files import check_format, explained
from lowtune.lowering.errors import InputError
from lowtune.profiles.anatomy import Anatomy
from lowtune.profiles.records import Counters, Diagnosed, Plain, Roofline, Telemetry

FORMAT = 1
Status = Literal["ok", "wrong", "refused", "too_large", "compile_error", "compile_timeout", "run_error", "run_timeout"]
Cause = Literal[
    "differs", "biased", "not_finite", "unwritten", "stray_write", "out_of_bounds", "not_updated", "unrepeatable"
]
# Fifty launches, each with two binaries of 20,000 lines, take about 150 MiB.
MAX_RUN_MIB = 512
# A run's folder is named by its start, as in 20250131-235959, and then at random.
STAMP_LENGTH = 15


class Finding(BaseModel):
    """Why the check rejected a candidate."""

    cause: Cause
    argument: str
    # The worst finite one: in the units of the tolerance, or for integers their distance.
    error: float | None = None
    elements: int | None = None
    # One wrong element and its value, by which candidates are seen to agree.
    witness: str = ""

    @field_validator("error")
    @classmethod
    def _finite(cls, error: float | None) -> float | None:
        return float(f"{error:.3g}") if error is not None and math.isfinite(error) else None


class Rejection(BaseModel):
    """All the trials that failed for one cause and with like messages, and the worst of them."""

    cause: str
    count: int
    worst_error: float | None
    argument: str | None
    trial: int
    message: str
    # The settings that all of them have, with their values among them.
    shared: dict[str, list[Plain]] = {}


class Edit(BaseModel):
    """A change to the kernel's source, or to its launch, that does what a setting does."""

    setting: str
    file: str
    line: int | None
    before: str
    after: str

    def makes(self, name: str, value: Plain) -> bool:
        return f", {name}={value}," in f", {self.setting},"


class Edited(BaseModel):
    """The kernel with all of its edits and nothing else, measured against the baseline."""

    baseline_us: float
    best_us: float
    speedup: float
    interval: tuple[float, float]
    # The winner's settings that have no edit.
    left_out: dict[str, Plain] = {}
    # What must hold at every launch, since no preset guards an edit.
    conditions: list[str] = []


class Trial(BaseModel):
    number: int
    # Since this launch's tuning began.
    seconds: float
    changes: dict[str, Plain]
    status: Status
    # Time, energy or estimate, as a share of the baseline's.
    cost: float | None = None
    # Where the cost is energy: the time, as a share of the baseline's.
    time: float | None = None
    message: str = ""
    finding: Finding | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    occupancy: float | None = None


class Worth(BaseModel):
    """The winner, measured against itself with one setting turned back."""

    setting: str
    value: Plain
    shipped: Plain
    # The cost without it, as a multiple of the cost with it. None where the rest does not work without it.
    factor: float | None = None
    interval: tuple[float, float] | None = None
    # It was worth nothing, and is not in the preset.
    is_dropped: bool = False


class Side(BaseModel):
    """The kernel as shipped, or as tuned."""

    anatomy: Anatomy | None = None
    counters: Counters | None = None
    joules: float | None = None


class LaunchResult(BaseModel):
    kernel: str
    # Of a kernel that Inductor generated: those that it fuses.
    operators: list[str] = []
    arguments: dict[str, Any]
    target: str
    gpu: str | None
    evidence: Literal["measured", "recorded", "estimated"]
    verdict: Literal["gain", "no gain", "shortlist", "not tuned"]
    reason: str = ""
    baseline_us: float | None = None
    best_us: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    score: float | None = None
    # What the trials' costs, and the verdict, are about.
    objective: Literal["time", "energy"] = "time"
    # The baseline's joules as a multiple of the winner's, where the objective is energy.
    energy_gain: float | None = None
    energy_interval: tuple[float, float] | None = None
    stock: Side = Side()
    tuned: Side = Side()
    worth: list[Worth] = []
    roofline: Roofline | None = None
    # Why the winner is no faster, likeliest first. With no winner or no time, it is about the kernel as shipped.
    diagnosis: list[Diagnosed] = []
    # The search ended before its budget, since the kernel ran at the hardware's limit.
    stopped_at_limit: bool = False
    telemetry: Telemetry | None = None
    # What could not be profiled, each with its cure.
    notices: list[str] = []
    tolerance: dict[str, float] = {}
    # The user's `exact`, `rtol`, `atol` and `reference`, where given.
    check: dict[str, Plain] = {}
    edits: list[Edit] = []
    edited: Edited | None = None
    # Where one entry covers this launch and others: its sizes, and what it sets.
    range: dict[str, Plain] = {}
    range_config: dict[str, Plain] = {}
    rejections: list[Rejection] = []
    warnings: list[str] = []
    # How often the program made this launch, its share of the GPU time of all, and its place in the order of tuning.
    count: int = 1
    share: float | None = None
    rank: int = 0
    # Its share of all the program's GPU time.
    program_share: float | None = None
    # It had no search of its own, and follows that of the launch with this rank.
    follows: int | None = None
    # Where it was not timed either: the speedup at the nearest size that was.
    expected_speedup: float | None = None
    # The budget ran out before its turn.
    is_left: bool = False
    # All that the preset sets; the part of it that differs from what was shipped; and what that part was.
    config: dict[str, Plain] = {}
    changes: dict[str, Plain] = {}
    shipped: dict[str, Plain] = {}
    fixed: dict[str, str] = {}
    # What each knob that is named here steers.
    glossary: dict[str, str] = {}
    # The winner's constexprs that the user named and the author did not; and the tiles that nobody gave a choice for.
    named: dict[str, Plain] = {}
    tiles_left: dict[str, Plain] = {}
    # The winner's constexprs that rest on a proof; and why each tile that was left has none.
    proved: dict[str, Plain] = {}
    unproved: dict[str, str] = {}
    trials: int = 0
    history: list[Trial] = []
    seconds: float = 0
    preset: str | None = None


class Run(BaseModel):
    format: int = FORMAT
    triton: str
    # Of lowtune and torch.
    versions: dict[str, str] = {}
    source: str
    # The command that applies this run's presets, or that verifies its shortlists.
    next_command: str = ""
    launches: list[LaunchResult]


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


def ranked(history: list[Trial]) -> list[Trial]:
    return sorted((trial for trial in history if trial.cost), key=lambda trial: (trial.cost, len(trial.changes)))
