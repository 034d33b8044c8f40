"""Triton's `autotune` and `heuristics` wrappers."""

import contextlib
import copy
import functools
import gc
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

# A launch enters through the `run` of one of these, or of a subclass.
LAUNCHERS = (triton.JITFunction, Autotuner, Heuristics)


def is_autotuner(wrapper: Any) -> bool:
    return isinstance(wrapper, Autotuner)


def unwrap(outermost: Any) -> tuple[list[Any], Any]:
    """The wrappers, outermost first, and the JIT function inside them (None if something else is)."""
    wrappers, inner = [], outermost
    while isinstance(inner, Autotuner | Heuristics):
        wrappers.append(inner)
        inner = inner.fn
    return wrappers, inner if isinstance(inner, triton.JITFunction) else None


def has_picked(autotuner: Any) -> bool:
    return "best_config" in vars(autotuner)


def used_autotuners() -> list[Any]:
    """All that this process has launched. It walks the heap."""
    kinds = [Autotuner]
    for kind in kinds:
        kinds += kind.__subclasses__()
    found = gc.get_referrers(*kinds)
    if gc.get_freeze_count():
        # The collector no longer lists what `gc.freeze` took, as a server's warm-up may have it do.
        modules = (each for each in [*sys.modules.values()] if issubclass(type(each), ModuleType))
        # Any other way to its names would load a lazy module.
        found += [value for each in modules for value in [*object.__getattribute__(each, "__dict__").values()]]
    # By type, since `isinstance` would wake a proxy.
    outermost = (each for each in found if issubclass(type(each), (Autotuner, Heuristics)) and "fn" in vars(each))
    return [each for outer in outermost for each in unwrap(outer)[0] if is_autotuner(each) and has_picked(each)]


def keyed_names(wrappers: Sequence[Any]) -> set[str]:
    """The arguments by which the autotuners tell launches apart."""
    return {name for wrapper in filter(is_autotuner, wrappers) for name in wrapper.keys}


def prunes(wrappers: Sequence[Any]) -> bool:
    """Whether the configs that an autotuner allows may depend on any of the arguments."""
    return any(each.early_config_prune or each.perf_model for each in filter(is_autotuner, wrappers))


def has_tritons_run(launched: Any) -> bool:
    """Neither a subclass nor another tool has a say in how it launches."""
    # lowtune's own stand-in names what it wraps.
    run = getattr(type(launched).run, "__wrapped__", type(launched).run)
    return type(launched) in LAUNCHERS and run.__globals__["__name__"].startswith("triton.")


def surviving_configs(
    wrappers: Sequence[Any], positional: Mapping[str, Any], keywords: Mapping[str, Any]
) -> list[tuple[Any, list[Any]]]:
    """Each autotuner, with the configs that its own pruning leaves for this launch."""
    found, kwargs = [], dict(keywords)
    for wrapper in wrappers:
        if not is_autotuner(wrapper):
            for name, heuristic in wrapper.values.items():
                kwargs[name] = heuristic({**positional, **kwargs})
            continue
        # Another thread may be using the wrapper itself.
        private = copy.copy(wrapper)
        private.nargs = positional
        survivors = list(private.prune_configs(kwargs) if len(wrapper.configs) > 1 else wrapper.configs)
        found.append((wrapper, survivors))
        kwargs |= survivors[0].all_kwargs()
    return found


def settle(
    wrappers: Sequence[Any], names: Sequence[str], keywords: Mapping[str, Any], picks: Iterable[tuple[Any, Any]]
) -> None:
    """Leaves the autotuners as their own search would: a pick cached, and `reset_to_zero` done once.

    The program passed `names`, and `keywords` reach the kernel. `picks` has each one's pick and the config that runs.
    """
    passed, remaining = {name: keywords[name] for name in names}, iter(picks)
    for wrapper in wrappers:
        if not is_autotuner(wrapper):
            passed |= {name: keywords[name] for name in wrapper.values}
            continue
        pick, config = next(remaining)
        arguments = {name: value for name, value in passed.items() if name in wrapper.arg_names}
        dtypes = (str(value.dtype) for value in arguments.values() if hasattr(value, "dtype"))
        key = (*(arguments[name] for name in wrapper.keys if name in arguments), *dtypes)
        if len(wrapper.configs) > 1 and key not in wrapper.cache:
            wrapper.cache[key] = pick
            wrapper.pre_hook(dict(keywords), reset_only=True)
            if config.pre_hook and (wrapper.reset_to_zero or wrapper.user_defined_pre_hook):
                # The config's hook has the last word.
                config.pre_hook(dict(keywords))


def benchmarked_us(wrappers: Sequence[Any]) -> float | None:
    """What the innermost autotuner has just measured for its pick. A subclass may keep other figures, or none."""
    with contextlib.suppress(AttributeError, IndexError, KeyError, TypeError, ValueError):
        tuner = [wrapper for wrapper in wrappers if hasattr(wrapper, "configs_timings")][-1]
        timing = tuner.configs_timings[tuner.best_config]
        median_ms = float(timing[0] if isinstance(timing, Sequence) else timing)
        return 1000 * median_ms if median_ms < math.inf else None
    return None


def around_benchmarks(context: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    """From now on, an autotuner times each of its configs inside such a context."""
    bench = Autotuner._bench

    @functools.wraps(bench)
    def inside(*args: Any, **kwargs: Any) -> Any:
        with context():
            return bench(*args, **kwargs)

    Autotuner._bench = inside
