"""A finished run, as it is stored in run.json and shown in the report."""

from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1
Plain = bool | int | float | str | None
Status = Literal["ok", "wrong", "refused", "too_large", "compile_error", "compile_timeout", "run_error", "run_timeout"]


class Trial(BaseModel):
    number: int
    # Since this launch's tuning began.
    seconds: float
    changes: dict[str, Plain]
    status: Status
    # Time, or estimate, as a share of the baseline's.
    cost: float | None = None
    message: str = ""
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    occupancy: float | None = None


class LaunchResult(BaseModel):
    kernel: str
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
    tolerance: dict[str, float] = {}
    # All that the preset sets; the part of it that differs from what was shipped; and what that part was.
    config: dict[str, Plain] = {}
    changes: dict[str, Plain] = {}
    shipped: dict[str, Plain] = {}
    fixed: dict[str, str] = {}
    trials: int = 0
    history: list[Trial] = []
    seconds: float = 0
    preset: str | None = None


class Run(BaseModel):
    format: int = FORMAT
    triton: str
    source: str
    launches: list[LaunchResult]
