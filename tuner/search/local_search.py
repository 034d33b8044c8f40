"""Proposes points near the best one so far.

Most knobs lose on most kernels, and the few that gain mostly add up. So each value is tried alone
once, and those that did well are tried again on top of every new best point. A generated kernel's
blocks and warps depend on each other, so they get a pattern search.
"""

import itertools
import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from lowtune.launch.settings import Plain, Settings
from lowtune.lowering.knob import AUTO
from lowtune.lowering.knobs.registry import find_knob
from lowtune.search.blocks import as_integer
from lowtune.search.recombining import Recombiner
from lowtune.search.space import Point, Repairer, Space

# Trial times repeat to about this share, so a smaller gain does not move the search.
NOISE = 0.01
# A value that cost this much alone comes back only beside other changes.
CLEAR_LOSS = 1.15
# The rank of a move that is tried only after those that might gain.
UNPROMISING = 1.05
# After a step this large the kernel is held back by something else, so a mild loss may have become a gain.
LEAP = 0.95
# How many of the seeds get each joint move.
LEADERS = 4
# A seed of this cost is no leader. One that fails costs more.
HOPELESS = 10
# Tiles, warps and stages depend on each other. After the first proposals, this share changes two of them at once.
FIRST_PROPOSALS, TILE_PAIRS = 48, 0.3
# Once this many of a knob's values have had no effect, its others wait.
IDLE_VALUES = 2
# Like a tile, each of these scales the work of a program. `auto` stands for 1.
SCALES = ("program_fusion", "split_k")
# The chance of a move in a pair, as a share of a neutral one's, once it has compiled to a known binary.
REDUNDANT_WEIGHT = 0.02
Move = tuple[str, Plain]
Key = tuple[Plain, ...]
# A point, with the one move that leads to it from the best.
Idea = tuple[Point, Move | None]


class LocalSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._repairer = space, Repairer(space)
        self._random = random.Random(seed)
        self._best, self._best_cost = space.start, float("inf")
        self._seeds = deque([space.start, *(space.start | seed for seed in space.seeds)])
        self._seed_keys, self._joint_moves = {*map(self._key, self._seeds)}, [*space.joint_moves]
        self._leaders: list[tuple[float, Point]] = []
        self._tiles = [name for name in space.dimensions if len({seed[name] for seed in self._seeds}) > 1]
        # What sets the work of a program and of a thread; the values of those whose pairs were tried; and those pairs.
        self._scales = [name for name in (*space.proved, *SCALES) if name in space.dimensions]
        self._paired: set[Key] = set()
        self._pairs = deque[dict[str, float]]()
        limit = space.tile_limit
        self._blocks = [name for name in (*limit.blocks, "num_warps") if name in space.dimensions] if limit else []
        if self._blocks:
            # These are single moves too, and the blocks are a better use of the first trials.
            self._joint_moves = [each for each in self._joint_moves if len(each) > 1]
        # The best point before its blocks last changed.
        self._stepped_from: Point | None = None
        self._ties = Counter[str]()
        self._proposed: set[Key] = set()
        self._costs: dict[Key, float] = {}
        # The best point when each was proposed, and the one move that led on from it.
        self._origins: dict[Key, Idea] = {}
        self._recombiner = Recombiner(space.start)
        self._minor = {name for name in space.dimensions if (own := find_knob(name)) and own.is_minor} - space.named
        # Each move's cost as a share of its starting point's. Untried ones rank by their place in the list.
        self._priors: dict[Move, float] = {
            (name, value): _prior(place, name in self._minor)
            for name, values in space.dimensions.items()
            for place, value in enumerate(values)
        }
        self._effects = dict(self._priors)
        self._untried, self._under_way = set(self._effects), set[Move]()
        # Those that have been proposed on top of the best point.
        self._spent = set[Move]()
        self._redundant = set[Move]()
        self.favour((name, value) for name in space.named for value in space.dimensions.get(name, [])[1:])
        # A move on one argument or loop waits for the same move on the whole kernel.
        scoped = [name for name in space.dimensions if name.partition(".")[0] in space.dimensions.keys() - {name}]
        self._narrower: dict[Move, list[Move]] = {}
        for name in (name for name in scoped if name not in space.named):
            knob = name.partition(".")[0]
            has_siblings = sum(other.startswith(f"{knob}.") for other in scoped) > 1
            for value in space.dimensions[name][1:]:
                self._effects[name, value] = UNPROMISING if has_siblings else CLEAR_LOSS
                if has_siblings:
                    self._narrower.setdefault((knob, value), []).append((name, value))

    def propose(self) -> Point | None:
        """None leaves the choice to chance."""
        for idea, move in self._ideas():
            if self._key(idea) in self._proposed:
                continue
            point = self._repairer.repaired(idea, move[0] if move else None)
            if point is not None and self._key(point) not in self._proposed:
                self._note(point, move)
                return point
        return None

    def favour(self, moves: Iterable[Move]) -> None:
        self._effects |= {move: 1 - 2 * NOISE for move in moves if move in self._untried}

    def adopt(self, point: Point) -> None:
        """Treats a point that an earlier search tried as one proposed here."""
        moves = [move for move in point.items() if move not in self._best.items()]
        self._note(point, moves[0] if len(moves) == 1 else None)

    def _note(self, point: Point, move: Move | None) -> None:
        self._proposed.add(self._key(point))
        self._origins[self._key(point)] = self._best, move
        if move is not None:
            self._untried.discard(move)
            self._under_way.add(move)

    def learn(self, point: Settings, cost: float, is_repeat: bool = False) -> None:
        """`is_repeat` says that another point has the same binary."""
        key = self._key(point)
        self._proposed.add(key)
        self._costs[key] = cost
        if key in self._seed_keys:
            self._seed_keys.remove(key)
            if cost < HOPELESS and not (is_repeat or self._is_like_start(point, cost)):
                self._leaders = sorted([*self._leaders, (cost, dict(point))], key=lambda pair: pair[0])[:LEADERS]
        if not is_repeat:
            self._recombiner.note_rival(dict(point), cost, self._best)
        if key in self._origins:
            base, move = self._origins.pop(key)
            effect = cost / self._costs.get(self._key(base), 1.0)
            self._recombiner.learn(base, dict(point), effect)
            if move is not None:
                self._rank(move, base, effect, is_repeat)
        if cost < self._best_cost * (1 - NOISE):
            if cost < self._best_cost * LEAP:
                self._forgive()
                # Under these values, another tile may be the best.
                self._joint_moves.append({name: value for name, value in point.items() if name not in self._tiles})
            if any(point[name] != self._best[name] for name in self._blocks):
                self._stepped_from = self._best
            self._best, self._best_cost, self._spent = dict(point), cost, set()

    def _rank(self, move: Move, base: Point, effect: float, is_repeat: bool) -> None:
        # Moves with no clear effect tie, and then go in the order of the knobs.
        self._effects[move] = 1.0 if abs(effect - 1) <= NOISE else effect
        self._under_way.discard(move)
        if move[0] not in self._space.named:
            self._postpone_siblings(move, base[move[0]])
        for narrower in self._narrower.pop(move, []):
            self._effects[narrower] = _inherited(self._effects[move])
        if move[0] in self._minor and self._effects[move] == 1:
            self._effects[move] = 1 + NOISE / 3
        self._redundant.discard(move)
        if is_repeat:
            self._redundant.add(move)
            self._effects[move] = max(self._effects[move], UNPROMISING)

    def _is_like_start(self, point: Settings, cost: float) -> bool:
        """Whether its one change, such as a group's size, does little. It would repeat the start's joint moves."""
        return len(point.items() - self._space.start.items()) == 1 and abs(cost - 1) <= 2 * NOISE

    def _scale_pairs(self) -> Iterator[Idea]:
        """A program's work changes with its warps, or with the number of parts, since neither may gain alone."""
        scales, others = self._scales, [name for name in ("num_warps", "split_k") if name in self._space.dimensions]
        if (key := tuple(self._best[name] for name in (*scales, *others))) not in self._paired:
            self._paired.add(key)
            pairs = ((one, other) for one, other in itertools.product(scales, others) if one not in others)
            self._pairs = deque(dict.fromkeys(pair, factor) for pair in pairs for factor in (2, 0.5))
        while self._pairs:
            yield from self._scaled(self._pairs.popleft())

    def _postpone_siblings(self, move: Move, start: Plain) -> None:
        """A knob's other values seldom do better than one that lost, least of all those further the same way."""
        (name, value), effect = move, self._effects[move]
        self._ties[name] += effect == 1
        for sibling in (each for each in self._untried if each[0] == name):
            other, floor = sibling[1], 0.0
            if effect >= 1 and type(start) is type(value) is type(other) is int:
                # Nothing is known of the other way, nor from a step that was too small to matter.
                floor = effect if effect > UNPROMISING and (other > value) == (value > start) else 0
            elif effect >= CLEAR_LOSS or (effect == 1 and self._ties[name] >= IDLE_VALUES):
                floor = 1 + NOISE
            self._effects[sibling] = max(self._effects[sibling], floor)

    def _steps(self, count: int) -> Iterator[Idea]:
        """The best point with this many of its blocks and warps doubled or halved."""
        for names in itertools.combinations(self._blocks, count):
            for factors in itertools.product((2, 0.5), repeat=count):
                yield from self._scaled(dict(zip(names, factors, strict=True)))

    def _scaled(self, factors: dict[str, float]) -> Iterator[Idea]:
        now = {name: 1 if self._best[name] == AUTO else as_integer(self._best[name]) for name in factors}
        values = {name: int(now[name] * factor) for name, factor in factors.items()}
        if all(value in self._space.dimensions[name] for name, value in values.items()):
            yield self._best | values, (values.popitem() if len(values) == 1 else None)

    def _key(self, point: Settings) -> Key:
        return tuple(map(point.__getitem__, self._space.dimensions))

    def _forgive(self) -> None:
        """Gives each knob's likeliest value another early try, if it lost a little, and those that waited for it."""
        for move in (each for each in self._untried if "." not in each[0] and self._effects[each] <= 1 + NOISE):
            self._effects[move] = min(self._effects[move], self._priors[move])
        for move in ((name, values[1]) for name, values in self._space.dimensions.items() if values[1:]):
            if move not in self._untried and move[0] not in self._minor and 1 < self._effects[move] < CLEAR_LOSS:
                self._effects[move] = 1 - NOISE

    def _singles(self, moves: list[Move], worst: float) -> Iterator[Idea]:
        for move in moves:
            if self._effects[move] < worst and move not in self._under_way and move not in self._spent:
                self._spent.add(move)
                yield self._best | dict([move]), move

    def _ideas(self) -> Iterator[Idea]:
        while self._seeds:
            yield self._seeds.popleft(), None
        for point in self._recombiner.merges(self._best):
            added = [move for move in point.items() if move not in self._best.items()]
            yield point, added[0] if len(added) == 1 else None
        for point in self._recombiner.crossings(self._best, self._best_cost):
            yield point, None
        if before := self._stepped_from:
            yield from self._scaled(
                {name: as_integer(self._best[name]) / as_integer(before[name]) for name in self._blocks}
            )
            yield from self._steps(1)
        for joint in self._joint_moves:
            for _, leader in self._leaders:
                yield leader | joint, None
        if len(self._tiles) > 1 and len(self._proposed) > FIRST_PROPOSALS and self._random.random() < TILE_PAIRS:
            for _ in range(5):
                names = self._random.sample(self._tiles, 2)
                yield self._best | {name: self._random.choice(self._space.dimensions[name][:4]) for name in names}, None
        moves = [
            move for move in sorted(self._effects, key=self._effects.__getitem__) if move not in self._best.items()
        ]
        yield from self._singles(moves, 1 - NOISE)
        yield from self._steps(2)
        if not self._blocks:
            # Each knob's likeliest value comes first.
            yield from self._singles(moves, 1 - 0.9 * NOISE)
            yield from self._scale_pairs()
        yield from self._singles(moves, CLEAR_LOSS)
        # Some gains need two changes at once, such as narrower vectors under a register cap.
        if len(moves) > 1:
            weights = [
                REDUNDANT_WEIGHT if move in self._redundant else min(self._effects[move], 3) ** -3 for move in moves
            ]
            for attempt in range(40):
                yield self._best | dict(self._random.choices(moves, weights, k=2 + attempt // 10)), None


def _prior(place: int, is_minor: bool) -> float:
    """Place 0 is the start's value. A minor knob's later values wait for the others' second tries."""
    if not place:
        return CLEAR_LOSS - NOISE
    return 1 + NOISE / 4 if is_minor and place > 1 else 1 - 2 * NOISE / (1 + place)


def _inherited(effect: float) -> float:
    """A gain may come from one argument alone, and a loss may hide another's gain. No effect says that neither does."""
    if effect < 1 - NOISE:
        return 1 - NOISE
    return 1 + NOISE / 2 if 1 + NOISE < effect < 2 else UNPROMISING
