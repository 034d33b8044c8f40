"""What is searched for one launch, and the reason for each thing that is not."""

import itertools
import random
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from lowtune.config import Overrides
from lowtune.constraints import holds, names_in
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Plain, Settings, naming_hint, plain
from lowtune.lowering.errors import InputError
from lowtune.lowering.knob import AUTO
from lowtune.lowering.knobs.registry import all_knobs, find_knob, with_folded_knob
from lowtune.lowering.triton_compat.generated import free_constexprs
from lowtune.search.blocks import TileLimit, free_values, paired_seeds, proved_tiles, tile_seeds

_ANY_CASE: dict[str, Plain] = {"true": True, "false": False, "on": "on", "off": "off", AUTO: AUTO}
_TRUTH = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}
# Where no change of one or two values helps.
RANDOM_TRIES = 2000
NOT_FREE = "Inductor does not guarantee that another value is right"
Point = dict[str, Plain]


@dataclass(frozen=True)
class Space:
    # The first value of each is where the search starts.
    dimensions: dict[str, list[Plain]]
    fixed: dict[str, str]
    # The user's --set: part of every candidate, but not of the baseline.
    pinned: dict[str, Plain]
    # The value that means "as shipped", for each dimension and pinned name.
    unchanged: dict[str, Plain]
    # Tried before anything else.
    seeds: list[dict[str, Plain]] = field(default_factory=list)
    # If there are any, a point must agree with one of these.
    permitted: list[dict[str, Plain]] = field(default_factory=list)
    # The names that the user gave. Their values are tried early.
    named: frozenset[str] = frozenset()
    # The user's constraints; the name that each word in them stands for; and the values of those that never change.
    constraints: list[str] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Plain] = field(default_factory=dict)
    # Values that are tried together, on the best of the seeds.
    joint_moves: list[dict[str, Plain]] = field(default_factory=list)
    tile_limit: TileLimit | None = None
    # The constexprs that have proved values, and what is permitted without those.
    proved: list[str] = field(default_factory=list)
    permitted_unproved: list[dict[str, Plain]] = field(default_factory=list)

    @property
    def start(self) -> dict[str, Plain]:
        return {name: values[0] for name, values in self.dimensions.items()}

    def changes(self, point: Settings) -> dict[str, Plain]:
        values = {**point, **self.pinned}
        return {name: value for name, value in values.items() if value != self.unchanged[name]}

    def permits(self, point: Settings) -> bool:
        is_listed = not self.permitted or any(each.items() <= point.items() for each in self.permitted)
        return is_listed and self.satisfies_constraints(point)

    def permits_changes(self, changes: Settings) -> bool:
        return self.permits(self.point(changes))

    def point(self, changes: Settings) -> dict[str, Plain]:
        return {name: changes.get(name, self.unchanged[name]) for name in self.dimensions}

    def satisfies_constraints(self, point: Settings) -> bool:
        settings = ChainMap(self.pinned, dict(point), self.unchanged)
        values = self.constants | {word: settings[name] for word, name in self.spellings.items()}
        if self.tile_limit and not self.tile_limit.permits(settings):
            return False
        return all(holds(text, values) for text in self.constraints)


