"""What `--exact`, `--rtol` and `--atol` ask for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Strictness:
    """The user's own rule, in place of ours."""

    exact: bool = False
    rtol: float | None = None
    atol: float | None = None

    def __str__(self) -> str:
        given = [
            f"--{name} {value:g}" for name, value in (("rtol", self.rtol), ("atol", self.atol)) if value is not None
        ]
        return "--exact" if self.exact else " ".join(given)
