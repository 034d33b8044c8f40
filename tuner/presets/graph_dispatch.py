"""Runs the launches of one kernel of a compiled graph with their entries' settings.

Its types and alignments are settled, so a launch is matched by its integers and by which tensors share a storage. The
code for that is written out without loops, to cost no more than Inductor's own launcher.
"""

import bisect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from lowtune.frontends.graph_kernel import GraphIntercepted, GraphKernel
from lowtune.frontends.interface import Launchable, Run, run_as_shipped, thread
from lowtune.launch.arguments import tensor_of
from lowtune.launch.call import signature_of
from lowtune.lowering.triton_compat.launching import RUNTIME, needs_scratch
from lowtune.presets.dispatch import KEPT_KEYS
from lowtune.presets.launch_key import Cells
from lowtune.presets.route import UNCHECKED, loaded
from lowtune.presets.schema import Preset
from lowtune.presets.selection import NO_ENTRY, Selection, Served
from lowtune.presets.usage import Count, UsageLog

# It takes the arguments, the tensors' addresses and the stream, and says whether it has launched.
Route = Callable[..., bool]


class GraphDispatcher:
    def __init__(
        self, launched: Launchable, presets: list[Preset], complain: Callable[[str, str], None], usage_log: UsageLog
    ) -> None:
        self._launched, self._complain, self._usage_log = launched, complain, usage_log
        self._graph: GraphKernel = launched.graph
        self._name, self._selection = presets[0].kernel, Selection(launched.kernel, presets, launched.graph.device)
        self._cells = Cells(entry.match for each in presets for entry in each.entries)
        self._routes: dict[Any, list[Route]] = {}
        self._lock = threading.RLock()
        self._values = [f"v{place}" for place in range(len(self._graph.names))]
        self._addresses = [f"p{place}" for place in self._graph.tensor_places]
        self.entry_point = self._entry_point()

    def _entry_point(self) -> Run:
        graph, values, lines, starts, terms = self._graph, ", ".join(self._values), [], [], []
        for place, (name, kind) in enumerate(zip(graph.names, graph.kinds, strict=True)):
            if place in graph.tensor_places:
                tensor = f"v{place}" if issubclass(kind, torch.Tensor) else f"tensor_of(v{place})"
                lines.append(f"p{place} = {tensor}.data_ptr()")
                starts.append(f"p{place} - {tensor}.storage_offset() * {graph.tensor_places[place]}, ")
            elif not issubclass(kind, float):
                terms += self._cells.of_size(name, f"v{place}") if kind is int else [f"v{place}"]
        addresses = "".join(f"{each}, " for each in self._addresses)
        sharing = f"len({{*starts}}) == {len(starts)} or sharing(starts, ({addresses}))"
        source = [
            f"def run({values}, /, *, stream, **rest):",
            "if not (rest or thread.is_inside):",
            *(f"    {line}" for line in lines),
            f"    starts = ({''.join(starts)})",
            f"    key = ({', '.join([sharing, *terms])},)",
            f"    for route in routes.get(key) or learn(key, ({values},)):",
            f"        if route({values}, {addresses}stream):",
            "            return None",
            f"return as_shipped(own, {values}, stream=stream, **rest)",
        ]
        scope = {"routes": self._routes, "learn": self._learn, "own": self._launched.run, "thread": thread}
        scope["bisect"] = bisect.bisect
        return _defined(source, scope | {"as_shipped": run_as_shipped, "sharing": _sharing, "tensor_of": tensor_of})

    def _learn(self, key: Any, args: tuple[Any, ...]) -> list[Route]:
        if self._graph.zeroes_first:
            return []
        with self._lock:
            try:
                routes = self._routes_for(GraphIntercepted(self._launched, args, {}))
            except Exception as error:
                # No launch that Inductor itself would take may fail here.
                routes = [self._miss({}, f"its launch cannot be matched: {type(error).__name__}: {error}")]
            if len(self._routes) >= KEPT_KEYS:
                self._routes.clear()
            self._routes[key] = routes
        return routes

    def _routes_for(self, stopped: GraphIntercepted) -> list[Route]:
        """The last one launches nothing, and counts."""
        (entries, reason), routes = self._selection.entries_for(stopped), list[Route]()
        for served in entries:
            uses = self._usage_log.uses(served.entry)
            # Inductor's own pick needs no binary of ours.
            if served.entry.settings in ({}, served.entry.shipped):
                if reason in (NO_ENTRY, UNCHECKED):
                    return [*routes, lambda *_, uses=uses: next(uses.steps) < 0]
                break
            if isinstance(route := self._route(served, stopped, uses), str):
                reason = route
            else:
                routes.append(route)
                reason = UNCHECKED if reason == NO_ENTRY else reason
        return [*routes, self._miss(signature_of(stopped.launch()).arguments, reason)]

    def _miss(self, arguments: dict[str, Any], reason: str) -> Route:
        misses: list[Count] = []

        def miss(*_: object) -> bool:
            if not misses:
                count = self._usage_log.misses(self._name, arguments, reason)
                # In strict mode this raises, and so does the next miss.
                self._complain(self._name, reason)
                misses.append(count)
            return next(misses[0].steps) < 0

        return miss

    def _route(self, served: Served, stopped: GraphIntercepted, uses: Count) -> Route | str:
        graph, entry = self._graph, served.entry
        call = stopped.launch().resolve(entry.settings, entry.match.varying)
        if isinstance(outcome := loaded(self._selection, served, call), str):
            return outcome
        compiled, places = outcome[1], {name: place for place, name in enumerate(graph.names)}
        constants = {f"c{at}": value for at, (name, value) in enumerate(call.arguments.items()) if name not in places}
        objects = [f"v{places[name]}" if name in places else f"c{at}" for at, name in enumerate(call.arguments)]
        plain = {f"v{place}" for place in graph.tensor_places if issubclass(graph.kinds[place], torch.Tensor)}
        addresses = [f"p{each[1:]}" if each in plain else each for each in objects]
        *steps, sizes = graph.grid_lines(call.keywords)
        grid = _defined([f"def grid({', '.join(graph.names)}):", *steps, f"return {sizes}"], {})
        source = [
            f"def route({', '.join([*self._values, *self._addresses])}, stream):",
            f"x, y, z = grid({', '.join(self._values)})",
            "if not allows(x, y, z):",
            "    return False",
            "next(uses.steps)",
            *["set_allocator(allocate)"] * needs_scratch(compiled),
            "entering, leaving = runtime.launch_enter_hook, runtime.launch_exit_hook",
            "if getattr(entering, 'calls', entering) or getattr(leaving, 'calls', leaving):",
            f"    compiled[x, y, z]({', '.join(objects)}, stream=stream)",
            "else:",
            f"    launch(x, y, z, stream, function, packed, None, None, None, {', '.join(addresses)})",
            "return True",
        ]
        binary = {"launch": compiled.run, "function": compiled.function, "packed": compiled.packed_metadata}
        scope = {"grid": grid, "allows": self._selection.grid_guard(served), "uses": uses, "compiled": compiled}
        scope |= {"runtime": RUNTIME, "set_allocator": triton.set_allocator, "allocate": _allocate}
        return _defined(source, scope | binary | constants)


def _sharing(starts: Sequence[int], addresses: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """For each tensor, the first in its storage and its distance from that."""
    return tuple((first, addresses[at] - addresses[first]) for at, first in enumerate(map(starts.index, starts)))


def _allocate(size: int, alignment: int, stream: int | None) -> torch.Tensor:
    return torch.empty(size, dtype=torch.int8, device="cuda")


def _defined(lines: Sequence[str], scope: dict[str, Any]) -> Callable[..., Any]:
    """The function whose first line and body these are."""
    defined: dict[str, Callable[..., Any]] = {}
    exec("\n    ".join(lines), scope, defined)
    return defined.popitem()[1]