def build_space(task: TuningTask, overrides: Overrides) -> Space:
    """Overrides that this kernel has no use for are left out; `session.tasks` tells whether any kernel has."""
    named = task.named
    offers: dict[str, list[Plain]] = {}
    fixed: dict[str, str] = {}
    unchanged: dict[str, Plain] = {}
    authors = task.author_configs
    for name in task.constexprs:
        unchanged[name] = task.current[name]
        choices = constexpr_choices(task, name)
        (fixed if isinstance(choices, str) else offers)[name] = choices  # type: ignore[assignment]
    for name in knob_names(task):
        knob = find_knob(name)
        if knob is None or knob.name in task.launch.kernel.arg_names:
            continue
        is_set = knob.is_option and task.current.get(name)
        unchanged[name] = task.current[name] if is_set else AUTO
        listed = [] if knob.lacking(task.target) else [config[name] for config in authors if name in config]
        offered = {value: knob.withheld(value, task.target) for value in task.survey.offers.get(name, ())}
        if offered and all(offered.values()):
            fixed[name] = f"{next(iter(offered.values()))}; name it with --space to search it"
        elif name in task.survey.offers or len(set(listed)) > 1:
            offers[name] = [*(value for value, reason in offered.items() if not reason), *listed]
        else:
            fixed[name] = task.survey.refusals[name]
    dimensions = {name: _distinct([unchanged[name], *values]) for name, values in offers.items()}
    pinned = {}
    for name, count in Counter(spelled(task, name) for name in overrides.values).items():
        if count > 1:
            raise InputError(f"{name} is given twice, in different letter case")
    for name, written in overrides.values.items():
        if override_refusal(task, name) is None:
            name = spelled(task, name)
            values = _distinct(_parse(task, name, value, unchanged[name]) for value in written)
            fixed.pop(name, None)
            dimensions[name] = sorted(values, key=lambda value: value != unchanged[name])
            if name in {spelled(task, each) for each in overrides.pinned}:
                pinned[name], fixed[name] = dimensions.pop(name)[0], f"set to {values[0]}"
    for name in [name for name in dimensions if name not in named and name.partition(".")[0] in named]:
        del dimensions[name]
        fixed[name] = f"follows {name.partition('.')[0]}"
    seeds = [
        {name: config[name] for name in dimensions if config.get(name, ()) in dimensions[name]} for config in authors
    ]
    seeds += tile_seeds(task, dimensions) + paired_seeds(task, dimensions)
    # An option that is not safe to change alone stays with the constexprs of its config.
    tied = {*task.constexprs, *task.survey.refusals} - named - free_constexprs(task.launch.kernel).keys()
    proved = [name for name in proved_tiles(task) if name in dimensions]
    permitted = _wholes(authors, [name for name in dimensions if name in tied and name not in proved])
    own = {name: unchanged[name] for name in proved}
    unproved = _wholes([own | {**each} for each in authors or [{}]], [name for name in dimensions if name in tied])
    joint_moves: list[dict[str, Plain]] = [
        {name: value for name, value in moves.items() if value in dimensions.get(name, ())}
        for knob in all_knobs().values()
        for moves in knob.joint_moves
        if moves[knob.name] in dimensions.get(knob.name, ()) and moves.keys() & {"num_stages"} <= dimensions.keys()
    ]
    space = Space(
        dimensions,
        fixed,
        pinned,
        unchanged,
        seeds,
        permitted,
        named,
        joint_moves=joint_moves,
        proved=proved,
        permitted_unproved=unproved,
    )
    limit = TileLimit.of(task)
    # The user's own values are tried whatever they cost.
    space = replace(space, tile_limit=limit) if limit and not named & {*limit.blocks, "num_warps"} else space
    return _constrained(space, task, overrides)


def _wholes(configs: Iterable[Settings], names: list[str]) -> list[Point]:
    """The configs' distinct values for these names."""
    parts = (tuple((name, config[name]) for name in names if name in config) for config in configs)
    return [dict(each) for each in dict.fromkeys(parts) if each]


def _constrained(space: Space, task: TuningTask, overrides: Overrides) -> Space:
    """With those of the user's constraints whose every word means something for this kernel."""
    numbers = {name: each for name, each in task.shipped_call.arguments.items() if type(each) in (int, float, bool)}
    offered = [*space.dimensions.values(), *(knob.accepted for knob in all_knobs().values()), [AUTO]]
    literals: dict[str, Plain] = {value: value for values in offered for value in values if isinstance(value, str)}
    # Any other word in capitals is taken for a constexpr of another kernel.
    for word, value in _ANY_CASE.items():
        literals |= dict.fromkeys((word, word.title(), word.upper()), value)
    spellings: dict[str, str] = {}
    constants: dict[str, Plain] = {}
    constraints = []
    for text in overrides.constraints:
        exact = [word if word in task.launch.kernel.arg_names else spelled(task, word) for word in names_in(text)]
        if derived := set(exact) & set(task.constexprs) & task.shipped_call.derived.keys():
            raise InputError(
                f"the constraint '{text}' names {derived.pop()}, which a heuristic computes; use its inputs"
            )
        changeable = {word: name for word, name in zip(names_in(text), exact, strict=True) if name in space.unchanged}
        known = {word: numbers.get(word, literals.get(word)) for word in names_in(text) if word not in changeable}
        if None not in known.values():
            spellings |= changeable
            constants |= known
            constraints.append(text)
    return replace(space, constraints=constraints, spellings=spellings, constants=constants)


def knob_names(task: TuningTask) -> list[str]:
    """Every knob, each followed by its names for this kernel's arguments or loops."""
    surveyed = [*task.survey.offers, *task.survey.refusals]
    return [name for knob in all_knobs() for name in surveyed if name.partition(".")[0] == knob]


def spelled(task: TuningTask, name: str) -> str:
    """The name as the kernel or the knob spells it."""
    known = [*task.constexprs, *knob_names(task)]
    alike = [each for each in known if each.lower() == name.lower()]
    if name in known:
        return name
    return alike[0] if len(set(alike)) == 1 else with_folded_knob(name) if "." in name else name


