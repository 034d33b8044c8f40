"""The values that the user sets or wants searched, before any kernel is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lowtune.lowering.errors import InputError
from lowtune.lowering.knobs.registry import find_knob, with_folded_knob
from lowtune.search.config import SearchConfig


@dataclass(frozen=True)
class Wishes:
    """The user's `--set` and `--space`, as written. A set value is a list of one."""

    values: Mapping[str, Sequence[object]] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()
    constraints: Sequence[str] = ()


def read_wishes(config: SearchConfig, sets: Sequence[str], spaces: Sequence[str]) -> Wishes:
    """Flags override the config's file."""
    values: dict[str, list[object]] = {}
    pinned: set[str] = set()
    typed_spaces = {name: text.split(",") for name, text in _assignments("--space", spaces).items()}
    for searched, fixed in ((config.space, config.set), (typed_spaces, _assignments("--set", sets))):
        for name in {*map(_folded, searched)} & {*map(_folded, fixed)}:
            raise InputError(f"{name} is both set and searched; choose one")
        replaced = {*map(_folded, searched), *map(_folded, fixed)}
        values = {name: each for name, each in values.items() if _folded(name) not in replaced}
        values |= {name: list(each) for name, each in searched.items()}
        values |= {name: [value] for name, value in fixed.items()}
        pinned = pinned - searched.keys() | fixed.keys()
    # Names stay as written: WARP_SPECIALIZE may be a constexpr, and only the kernel can tell.
    return Wishes(values, frozenset(pinned & values.keys()), config.constraints)


def _folded(name: str) -> str:
    """Knobs are read in any letter case, but NUM_WARPS and NUM_STAGES are common names for constexprs."""
    knob = find_knob(with_folded_knob(name))
    return with_folded_knob(name) if knob and not knob.is_option else name


def _assignments(flag: str, words: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            example = "vector_width=64" + (",128" if flag == "--space" else "")
            raise InputError(f"{flag} takes NAME=VALUE, such as {example}, not '{word}'")
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice, as {found[name]} and as {value}")
    return found
