"""Runs an entry whose tiles rest on a proof, at the launches where that proof holds."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from lowtune.frontends.intercepted import Intercepted
from lowtune.frontends.interface import run_as_shipped
from lowtune.launch.call import Call
from lowtune.launch.tiles import check_heuristics
from lowtune.launch.wrappers import Recipe
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.tiling.host import Conditions
from lowtune.presets.known_grids import KnownGrids, Values
from lowtune.presets.launch_key import LaunchKey, picker
from lowtune.presets.route import KEPT_OUTCOMES, Route
from lowtune.presets.selection import Selection, Served
from lowtune.presets.usage import Count


class _Proof(NamedTuple):
    conditions: Conditions
    # The program may launch what a launch returns, on a grid of its own. So it gets the author's binary.
    returned: Any


class _Quick(NamedTuple):
    """For a kernel with no heuristic."""

    proof: _Proof
    known: KnownGrids
    # They bind the arguments for the new grid and for the author's, and pick the sizes that the proof reads.
    ours: Callable[[Values], Any]
    theirs: Callable[[Values], Any]
    sizes: Callable[[Values], Any]


class ProvedRoute(Route):
    """It asks the program for the author's grid as well as for the new one.

    A grid function can read anything, such as a count of live rows that is no argument. So neither the arguments nor
    the new tile's grid tell how far the author's would have reached.
    """

    def __init__(
        self, selection: Selection, served: Served, stopped: Intercepted, keyer: LaunchKey, uses: Count
    ) -> None:
        super().__init__(selection, served, stopped, keyer, uses)
        launch, self._proved, self._varying = stopped.launch(), served, served.entry.match.varying
        tiles = {name: value for name, value in served.authors_settings.items() if name in launch.kernel.arg_names}
        self._authors = Recipe(launch.kernel, launch.layers, tiles, launch.keywords)
        # By the heuristics' values.
        self._proofs: dict[Values, _Proof | str] = {}
        self._quick: _Quick | None = None

    def launch(self, values: Values, pointers: tuple[int, ...], grid: Any) -> Any:
        ours = None
        try:
            if quick := self._quick:
                new, proof = quick.known.get(grid, values) or self._checked(quick, values, grid), quick.proof
            else:
                ours, proof = self._resolved(values, grid)
        except Exception as error:
            # The program's grid or heuristics may raise anything.
            reason = str(error) if isinstance(error, KnobRefused) else f"{type(error).__name__}: {error}"
            self.reason, self.is_unproved = f"its tile is not proved here: {reason}", True
            return None
        if ours:
            ran = self._run_completed(values, pointers, ours.keywords, ours.grid, (*ours.derived.values(),))
        else:
            ran = Route.launch(self, values, pointers, new)
        return None if ran is None else proof.returned

    def _failed(self, reason: str) -> Any:
        self.reason, self.is_unproved = reason, False

    def _checked(self, quick: _Quick, values: Values, grid: Any) -> Grid:
        ours, theirs = (grid(quick.ours(values)), grid(quick.theirs(values))) if callable(grid) else (grid, grid)
        if reason := quick.proof.conditions.refusal(_sizes(*theirs), new := _sizes(*ours), *quick.sizes(values)):
            raise KnobRefused(reason)
        quick.known.add(grid, values, new)
        return new

    def _resolved(self, values: Values, grid: Any) -> tuple[Call, _Proof]:
        # The author's come last, so a grid or a heuristic that keeps what it was shown keeps their tile.
        ours, theirs = (self._call(recipe, values, grid) for recipe in (self._recipe, self._authors))
        check_heuristics(ours, theirs)
        # Two functions may have one name.
        functions = (id(ours.keywords[name]) for name in ours.derived if callable(ours.keywords[name]))
        if (derived := (*ours.derived.values(), *functions)) not in self._proofs:
            if len(self._proofs) >= KEPT_OUTCOMES:
                self._proofs.clear()
            self._proofs[derived] = self._proof(ours, theirs)
        if isinstance(proof := self._proofs[derived], str):
            raise KnobRefused(proof)
        read, names = proof.conditions.arguments, self._keyer.names
        if not derived and {*read} <= {*names} - self._recipe.overridden:
            sizes = picker([*map(names.index, read)])
            (*_, bind_ours), (*_, bind_theirs) = self._pickers(ours), self._pickers(theirs)
            self._quick = _Quick(proof, KnownGrids(names, read), bind_ours, bind_theirs, sizes)
        if reason := proof.conditions.refusal(theirs.grid, ours.grid, *map(ours.keywords.get, read)):
            raise KnobRefused(reason)
        if self._quick:
            self._quick.known.add(grid, values, ours.grid)
        return ours, proof

    def _proof(self, ours: Call, theirs: Call) -> _Proof | str:
        args, kwargs = theirs.spread
        try:
            conditions = self._selection.tile_conditions(self._proved, ours)
            stock = run_as_shipped(self._kernel.run, *args, grid=theirs.grid, warmup=True, **kwargs)
        except Exception as error:
            # Triton's failures share no base class.
            return str(error)
        # This loads it. Not every config of the author's fits on this GPU.
        with contextlib.suppress(Exception):
            stock[theirs.grid]
        return _Proof(conditions, stock)

    def _call(self, recipe: Recipe, values: Values, grid: Any) -> Call:
        keywords = {
            name: value for name, value in zip(self._keyer.names, values, strict=True) if name not in self._replaced
        }
        grid, found = recipe.complete(keywords, grid)
        derived = dict(zip(recipe.derived_names, found, strict=True))
        return Call(self._kernel, keywords, recipe.knobs, grid, recipe.configs, derived, self._varying)


def _sizes(x: Any, y: Any = 1, z: Any = 1) -> Grid:
    return int(x), int(y), int(z)
