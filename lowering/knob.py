"""What every knob has in common."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from lowtune.lowering.errors import InputError, KnobRefused
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

AUTO = "auto"
KnobValue = int | str
# Of the reasons that single arguments or loops are refused for.
MAX_REASONS = 6


@dataclass(frozen=True)
class Knob(ABC):
    """One decision of the compiler that can be steered. The docstring's first line is shown to users.

    For each compilation, `offer` and then `steer` see the TTIR as the phases before `phase` have left it. Neither
    edits it: `steer` adds edits to the pipeline, for that phase or later ones. A knob keeps no state, and whatever it
    offers must keep the kernel's meaning on every launch that has the site's facts.
    """

    name: ClassVar[str]
    accepted: ClassVar[Sequence[KnobValue]]
    phase: ClassVar[Phase] = Phase.ACCESSES
    # Triton takes these as launch options, so they need no steering.
    is_option: ClassVar[bool] = False
    # Its values that seldom gain alone, each with the other knobs' values that it needs. One that has `num_stages`
    # is only for kernels with a matmul.
    joint_moves: ClassVar[Sequence[Mapping[str, KnobValue]]] = ()
    # If it costs the host time at each launch, which no GPU timer sees: a shorter kernel gets it only when it is named.
    shortest_us: ClassVar[int] = 0
    # It seldom gains more than a few percent, so the search comes to its values late.
    is_minor: ClassVar[bool] = False
    # Those of its values that have gained on no kernel on an H100. That GPU gets them only when they are named.
    never_won: ClassVar[Sequence[KnobValue]] = ()
    # No value changes how much shared memory a kernel takes.
    keeps_shared_memory: ClassVar[bool] = False
    # It may be refused where a range leaves the sizes open.
    needs_sizes: ClassVar[bool] = False
    # It changes which thread holds an element, or the barriers between threads.
    moves_elements: ClassVar[bool] = False
    # It gives tiles more axes or takes a loop away, so a reduction may no longer be a barrier, nor a scalar's store
    # one thread's.
    reshapes_tiles: ClassVar[bool] = False

    def lacking(self, target: Target) -> str | None:
        """Why the target has no such knob, whatever the kernel."""
        return None

    def unsupported(self) -> str | None:
        """Why the installed Triton has no such knob, whatever the target."""
        return None

    def lacking_value(self, value: KnobValue, target: Target) -> str | None:
        """Why the target has the knob but not this value."""
        return None

    def withheld(self, value: KnobValue, target: Target) -> str | None:
        """Why an offered value is searched only if the user names it."""
        return "it has gained on no kernel on an H100" if target.arch == "sm90" and value in self.never_won else None

    def follows_tables(self, site: Site) -> bool:
        """Whether its gain can turn into a loss with more sequences or experts, at the same sizes otherwise."""
        return False

    @abstractmethod
    def offer(self, site: Site) -> Sequence[KnobValue]:
        """The values worth trying, likeliest first. Raises `KnobRefused` where none is useful or safe."""

    @abstractmethod
    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        """Adds the value's changes to the pipeline. Called only where `offer` does not refuse."""

    @property
    def summary(self) -> str:
        return (self.__doc__ or "").partition("\n")[0]

    @property
    def choices(self) -> str:
        if isinstance(self.accepted, range):
            return f"{AUTO}, {self.accepted[0]} to {self.accepted[-1]}"
        return ", ".join(map(str, [AUTO, *self.accepted]))

    def parse(self, written: object) -> KnobValue:
        """The value that a user typed, or that YAML made of it (`on` arrives as True)."""
        text = str(written).strip().lower()
        text = {"true": "on", "false": "off"}.get(text, text)
        if text == "off" and 0 in self.accepted:
            text = "0"
        value = int(text) if text.isdecimal() and len(text) < 10 else text
        if value != AUTO and value not in self.accepted:
            raise InputError(f"{self.name} cannot be '{written}'; choose from {self.choices}")
        return value


@dataclass(frozen=True)
class Choice:
    """A knob's value for the whole kernel, and its values for single arguments or loops."""

    wide: KnobValue = AUTO
    scoped: Mapping[str, KnobValue] = field(default_factory=dict)

    def of(self, scopes: Iterable[str]) -> KnobValue:
        """The value for something that belongs to all of these scopes."""
        values = {self.scoped.get(scope, self.wide) for scope in scopes}
        return values.pop() if len(values) == 1 else self.wide


class ScopedKnob(Knob):
    """A knob that can also be set for one pointer argument, as `name.X`, or for the Nth `for` loop, as `name.N`."""

    per: ClassVar[str] = "argument"

    @abstractmethod
    def scopes(self, site: Site) -> Sequence[str]:
        """The arguments or loops that it bears on. Raises `KnobRefused` where it bears on nothing."""

    @abstractmethod
    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        """As `offer`, for one scope."""

    @abstractmethod
    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        """As `steer`. The kernel-wide value must leave alone whatever it is not safe for."""

    def offer(self, site: Site) -> Sequence[KnobValue]:
        values: list[KnobValue] = []
        reasons = []
        for scope in self.scopes(site):
            try:
                values += self.offer_for(scope, site)
            except KnobRefused as refusal:
                reasons.append(str(refusal))
        if not values:
            distinct = [*dict.fromkeys(reasons)] or [f"it bears on no {self.per}"]
            more = [f"and {len(distinct) - MAX_REASONS} more"] * (len(distinct) > MAX_REASONS)
            raise KnobRefused("; ".join([*distinct[:MAX_REASONS], *more]))
        return list(dict.fromkeys(values))

    def safe_scopes(self, site: Site) -> list[str]:
        safe = []
        for scope in self.scopes(site):
            with contextlib.suppress(KnobRefused):
                self.offer_for(scope, site)
                safe.append(scope)
        return safe

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        self.steer_each(Choice(value), site, pipeline)


def only_amd(target: Target) -> str | None:
    return None if target.vendor == "amd" else "only AMD GPUs have it"


def only_nvidia(target: Target) -> str | None:
    return None if target.vendor == "nvidia" else "only NVIDIA GPUs have it"
