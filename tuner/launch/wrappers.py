"""What `triton.autotune` and `triton.heuristics` do to a launch, with the choice of configuration left to us."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lowtune.launch.arguments import tensor_of
from lowtune.launch.settings import Plain, Settings, plain
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.knobs.registry import find_knob
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.triton_compat.autotuners import is_autotuner
from lowtune.lowering.triton_compat.functions import defaults

CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
A_TENSOR = "a tensor"


@dataclass(frozen=True)
class HeuristicsLayer:
    values: Mapping[str, Callable[[dict[str, Any]], Any]]


@dataclass(frozen=True)
class AutotuneLayer:
    configs: Sequence[Any]

    def without_hooks(self) -> "AutotuneLayer":
        configs = [copy.copy(config) for config in self.configs]
        for config in configs:
            config.pre_hook = None
        return AutotuneLayer(configs)

    def config_for(self, settings: Settings, given: Mapping[str, Any], keeps_options: bool = False) -> Any:
        """The author's config nearest to the settings, with its hook, changed to agree with them.

        `given` has what the kernel gets for an argument that a config leaves out.
        """

        def agreement(config: Any) -> tuple[int, int, int]:
            same = {key for key, value in config.all_kwargs().items() if settings.get(key, ()) == plain(value)}
            return -len(config.kwargs.keys() - same), len(same), -len(config.all_kwargs())

        config = copy.copy(max(self.configs, key=agreement))
        config.kwargs = dict(config.kwargs)
        # Settings hold only the text of values such as dtypes.
        originals = {
            (key, plain(value)): value for each in (*self.configs, config) for key, value in each.kwargs.items()
        }
        for key in {key for key, _ in originals} & settings.keys():
            if key in given:
                originals.setdefault((key, plain(given[key])), given[key])
            config.kwargs[key] = originals.get((key, settings[key]), settings[key])
        for key in () if keeps_options else CONFIG_OPTIONS:
            if key in settings and key not in config.kwargs:
                setattr(config, key, settings[key])
        return config


Layer = HeuristicsLayer | AutotuneLayer


def layers_of(wrappers: Sequence[Any]) -> tuple[Layer, ...]:
    return tuple(
        AutotuneLayer(wrapper.configs) if is_autotuner(wrapper) else HeuristicsLayer(wrapper.values)
        for wrapper in wrappers
    )


def config_values(config: Any) -> dict[str, Plain]:
    return {key: plain(value) for key, value in config.all_kwargs().items()}


class WatchedArguments(dict[str, Any]):
    """Arguments that note which of them a grid or a heuristic reads."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        super().__init__(arguments)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


class Recipe:
    """A kernel's wrappers under some settings, made ready to run for many launches."""

    def __init__(self, kernel: Any, layers: Sequence[Layer], settings: Settings, passed: Mapping[str, Any]) -> None:
        """`passed` has one launch's arguments. It keeps none but constexprs."""
        self._names, self._defaults = kernel.arg_names, defaults(kernel)
        self.knobs: dict[str, Any] = {
            name: value
            for name, value in settings.items()
            if (knob := find_knob(name)) and not knob.is_option and name not in self._names
        }
        given = self._defaults | dict(passed)
        chosen = [layer.config_for(settings, given) if isinstance(layer, AutotuneLayer) else None for layer in layers]
        self.configs = tuple(config for config in chosen if config is not None)
        supplied = {*self.knobs, *(name for config in self.configs for name in config.all_kwargs())}
        self._direct = {name: value for name, value in settings.items() if name not in supplied}
        # For each wrapper: its heuristics, its config's values, and its config's hook.
        self._steps: list[tuple[list[tuple[str, Callable[..., Any]]], dict[str, Any], Any]] = []
        for layer, config in zip(layers, chosen, strict=True):
            if isinstance(layer, HeuristicsLayer):
                # A launch option that a heuristic picks may be tuned like any other.
                pinned = {name: lambda _, value=value: value for name, value in self._direct.items()}
                self._steps.append(([(name, pinned.get(name, own)) for name, own in layer.values.items()], {}, None))
            elif config is not None:
                self._steps.append(([], config.all_kwargs(), config.pre_hook))
        self.derived_names = [name for heuristics, _, _ in self._steps for name, _ in heuristics]
        # Whatever the program passes for these, something else reaches the kernel.
        self.overridden = {*self._direct, *supplied, *self.derived_names}

    def complete(self, keywords: dict[str, Any], grid: Any) -> tuple[Grid, tuple[Plain, ...]]:
        """Runs the wrappers and their hooks on `keywords`. Gives the grid and the heuristics' values."""
        keywords |= self._direct
        derived: tuple[Plain, ...] = ()
        for heuristics, values, hook in self._steps:
            for name, heuristic in heuristics:
                keywords[name] = value = heuristic(keywords.copy())
                derived += (value if type(value) in (bool, int) else _described(value),)
            keywords |= values
            if hook is not None:
                hook(keywords.copy())
        for name, value in self._defaults.items():
            keywords.setdefault(name, value)
        if callable(grid):
            # Triton shows a grid the arguments, and none of the options.
            has_options = len(keywords) > len(self._names)
            grid = grid(shown := {name: keywords[name] for name in self._names} if has_options else keywords.copy())
            if not shown.items() <= keywords.items():
                # Triton would launch with what the grid wrote.
                raise LowtuneError("its grid changes the kernel's arguments")
        x, y, z = (*grid, 1, 1)[:3]
        return (int(x), int(y), int(z)), derived


def _described(value: Any) -> Plain:
    return plain(value) if tensor_of(value) is None else A_TENSOR
