"""A space of candidates as it was measured, so that a search over it needs no GPU."""

import lzma
import math
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from lowtune.lowering.resources import Resources
from lowtune.profiles.records import Plain

SHIPPED = Path(str(resources.files("lowtune.profiles"))) / "recordings"
SUFFIX = ".json.xz"


class Row(BaseModel):
    # In the order of the recording's dimensions.
    values: list[Plain]
    status: str
    # The time, as a share of the baseline's.
    cost: float | None = None
    # Equal for candidates with the same instructions and grid.
    identity: str | None = None
    # Instructions are counted only for a sample of the rows, since disassembling is slow.
    resources: Resources | None = None
    programs: int | None = None
    iterations: float | None = None


class Recording(BaseModel):
    format: Literal[1] = 1
    kernel: str
    arguments: dict[str, Any]
    gpu: str
    arch: str
    triton: str
    baseline_us: float
    # The first value of each is the one that was shipped.
    dimensions: dict[str, list[Plain]]
    # The author's configs.
    seeds: list[dict[str, Plain]]
    joint_moves: list[dict[str, Plain]] = []
    proved: list[str] = []
    # Every candidate of a small space, or those of a real one that searches have met.
    rows: list[Row]

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == math.prod(map(len, self.dimensions.values()))

    def save(self, path: Path) -> None:
        path.write_bytes(lzma.compress(self.model_dump_json(exclude_none=True).encode()))


def recording_names() -> list[str]:
    return sorted(path.name.removesuffix(SUFFIX) for path in SHIPPED.glob(f"*{SUFFIX}"))


def load_recording(name: str) -> Recording:
    return Recording.model_validate_json(lzma.decompress((SHIPPED / f"{name}{SUFFIX}").read_bytes()))
