"""What a check says of a machine."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Finding:
    # "limited" is for a fault under which tuning still works.
    status: Literal["ok", "limited", "failed", "skipped"]
    detail: str
    cure: str = ""


@dataclass
class Checkup:
    # For a bug report. They name no host and no user.
    facts: dict[str, str]
    checks: dict[str, Finding] = field(default_factory=dict)

    @property
    def can_tune(self) -> bool:
        return all(finding.status != "failed" for finding in self.checks.values())
