"""Puts dispatchers in the way of the kernels that have presets, and nothing in the way of the others."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from lowtune.launch.wrappers import on_subclassing

BASES = (triton.JITFunction, Autotuner, Heuristics)
Run = Callable[..., Any]
# Given a kernel or its wrapper, and its own `run`: what to call instead, or None.
Chooser = Callable[[Any, Run], Run | None]


class _ThreadState(threading.local):
    # While a launch runs as shipped, its inner wrappers are left alone.
    is_inside = False


thread = _ThreadState()


class Hooks:
    """Each object is asked about once. The answer becomes its own `run` attribute, which hides the class's."""

    def __init__(self, choose: Chooser) -> None:
        self._choose = choose
        self._patched: list[tuple[Any, str, Any, Any]] = []
        # By id, since a JIT function hashes its source.
        self._known: dict[int, tuple[weakref.ref[Any], int]] = {}
        for base in BASES:
            self._patch_family(base)
            self._patch(base, "__init_subclass__", on_subclassing(base, self._patch_family))
            self._patch(base, "__getstate__", lambda instance: self._state_for_copy(instance))

    def remove(self) -> None:
        self._choose = lambda *_: None
        for kind, name, ours, original in self._patched:
            # Another tool may have wrapped ours since, which then passes everything through.
            if vars(kind).get(name) is ours:
                delattr(kind, name) if original is None else setattr(kind, name, original)
        for reference, _ in list(self._known.values()):
            if (instance := reference()) is not None:
                vars(instance).pop("_lowtune_run", None)
                if self._has_our_run(instance):
                    del instance.run
        self._known.clear()

    def run_of(self, instance: Any, original: Run, is_outermost: bool) -> Run:
        own = MethodType(original, instance)
        if "_lowtune_run" not in vars(instance):
            instance._lowtune_run = self._choose(instance, own)
            self._remember(instance, None)
        run: Run = instance._lowtune_run or own
        if is_outermost:
            instance.run = run
            self._remember(instance, run)
        return run

    def _remember(self, instance: Any, run: Run | None) -> None:
        key = id(instance)
        self._known[key] = weakref.ref(instance, lambda _: self._known.pop(key, None)), id(run)

    def _has_our_run(self, instance: Any) -> bool:
        return "run" in vars(instance) and id(instance.run) == self._known.get(id(instance), (None, 0))[1]

    def _state_for_copy(self, instance: Any) -> dict[str, Any]:
        """A copy must not launch the object that it was made from."""
        dropped = {"_lowtune_run", "run"} if self._has_our_run(instance) else {"_lowtune_run"}
        return {name: value for name, value in vars(instance).items() if name not in dropped}

    def _patch_family(self, kind: Any) -> None:
        if "run" in vars(kind) and not isinstance(vars(kind)["run"], _Run):
            self._patch(kind, "run", _Run(self, kind.run))
        for subclass in kind.__subclasses__():
            self._patch_family(subclass)

    def _patch(self, kind: Any, name: str, ours: Any) -> None:
        self._patched.append((kind, name, ours, vars(kind).get(name)))
        setattr(kind, name, ours)


class _Run:
    """Stands for a class's `run` method."""

    def __init__(self, hooks: Hooks, original: Run) -> None:
        self._hooks, self._original = hooks, original

        @functools.wraps(original)
        def unbound(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            if thread.is_inside:
                return original(instance, *args, **kwargs)
            return hooks.run_of(instance, original, is_outermost=False)(*args, **kwargs)

        self._unbound = unbound

    def __get__(self, instance: Any, _owner: object = None) -> Any:
        if instance is None:
            return self._unbound
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return functools.partial(self._original, instance)
        outermost = next(vars(kind)["run"] for kind in type(instance).__mro__ if "run" in vars(kind))
        if outermost is self and "run" not in vars(instance):
            return self._hooks.run_of(instance, self._original, is_outermost=True)
        # A subclass has asked through `super()`.
        return MethodType(self._unbound, instance)


def run_as_shipped(run: Run, /, *args: Any, **kwargs: Any) -> Any:
    before, thread.is_inside = thread.is_inside, True
    try:
        return run(*args, **kwargs)
    finally:
        thread.is_inside = before
