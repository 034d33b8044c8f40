"""A launch as the program wrote it, and the call that it becomes under some settings."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lowtune.launch.arguments import Grid, launch_facts, tensor_of
from lowtune.launch.settings import Plain, Settings, plain
from lowtune.launch.wrappers import AutotuneLayer, HeuristicsLayer, Layer
from lowtune.lowering.knobs.registry import find_knob
from lowtune.lowering.site import LaunchFacts


@dataclass(frozen=True)
class Call:
    """What reaches the JIT function once the wrappers have run."""

    kernel: Any
    # The kernel's arguments and Triton's options, all by name.
    keywords: dict[str, Any]
    knobs: dict[str, Any]
    grid: Grid
    configs: tuple[Any, ...]
    # What the heuristics gave.
    derived: dict[str, Plain]

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: self.keywords[name] for name in self.kernel.arg_names}

    @property
    def spread(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments. Only a kernel that takes `*args` needs the first."""
        if (star := _star(self.kernel)) is None:
            return (), self.keywords
        names, keywords = self.kernel.arg_names, dict(self.keywords)
        return (*map(keywords.pop, names[:star]), *keywords.pop(names[star])), keywords

    @property
    def facts(self) -> LaunchFacts:
        return launch_facts(self.kernel, self.arguments, self.grid)


@dataclass(frozen=True)
class Launch:
    kernel: Any
    layers: tuple[Layer, ...]
    # As the program passed them, all by name.
    keywords: Mapping[str, Any]
    grid: Any

    @property
    def has_hooks(self) -> bool:
        autotuners = [layer for layer in self.layers if isinstance(layer, AutotuneLayer)]
        return any(config.pre_hook for layer in autotuners for config in layer.configs)

    def without_hooks(self) -> "Launch":
        """One that can be resolved with no effect on the arguments."""
        layers = (layer.without_hooks() if isinstance(layer, AutotuneLayer) else layer for layer in self.layers)
        return replace(self, layers=tuple(layers)) if self.has_hooks else self

    def resolve(self, settings: Settings) -> Call:
        """Runs the wrappers in their order, hooks included, with these settings in place of a search."""
        names = self.kernel.arg_names
        knobs = {
            name: value
            for name, value in settings.items()
            if (knob := find_knob(name)) and not knob.is_option and name not in names
        }
        chosen = [layer.config_for(settings) if isinstance(layer, AutotuneLayer) else None for layer in self.layers]
        configs = tuple(config for config in chosen if config is not None)
        supplied = {name for config in configs for name in config.all_kwargs()} | knobs.keys()
        direct = {name: value for name, value in settings.items() if name not in supplied}
        keywords = {**self.keywords, **direct}
        derived = {}
        for layer, config in zip(self.layers, chosen, strict=True):
            if isinstance(layer, HeuristicsLayer):
                for name, heuristic in layer.values.items():
                    # A launch option that a heuristic picks may be tuned like any other.
                    keywords[name] = direct[name] if name in direct else heuristic(dict(keywords))
                    is_tensor = tensor_of(keywords[name]) is not None
                    derived[name] = "a tensor" if is_tensor else plain(keywords[name])
            elif config is not None:
                keywords |= config.all_kwargs()
                if config.pre_hook is not None:
                    config.pre_hook(dict(keywords))
        keywords = defaults(self.kernel) | keywords
        grid = self.grid({name: keywords[name] for name in names}) if callable(self.grid) else self.grid
        x, y, z = (int(size) for size in (*grid, 1, 1)[:3])
        return Call(self.kernel, keywords, knobs, (x, y, z), configs, derived)


def by_name(kernel: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments in the kernel's order, then options."""
    if (star := _star(kernel)) is not None:
        args = (*args[:star], args[star:])
    given = {**dict(zip(kernel.arg_names, args, strict=False)), **kwargs}
    return {name: given[name] for name in (*kernel.arg_names, *sorted(kwargs)) if name in given}


def _star(kernel: Any) -> int | None:
    """The position of the kernel's `*args`."""
    code = kernel.fn.__code__
    return int(code.co_argcount) if code.co_flags & inspect.CO_VARARGS else None


def defaults(kernel: Any) -> dict[str, Any]:
    return {param.name: param.default for param in kernel.params if param.has_default}
