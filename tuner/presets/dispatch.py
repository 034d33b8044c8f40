"""Runs one kernel's launches with their entries' settings. It never benchmarks; what does not match runs as shipped."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.compiler import is_dynamo_compiling

from lowtune.frontends.intercepted import Intercepted
from lowtune.frontends.interface import Launchable, Run, run_as_shipped, thread
from lowtune.launch import gpu
from lowtune.launch.call import signature_of
from lowtune.lowering.triton_compat.autotuners import has_tritons_run, keyed_names, prunes
from lowtune.lowering.triton_compat.functions import has_pre_run_hooks, star_position, watched_globals
from lowtune.lowering.triton_compat.launching import RUNTIME, active_driver, launch_state, plain_state
from lowtune.presets.launch_key import Cells, LaunchKey
from lowtune.presets.proved_route import ProvedRoute
from lowtune.presets.route import Route
from lowtune.presets.schema import Preset
from lowtune.presets.selection import NO_ENTRY, Selection
from lowtune.presets.usage import Count, UsageLog

# An autotuner may be keyed by sizes without end. Forgetting them costs a lookup, and no compilation.
KEPT_KEYS = 4096


@dataclass
class _Choice:
    """For the launches with one key: the entries to try, and what to say if none runs."""

    routes: list[Route]
    arguments: dict[str, Any]
    reason: str
    # Where an entry says to leave them as shipped.
    uses: Count | None
    misses: Count | None = None
    # A quick way to run them as shipped, and the state of Triton for which it holds.
    stock: Route | None = None
    state: object = None


class Dispatcher:
    def __init__(
        self, launched: Launchable, presets: list[Preset], complain: Callable[[str, str], None], usage_log: UsageLog
    ) -> None:
        self._launched, self._kernel, self._own_run = launched, launched.kernel, launched.run
        self._presets, self._complain, self._usage_log = presets, complain, usage_log
        self._keyers: dict[tuple[Any, ...], tuple[LaunchKey, dict[Any, _Choice]]] = {}
        self._cells = Cells((entry.match for each in presets for entry in each.entries), prunes(launched.wrappers))
        self._selections: dict[int, Selection] = {}
        self._globals: list[tuple[Any, str, Any]] = []
        self._current_device: Callable[[], int] = self._first_device
        self._lock = threading.RLock()

    @property
    def entry_point(self) -> Run:
        if (star := star_position(self._kernel)) is None:
            return self._run
        return lambda *args, **kwargs: self._run(*args[:star], args[star:], **kwargs)

    def _run(self, /, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self._own_run(*args, grid=grid, warmup=warmup, **kwargs)
        if warmup or thread.is_inside:
            return self._as_shipped(args, grid, kwargs, warmup)
        values = (*args, *kwargs.values())
        try:
            keyer, choices = self._keyers[(*kwargs, *map(type, values))]
            key, pointers = keyer.key(values)
            choice = choices[key, self._current_device(), RUNTIME.debug, has_pre_run_hooks(self._kernel)]
        except Exception:
            try:
                pointers, choice = self._learn(args, grid, kwargs)
            except Exception as error:
                # No launch that Triton itself would take may fail here.
                self._complain(self._kernel.__name__, f"its launch cannot be matched: {type(error).__name__}: {error}")
                return self._as_shipped(args, grid, kwargs)
        for scope, name, value in self._globals:
            if (now := scope.get(name)) is not value and now != value:
                # Triton refuses such a launch, in its own words.
                return self._as_shipped(args, grid, kwargs)
        for route in choice.routes:
            if (compiled := route.launch(values, pointers, grid)) is not None:
                return compiled
        # An entry for launches as shipped must not hide why one that gains did not run, unless that is to be expected.
        uses = choice.uses if not choice.routes or all(route.is_unproved for route in choice.routes) else None
        next((uses or choice.misses or self._first_miss(choice)).steps)
        stock = choice.stock if choice.state == launch_state(self._kernel) else None
        if stock and (compiled := stock.launch(values, pointers, grid)) is not None:
            return compiled
        return self._as_shipped(args, grid, kwargs)

    def _first_miss(self, choice: _Choice) -> Count:
        reason = min(choice.routes, key=lambda route: route.is_unproved).reason if choice.routes else choice.reason
        misses = self._usage_log.misses(self._kernel.__name__, choice.arguments, reason)
        # In strict mode this raises, and so does the next miss.
        self._complain(self._kernel.__name__, reason)
        choice.misses = misses
        return misses

    def _stopped(self, args: tuple[Any, ...], grid: Any, kwargs: dict[str, Any]) -> Intercepted:
        return Intercepted(self._launched, self._unpacked(args), {**kwargs, "grid": grid, "warmup": False})

    def _learn(self, args: tuple[Any, ...], grid: Any, kwargs: dict[str, Any]) -> tuple[tuple[int, ...], _Choice]:
        values = (*args, *kwargs.values())
        with self._lock:
            if (shape := (*kwargs, *map(type, values))) not in self._keyers:
                self._keyers[shape] = self._keyer([*self._kernel.arg_names[: len(args)], *kwargs], values), {}
            keyer, choices = self._keyers[shape]
            if (device := self._current_device()) not in self._selections:
                self._selections[device] = Selection(self._kernel, self._presets, device)
                self._globals = watched_globals(self._kernel)
            choice = self._choice(self._selections[device], self._stopped(args, grid, kwargs), keyer)
            key, pointers = keyer.key(values)
            if len(choices) >= KEPT_KEYS:
                choices.clear()
            choices[key, device, RUNTIME.debug, has_pre_run_hooks(self._kernel)] = choice
        return pointers, choice

    def _keyer(self, names: list[str], values: tuple[Any, ...]) -> LaunchKey:
        wrappers = self._launched.wrappers
        exact = keyed_names(wrappers)
        if prunes(wrappers) and exact - {*names}:
            # The key has a heuristic's value, which may come from any argument.
            exact |= {*names}
        for parent in self._launched.parents():
            exact |= {name for config in parent.autotuner.configs for name in config.all_kwargs()}
        return LaunchKey(self._kernel, names, values, self._cells, exact)

    def _choice(self, selection: Selection, stopped: Intercepted, keyer: LaunchKey) -> _Choice:
        routes, uses, reason = list[Route](), None, ""
        direct = stopped.through_autotuner()
        for each in [stopped, direct] if direct and keyer.fixed >= direct.pick.all_kwargs().keys() else [stopped]:
            entries, reason = selection.entries_for(each)
            for served in entries:
                if served.entry.is_as_shipped:
                    uses = self._usage_log.uses(served.entry) if reason == NO_ENTRY else None
                    break
                kind = ProvedRoute if served.origin.proved else Route
                routes.append(kind(selection, served, each, keyer, self._usage_log.uses(served.entry)))
        choice = _Choice(routes, signature_of(stopped.launch()).arguments, reason, uses)
        # Wrappers and hooks have state of their own, which only Triton's path follows.
        if not stopped.launched.wrappers and keyer.is_flat and has_tritons_run(self._kernel):
            choice.stock, choice.state = Route(selection, None, stopped, keyer, Count()), plain_state(self._kernel)
        return choice

    def _first_device(self) -> int:
        """Asking for the driver starts CUDA, and fails with no GPU."""
        if gpu.current_gpu() is None:
            return -1
        self._current_device = active_driver().get_current_device
        return int(self._current_device())

    def _as_shipped(self, args: tuple[Any, ...], grid: Any, kwargs: dict[str, Any], warmup: bool = False) -> Any:
        return run_as_shipped(self._own_run, *self._unpacked(args), grid=grid, warmup=warmup, **kwargs)

    def _unpacked(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return args if star_position(self._kernel) is None else (*args[:-1], *args[-1])
