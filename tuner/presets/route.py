"""One entry, or the kernel as shipped, made ready for the launches that have one key."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.frontends.intercepted import Intercepted
from lowtune.frontends.interface import run_as_shipped
from lowtune.launch.arguments import leaves
from lowtune.launch.call import Call, Variant
from lowtune.launch.settings import Plain, Settings
from lowtune.launch.signature import covers_all
from lowtune.launch.wrappers import AutotuneLayer, Recipe, config_values
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.triton_compat.autotuners import settle
from lowtune.lowering.triton_compat.functions import JITCallable, defaults, has_pre_run_hooks
from lowtune.lowering.triton_compat.launching import direct_launcher
from lowtune.presets.launch_key import SIMPLE, LaunchKey, binder, picker
from lowtune.presets.selection import RETUNE, Selection, Served
from lowtune.presets.usage import Count

# Heuristics' values, for launches that have one key.
KEPT_OUTCOMES = 256
# It takes the grid's three sizes, then the arguments with their addresses.
Launcher = Callable[[int, int, int, tuple[Any, ...]], Any]
FAILING = "its grid, heuristics or hooks fail with the entry's settings"
UNCHECKED = "its grid or its heuristics' values are not those that were checked"


class Route:
    """It holds none of the launch's arguments, which would keep the program's tensors alive."""

    def __init__(
        self, selection: Selection, served: Served | None, stopped: Intercepted, keyer: LaunchKey, uses: Count
    ) -> None:
        """With no entry, it runs a bare JIT function as shipped."""
        launch, self._served = stopped.launch(), served
        self._selection, self._keyer, self._uses, self._kernel = selection, keyer, uses, launch.kernel
        settings = served.entry.settings if served else {}
        self._recipe = Recipe(launch.kernel, launch.layers, settings, launch.keywords)
        self._allows = selection.grid_guard(served) if served else lambda x, y, z: True
        # A program that passes by the autotuner leaves it alone.
        self._wrappers = [] if stopped.pick else stopped.launched.wrappers
        self._replaced = [*stopped.pick.all_kwargs()] if stopped.pick else []
        autotuners = stopped.surviving_configs() if self._wrappers else []
        given = defaults(launch.kernel) | dict(launch.keywords)
        # A program may launch `kernel.fn` with `best_config`, where nothing has vouched for the entry's options.
        # Nor is a tile proved for whatever else the program does with it.
        shown = served.authors_settings if served else {}
        self._picks = [(each, AutotuneLayer(each.configs).config_for(shown, given, True)) for each, _ in autotuners]
        self._own_picks = [_own_pick(survivors, served.entry.shipped) for _, survivors in autotuners if served]
        # A launch that goes on to another route must not have run its hooks already.
        self._rehearsal = (
            Recipe(launch.kernel, launch.without_hooks().layers, settings, launch.keywords)
            if launch.has_hooks
            else None
        )
        # A hook may move a tensor's data, and Triton checks a pointer that is not to GPU memory.
        is_on_gpu = all(getattr(value, "is_cuda", True) for value in launch.keywords.values())
        self._takes_addresses = is_on_gpu and not launch.has_hooks
        # By what the heuristics and hooks have decided: a launcher, or the reason why there is none.
        self._outcomes: dict[tuple[Any, ...], Launcher | str] = {}
        # With no heuristic and no hook, there is only the grid to evaluate.
        self._is_plain = not (self._recipe.derived_names or launch.has_hooks)
        self._direct: tuple[Launcher, Callable[[tuple[Any, ...]], Any]] | None = None
        self.reason = ""
        # Whether the `reason` is only that a proof does not reach the launch, which is no fault of the entry's.
        self.is_unproved = False

    def launch(self, values: tuple[Any, ...], pointers: tuple[int, ...], grid: Any) -> Any:
        """The binary that ran, or None, with the `reason`."""
        if self._direct is None:
            return self._through_wrappers(values, pointers, grid)
        launcher, bind = self._direct
        try:
            if callable(grid):
                grid = grid(bind(values))
            x, y, z = (grid[0], 1, 1) if len(grid) == 1 else (*grid, 1)[:3]
            if not self._allows(x, y, z):
                return self._failed(UNCHECKED)
        except Exception as error:
            return self._failed(f"{FAILING}: {type(error).__name__}")
        for wrapper, config in self._picks:
            wrapper.best_config = config
        next(self._uses.steps)
        return launcher(x, y, z, values + pointers)

    def _through_wrappers(self, values: tuple[Any, ...], pointers: tuple[int, ...], grid: Any) -> Any:
        keywords = dict(zip(self._keyer.names, values))  # noqa: B905 - `strict` takes time
        for name in self._replaced:
            del keywords[name]
        if self._rehearsal and self._is_ruled_out(self._rehearsal, keywords, grid):
            return self._failed(UNCHECKED)
        try:
            grid, derived = self._recipe.complete(keywords, grid)
        except Exception as error:
            return self._failed(f"{FAILING}: {type(error).__name__}")
        return self._run_completed(values, pointers, keywords, grid, derived)

    def _run_completed(
        self,
        values: tuple[Any, ...],
        pointers: tuple[int, ...],
        keywords: dict[str, Any],
        grid: Grid,
        derived: tuple[Plain, ...],
    ) -> Any:
        # Two functions may have one name, and a hook may set a descriptor's block.
        decided: tuple[Any, ...] = (
            *derived,
            *(id(keywords[n]) for n in self._recipe.derived_names if isinstance(keywords[n], JITCallable)),
        )
        if self._rehearsal:
            decided += tuple(
                tuple(each.block_shape) for _, each in leaves(keywords) if isinstance(each, TensorDescriptor)
            )
        launcher = self._outcomes.get(decided) if self._allows(*grid) else UNCHECKED
        if isinstance(launcher := launcher or self._prepare(keywords, grid, derived, decided), str):
            return self._failed(launcher)
        for wrapper, config in self._picks:
            wrapper.best_config = config
        next(self._uses.steps)
        x, y, z = grid
        return launcher(x, y, z, (*values, *pointers, keywords))

    def _is_ruled_out(self, rehearsal: Recipe, keywords: dict[str, Any], grid: Any) -> bool:
        # The grid may have an answer only after a hook.
        with contextlib.suppress(Exception):
            return not self._allows(*rehearsal.complete(dict(keywords), grid)[0])
        return False

    def _failed(self, reason: str) -> Any:
        self.reason = reason

    def _prepare(
        self, keywords: dict[str, Any], grid: Grid, derived: tuple[Plain, ...], decided: tuple[Any, ...]
    ) -> Launcher | str:
        recipe, match = self._recipe, self._served and self._served.entry.match
        named = dict(zip(recipe.derived_names, derived, strict=True))
        varying = match.varying if match else frozenset()
        call = Call(self._kernel, keywords, recipe.knobs, grid, recipe.configs, named, varying)
        with self._selection.lock:
            outcome = self._load(call) if not match or covers_all(match.heuristics, named) else UNCHECKED
            if len(self._outcomes) >= KEPT_OUTCOMES:
                self._outcomes.clear()
            self._outcomes[decided] = outcome
        return outcome

    def _load(self, call: Call) -> Launcher | str:
        if isinstance(outcome := loaded(self._selection, self._served, call), str):
            return outcome
        variant, compiled = outcome
        settle(self._wrappers, self._keyer.names, call.keywords, zip(self._own_picks, call.configs, strict=False))
        kinds = type(self._kernel).__mro__
        has_own_run = any("run" in vars(kind) for kind in kinds[: kinds.index(triton.JITFunction)])
        has_plain_values = all(isinstance(call.keywords[name], SIMPLE) for name in call.derived)
        if has_own_run or has_pre_run_hooks(self._kernel) or not has_plain_values:
            blank = replace(call, keywords={})
            return lambda x, y, z, pool: run_as_shipped(variant.run, replace(blank, keywords=pool[-1], grid=(x, y, z)))
        as_objects, as_addresses, bind = self._pickers(call)
        launcher = direct_launcher(compiled, self._selection.device, as_objects, as_addresses)
        if self._is_plain:
            self._direct = launcher, bind
        return launcher

    def _pickers(self, call: Call) -> list[Callable[[tuple[Any, ...]], Any]]:
        """They give the kernel's arguments in order, with tensors and with addresses in their place; and by name."""
        names, arguments = self._keyer.names, self._kernel.arg_names
        passed = {name: place for place, name in enumerate(names) if name not in self._recipe.overridden}
        addresses = {name: place for place, name in enumerate(self._keyer.tensor_names, len(names)) if name in passed}
        supplied = [name for name in arguments if name not in passed]
        constants = tuple(call.keywords[name] for name in supplied)
        passed |= {name: place for place, name in enumerate(supplied, -len(supplied))}
        tables = passed, passed | addresses if self._takes_addresses else passed
        pickers = [picker([table[name] for name in arguments]) for table in tables]

        def with_constants(pick: Callable[[tuple[Any, ...]], Any]) -> Callable[[tuple[Any, ...]], Any]:
            return lambda pool: pick(pool + constants)

        bind = binder(arguments, [passed[name] for name in arguments], constants)
        return [*(map(with_constants, pickers) if constants else pickers), bind]


def loaded(selection: Selection, served: Served | None, call: Call) -> tuple[Variant, Any] | str:
    """The variant and its binary, ready on the GPU; or why there is none."""
    try:
        variant = selection.variant(served, call) if served else Variant(call, None)
        return variant, run_as_shipped(variant.load, call)
    except KnobRefused as refusal:
        if served and served.entry.match.has_ranges:
            # Triton may specialise one launch of a range so that a knob has nothing to act on, or is not safe.
            return f"its entry does not hold at this launch: {refusal}"
        return f"its entry may be wrong: {refusal}; {RETUNE}"
    except Exception as error:
        # Triton's failures share no base class, and none of them may stop the program.
        return f"its settings do not compile or load: {error}"


def _own_pick(survivors: list[Any], shipped: Settings) -> Any:
    return max(survivors, key=lambda config: len(config_values(config).items() & shipped.items()))
