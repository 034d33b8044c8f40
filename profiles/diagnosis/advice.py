"""What to do about each cause, within what this launch's space offers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lowtune.profiles.diagnosis.case import LEAST_LAUNCH_US, Case, Suspect
from lowtune.profiles.diagnosis.parallelism import filled
from lowtune.profiles.records import Plain

MAX_KNOBS, MAX_TILES = 2, 3
# A value evens out the rounds if it leaves at most this share of the time, or saves half of what full rounds would.
EVENED = 0.8
# A knob that is refused for lack of anything to act on is not worth a word.
_NO_USE = re.compile(r"no |it bears on no |its tiles have only |the kernel [a-z ]*?\bno ")


@dataclass(frozen=True)
class Choices:
    """A knob that the target lacks is in neither `offered` nor `refused`."""

    # The diagnosed binary's value of each setting.
    current: Mapping[str, Plain] = field(default_factory=dict)
    offered: Mapping[str, Sequence[Plain]] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    # The values that were timed.
    tried: Collection[tuple[str, Plain]] = ()
    # Constexprs that look like tiles: those that are searched, and those that would be if the user named them.
    tiles: Sequence[str] = ()
    nameable: Sequence[str] = ()
    # Those of both kinds that the grid follows.
    in_grid: Collection[str] = ()
    # The factor by which a tile's value multiplies the programs.
    growth: Mapping[tuple[str, Plain], float] = field(default_factory=dict)
    # Nobody can edit a kernel that Inductor writes.
    is_generated: bool = False


@dataclass(frozen=True)
class Remedy:
    edit: str
    # Each with the value to set, "more" or "fewer" for a number, or None for its likeliest value.
    knobs: Mapping[str, Plain] = field(default_factory=dict)
    tile: Literal["more", "fewer", None] = None
    # Whether a tile that helps changes the number of programs. None where either kind does.
    moves_grid: bool | None = None
    # Whether a value helps only if its programs fill the rounds better.
    evens_rounds: bool = False


_WIDTH: dict[str, Plain] = {"specialize": "on", "vector_width": 128, "tma": "on"}
# By cause, or by cause and detail.
REMEDIES: dict[str | tuple[str, str], Remedy] = {
    "too few programs": Remedy(
        "Split the work among more programs, such as a long loop into parts whose results are summed",
        {"split_k": None},
        tile="fewer",
        moves_grid=True,
    ),
    "partial last wave": Remedy(
        "Choose tiles that make many more programs, or just under a multiple of the SMs",
        {"split_k": None},
        tile="fewer",
        moves_grid=True,
        evens_rounds=True,
    ),
    "second launch": Remedy("Give the kernel enough programs of its own, such as by a larger batch"),
    "too little work in a program": Remedy(
        "Give each program a larger tile, or several rows",
        {"program_fusion": None, "persistent": None},
        "more",
        moves_grid=True,
    ),
    "register spills": Remedy(
        "Hold less at once: loop over the tile in parts", {"num_warps": "more", "maxnreg": "more"}, "fewer"
    ),
    "low occupancy": Remedy(
        "Hold less at once: loop over the tile in parts", {"num_warps": "more", "maxnreg": None}, "fewer"
    ),
    ("low occupancy", "shared memory"): Remedy(
        "Use a smaller tile or fewer stages", {"num_stages": "fewer", "num_warps": "more"}, "fewer"
    ),
    "load latency": Remedy(
        "Load more in each iteration, or use more programs",
        {"loop_stages": None, "loop_unroll": None, "split_k": None},
        "more",
        moves_grid=False,
    ),
    "scattered accesses": Remedy(
        "Let one axis of the tile run along the tensor's stride of 1, or make the tensor contiguous along the tile",
        {"warp_layout": None, "epilogue_layout": "shared", "program_fusion": None},
    ),
    ("scattered accesses", "gather"): Remedy("Gather whole rows, or sort the indices", {"load_cache": None}),
    "narrow accesses": Remedy(
        "Pad sizes and strides to multiples of 16 and pass a stride of 1 as a constexpr, or state what you know with "
        "`tl.multiple_of`",
        {"index_split": "on", "loop_split": "on", **_WIDTH},
    ),
    "atomics": Remedy(
        "Sum within a program first and update once, or store partial sums and add them in a second launch",
        {"atomic_order": "relaxed", "atomic_pairs": "on"},
        "more",
        moves_grid=True,
    ),
    "repeated reads": Remedy(
        "Use larger tiles, so that a program reuses more of what it loads",
        {"program_fusion": None, "program_order": "grouped", "index_split": "on"},
        "more",
        moves_grid=True,
    ),
    ("repeated reads", "passes"): Remedy(
        "Read the data once: keep it in registers, or merge the passes", {"load_cache": "two_pass"}
    ),
    "bank conflicts": Remedy(
        "Use another tile shape, or load the tile in the order in which it is used",
        {"shared_swizzle": None, "warp_layout": None, "epilogue_layout": None},
    ),
    "layout conversions": Remedy(
        "Give the loads and stores one order of axes, and keep transposes and reshapes out of loops",
        {"epilogue_layout": "direct", "warp_layout": None, "vector_width": None},
    ),
    "reductions": Remedy(
        "Accumulate a tile in the loop, and reduce it once afterwards",
        {"reduction_merge": "on", "num_warps": "fewer", "warp_layout": None},
    ),
    "integer arithmetic": Remedy(
        "Compute indices once for each row, not for each element, and in 32 bits", {"specialize": "on"}
    ),
    ("integer arithmetic", "division"): Remedy(
        "Make the divisors constexprs, or give the tile an axis for each dimension in place of `//` and `%`",
        {"specialize": "on", "index_split": "on", "unsigned_indices": "on"},
    ),
    "special functions": Remedy(
        "Call fewer of them, and fold constant factors into one multiplication", {"fast_math": "on"}
    ),
    ("special functions", "precise"): Remedy(
        "If a few last bits may change, use `tl.exp`, `tl.exp2` or libdevice's `fast_` functions, and multiply by a "
        "reciprocal in place of dividing",
        {"fast_math": "on"},
    ),
    "float arithmetic": Remedy(
        "Hoist what does not vary out of loops, and avoid float64 and needless casts", {"int_unpack": "on"}
    ),
}


def helpful_values(suspect: Suspect, case: Case, choices: Choices) -> dict[str, list[Plain]]:
    """Those of the space that might remove it, likeliest first."""
    remedy = _remedy(suspect)
    wanted = {**remedy.knobs, **dict.fromkeys(_helpful_tiles(choices.tiles, remedy, choices), remedy.tile)}
    values = {name: found for name, aim in wanted.items() if (found := _values(name, aim, choices))}
    return _evening(values, suspect, case, choices) if remedy.evens_rounds else values


def _remedy(suspect: Suspect) -> Remedy:
    return REMEDIES.get((suspect.cause, suspect.detail)) or REMEDIES[suspect.cause]


def _helpful_tiles(names: Sequence[str], remedy: Remedy, choices: Choices) -> list[str]:
    return [name for name in names if remedy.tile and remedy.moves_grid in (None, name in choices.in_grid)]


def advice_for(suspect: Suspect, case: Case, choices: Choices) -> str:
    remedy, values = _remedy(suspect), helpful_values(suspect, case, choices)
    nameable = _helpful_tiles(choices.nameable, remedy, choices)
    named = {name: found for name in nameable if (found := nearby_sizes(_size(name, choices), remedy.tile))}
    if remedy.evens_rounds:
        named = _evening(named, suspect, case, choices)
    untried = {name: each for name, each in values.items() if not any((name, v) in choices.tried for v in each)}
    sentences = []
    if untried:
        flags = [f"`--space {name}={','.join(map(str, each[:3]))}`" for name, each in untried.items()]
        sentences += [f"Tune with {' or '.join(flags[:MAX_KNOBS])}"]
    if flags := [f"--space {name}={','.join(map(str, each))}" for name, each in named.items()]:
        sentences += [f"If the result does not depend on the tile, name it: `{' '.join(flags[:MAX_TILES])}`"]
    if not choices.is_generated:
        sentences += [f"In the source: {remedy.edit[0].lower()}{remedy.edit[1:]}"]
    refused = [name for name in remedy.knobs if name in choices.refused and not _NO_USE.match(choices.refused[name])]
    for name in refused[:1]:
        sentences += [f"`{name}` is not searched: {choices.refused[name].rstrip('.')}"]
    if tried := [name for name in values if name not in untried]:
        sentences += [f"The search has tried {', '.join(f'`{name}`' for name in tried)}"]
    if choices.is_generated and not untried:
        sentences += ["Inductor writes this kernel, so what is left is a change to the model's operators or layouts"]
    return ". ".join(sentences) + "."


def _values(name: str, aim: Plain, choices: Choices) -> list[Plain]:
    now = choices.current.get(name)
    others = [value for value in choices.offered.get(name, ()) if value not in (now, "auto", "off")]
    if aim not in ("more", "fewer"):
        return [value for value in others if aim in (None, value)]
    if not isinstance(now, int):
        return []
    numbers = (value for value in others if isinstance(value, int) and (value > now) == (aim == "more"))
    return [*sorted(numbers, reverse=aim == "fewer")]


def nearby_sizes(now: int, direction: str | None) -> list[Plain]:
    sizes = [now * factor if direction == "more" else now // factor for factor in (2, 4, 8)]
    return [size for size in sizes if size]


def _size(name: str, choices: Choices) -> int:
    return int(choices.current[name] or 0)


def _evening(
    values: Mapping[str, list[Plain]], suspect: Suspect, case: Case, choices: Choices
) -> dict[str, list[Plain]]:
    """Those that even out the rounds. The longest tile comes first, since a square one reuses most; `split_k` last."""
    activity, split = case.activity, choices.current.get("split_k")
    now = filled(activity.programs, activity.target.units)

    def time_left(name: str, value: Plain) -> float:
        if name != "split_k":
            return now / filled(round(activity.programs * choices.growth.get((name, value), 1)), activity.target.units)
        parts = activity.programs // (split if isinstance(split, int) else 1) * int(value or 1)
        # Each part stores a tile of 32-bit sums, and a second launch loads it.
        added_us = 2 * 4 * activity.largest_tile * parts / case.bytes_per_us + LEAST_LAUNCH_US
        return now / filled(parts, activity.target.units) + added_us / (case.time_us or suspect.cost_us)

    names = sorted(values, key=lambda name: 0 if name == "split_k" else -_size(name, choices))
    most = max(EVENED, (1 + now) / 2)
    return {name: kept for name in names if (kept := [v for v in values[name] if time_left(name, v) <= most])}
