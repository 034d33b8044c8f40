"""Puts together what gained apart. One change at a time, each gain would wait for a compilation of its own."""

import itertools
from collections.abc import Iterator

from lowtune.launch.settings import Plain
from lowtune.search.space import Point

# What differs between two points: each name, with its old value and its new one.
Step = tuple[tuple[str, Plain, Plain], ...]
# A step gains if it leaves at most this share of the cost. So many are added to the best point at once.
GAIN, MERGED = 0.98, 4
# So many other points, of at most this multiple of the best one's cost, are given the single gains that they lack.
RIVALS, RIVAL_COST = 3, 1.12


class Recombiner:
    def __init__(self, start: Point) -> None:
        self._start = start
        # Each with its effect: the share of the cost that it leaves.
        self._gains: dict[Step, float] = {}
        self._rivals: list[tuple[float, Point]] = []
        self._crossed: set[frozenset[tuple[str, Plain]]] = set()

    def learn(self, base: Point, point: Point, effect: float) -> None:
        """`base` was the best point when this one was proposed."""
        step = tuple((name, old, point[name]) for name, old in base.items() if point[name] != old)
        if effect < GAIN:
            self._gains[step] = effect
        else:
            self._gains.pop(step, None)

    def note_rival(self, point: Point, cost: float, best: Point) -> None:
        """A rival has several changes that the best point lacks."""
        rivals = (pair for pair in [*self._rivals, (cost, point)] if len(self._own_changes(pair[1], best)) > 1)
        self._rivals = sorted(rivals, key=lambda pair: pair[0])[: 4 * RIVALS]

    def merges(self, best: Point) -> Iterator[Point]:
        """The best point with the gains that it lacks: first with all, then without the least."""
        merges = [best]
        for step in self._ranked():
            values = {name: new for name, _, new in step}
            fits = all(merges[-1][name] in (old, new) for name, old, new in step)
            if fits and len(merges) <= MERGED and not values.items() <= merges[-1].items():
                merges.append(merges[-1] | values)
        return reversed(merges[1:])

    def crossings(self, best: Point, best_cost: float) -> Iterator[Point]:
        near = (point for cost, point in self._rivals if cost < RIVAL_COST * best_cost)
        singles = [step[0] for step in self._ranked() if len(step) == 1]
        for point in itertools.islice((each for each in near if self._own_changes(each, best)), RIVALS):
            added = {name: new for name, old, new in singles if point[name] == old and best[name] == new}
            if (key := frozenset((self._own_changes(point, best) | added).items())) not in self._crossed:
                self._crossed.add(key)
                yield point | added

    def _ranked(self) -> list[Step]:
        return sorted(self._gains, key=self._gains.__getitem__)

    def _own_changes(self, point: Point, best: Point) -> Point:
        return {name: value for name, value in point.items() if value not in (self._start[name], best[name])}
