"""What a knob may know: the kernel's IR, the target, and facts about one launch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Value
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.compiling import SourceFacts, Specialization, source_facts

# What the pointers to a launch plan's workspace go by. No Python argument can have this name.
WORKSPACE = "the workspace"


@dataclass(frozen=True)
class LaunchFacts:
    """Facts that a binary may rely on. Whoever launches it must make sure that they hold.

    Arguments go by name, and the members of a tuple by `name.index`.
    """

    integers: Mapping[str, int] = field(default_factory=dict)
    # Pointer argument -> (storage number, byte offset). Pointers left out may overlap anything.
    places: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    row_pitches: Mapping[str, int] = field(default_factory=dict)
    grid: tuple[int, int, int] | None = None
    # Pointers to 16-bit floats where the other half of each element's 32-bit word is an element too.
    paired: tuple[str, ...] = ()


@dataclass(frozen=True)
class Site:
    """A kernel on its way through the compiler. `module` is its TTIR, unless a later stage is named."""

    module: Module
    kernel: Specialization
    target: Target
    facts: LaunchFacts

    @property
    def signature(self) -> Mapping[str, Any]:
        return self.kernel.signature

    @property
    def options(self) -> Mapping[str, Any]:
        return self.kernel.options

    @cached_property
    def source(self) -> SourceFacts:
        """It costs a run of Triton's front end."""
        return source_facts(self.kernel, self.target)

    @cached_property
    def argument_names(self) -> dict[Value, str]:
        """The Python argument behind each of the kernel's IR arguments."""
        leaves = [leaf for name, kind in self.signature.items() for leaf in _leaves(name, kind)]
        # `tma` adds descriptors, which go by the names of their pointers. The grid's sizes may follow those.
        values = [value for value in self.module.kernel.parameters if value.hint("tt.grid_axis") is None]
        workspace = {value: WORKSPACE for value in values if value.hint("tt.workspace")}
        values = [value for value in values if value not in workspace]
        added = {value: pointer for value in values if (pointer := value.hint("tt.describes")) is not None}
        values = values[: min((value.index for value in added), default=len(values))]
        ranks = {name: kind.partition("]")[0].count(",") + 1 for name, kind in leaves if "[" in kind}
        # A descriptor brings its shape and strides along: once, or twice where it became a pointer.
        per_rank = 2 if "!tt.tensordesc" in self.module.kernel.text else 4
        flags = (len(values) - len(leaves) - per_rank * sum(ranks.values())) // max(1, len(ranks))
        names: list[str] = []
        for name, _ in leaves:
            parts = per_rank * ranks[name] + flags if name in ranks else 0
            names += [name, *(f"{name}:{n}" for n in range(parts))]
        described = {value: names[pointer] for value, pointer in added.items()}
        return dict(zip(values, names, strict=True)) | described | workspace

    def at(self, module: Module) -> "Site":
        """The same launch, with another form of its IR."""
        return replace(self, module=module)


def _leaves(name: str, kind: Any) -> Iterator[tuple[str, str]]:
    if isinstance(kind, tuple):
        for index, member in enumerate(kind):
            yield from _leaves(f"{name}.{index}", member)
    elif kind != "constexpr":
        yield name, kind