def override_refusal(task: TuningTask, name: str) -> str | None:
    """Why the user cannot set this name on this kernel."""
    name = spelled(task, name)
    if name in task.constexprs:
        if task.manifest.is_generated and name not in free_constexprs(task.launch.kernel):
            return NOT_FREE
        return "the author's heuristic computes it" if name in task.shipped_call.derived else None
    knob = find_knob(name)
    if knob is None or knob.name in task.launch.kernel.arg_names:
        return "it is neither a knob nor a constexpr"
    if name not in (names := knob_names(task)):
        scoped = ", ".join(each for each in names if each.startswith(f"{knob.name}.")) or knob.name
        return task.survey.refusals.get(knob.name, f"it bears on no such argument or loop; choose from {scoped}")
    # Triton's own options are the user's to set, as they are at any launch.
    return (knob.lacking(task.target) or knob.unsupported()) if knob.is_option else task.survey.refusals.get(name)


def _parse(task: TuningTask, name: str, written: object, unchanged: Plain) -> Plain:
    if name in task.constexprs:
        try:
            constant, free = parse_constexpr(written, unchanged), free_constexprs(task.launch.kernel).get(name)
            if free and constant not in (*free, unchanged):
                raise ValueError(f"Inductor allows {', '.join(map(str, free))}")
            return constant
        except ValueError as error:
            raise InputError(f"{name} of {task.name} cannot be '{written}': {error}") from None
    value = all_knobs()[name.partition(".")[0]].parse(written)
    return unchanged if value == AUTO else value


def _distinct(values: Iterable[Plain]) -> list[Plain]:
    return list(dict.fromkeys(values))


def constexpr_choices(task: TuningTask, name: str) -> list[Plain] | str:
    """The values in the author's configs and the proved ones, or the reason why the constexpr stays as it is."""
    if name in task.shipped_call.derived:
        return "the author's heuristic computes it"
    if free := free_values(task, name):
        return free
    if task.manifest.is_generated:
        return NOT_FREE
    listed = [config[name] for config in task.author_configs if name in config]
    if (proved := proved_tiles(task).get(name, [])) or len(set(listed)) > 1:
        return [*listed, *proved]
    if not task.looks_like_a_tile(name):
        return "it looks like a mode or a problem size, not a tile; name it in --space to search it"
    if callable(task.launch.grid):
        reason = "the author lists no other value, and the result may depend on it"
    else:
        reason = "the host computed the grid, perhaps from this value, so another one could skip work"
    reason += f" (not proved: {why})" if isinstance(why := task.tiles[name], str) else ""
    return f"{reason}; if you know that others are right, name them: {naming_hint(name, task.current[name])}"


def parse_constexpr(written: object, current: Plain) -> Plain:
    """The written value, as the type that the constexpr has now."""
    text = str(written).strip()
    if text.lower() == "auto" or text == str(current):
        return current
    if isinstance(current, bool):
        if text.lower() not in _TRUTH:
            raise ValueError("choose true or false")
        return _TRUTH[text.lower()]
    if isinstance(current, int | float):
        try:
            return type(current)(text)
        except ValueError:
            raise ValueError(f"give {'a whole' if type(current) is int else 'a'} number, such as {current}") from None
    if current is None and text.removeprefix("-").isdecimal():
        return int(text)
    if plain(text) != text:
        raise ValueError(f"give a word, such as {current}")
    return text


class Repairer:
    def __init__(self, space: Space) -> None:
        self._space = space
        tied = {name for each in space.permitted for name in each}
        self._tied = [name for name in space.dimensions if name in tied]
        self._names = [name for name in space.dimensions if name in space.spellings.values() and name not in tied]
        self._known: dict[str, Point | None] = {}

    def repaired(self, point: Point, kept: str | None = None) -> Point | None:
        """The point itself if it is permitted. `kept` names a value that must stay."""
        if self._space.permits(point):
            return point
        wholes = (
            each for each in self._space.permitted if kept is None or kept not in each or each[kept] == point[kept]
        )
        nearest = sorted(wholes, key=lambda each: len(each.items() - point.items())) if self._space.permitted else [{}]
        return next(filter(None, (self._within_constraints(point | each, kept) for each in nearest)), None)

    def _within_constraints(self, point: Point, kept: str | None) -> Point | None:
        if self._space.satisfies_constraints(point):
            return point
        key = repr([kept if kept in self._names else None, *(point[name] for name in (*self._names, *self._tied))])
        if key not in self._known:
            changes = self._changes([name for name in self._names if name != kept])
            self._known[key] = next((change for change in changes if self._space.permits(point | change)), None)
        return None if (change := self._known[key]) is None else point | change

    def _changes(self, names: list[str]) -> Iterator[Point]:
        values = self._space.dimensions
        for chosen in (*itertools.combinations(names, 1), *itertools.combinations(names, 2)):
            for row in itertools.product(*(values[name] for name in chosen)):
                yield dict(zip(chosen, row, strict=True))
        chance = random.Random(0)
        for _ in range(RANDOM_TRIES if len(names) > 2 else 0):
            yield {name: chance.choice(values[name]) for name in names}
