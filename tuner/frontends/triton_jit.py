"""Launches through `kernel[grid](...)`: of JIT functions, autotuners, heuristics and their subclasses."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import triton

from lowtune.frontends.interface import Frontend, Handler, Launchable, Parent, Run, thread
from lowtune.lowering.triton_compat.autotuners import LAUNCHERS, has_picked, is_autotuner, unwrap, used_autotuners
from lowtune.lowering.triton_compat.functions import by_name


class TritonJit(Frontend):
    """Each object is asked about once. The answer becomes its own `run` attribute, which hides the class's."""

    def __init__(self, handler: Handler) -> None:
        super().__init__(handler)
        # By id, since a JIT function hashes its source.
        self._known: dict[int, tuple[weakref.ref[Any], int]] = {}
        # The autotuners that were launched, by the id of their `fn`, each with whether it was warm.
        self._autotuners: dict[int, weakref.WeakKeyDictionary[Any, bool]] = {}
        self._has_searched, self._lock = False, threading.RLock()
        for base in LAUNCHERS:
            self._patch_family(base)
            self._patch(base, "__init_subclass__", _on_subclassing(base, self._patch_family))
            self._patch(base, "__getstate__", lambda instance: self._state_for_copy(instance))

    def remove(self) -> None:
        super().remove()
        for reference, _ in list(self._known.values()):
            if (instance := reference()) is not None:
                vars(instance).pop("_lowtune_run", None)
                if self._has_our_run(instance):
                    del instance.run
        self._known.clear()

    def run_of(self, instance: Any, original: Run, is_outermost: bool) -> Run:
        own = MethodType(original, instance)
        if "_lowtune_run" not in vars(instance):
            (wrappers, kernel), handler = unwrap(instance), self._handler
            if is_autotuner(instance):
                self._note(instance)
            launched = Launchable(kernel, wrappers, own, functools.partial(self._parents, id(instance)))
            instance._lowtune_run = handler.redirect(launched) if handler and kernel is not None else None
            self._remember(instance, None)
        run: Run = instance._lowtune_run or own
        if is_outermost:
            instance.run = run
            self._remember(instance, run)
        return run

    def _note(self, autotuner: Any) -> None:
        with self._lock:
            siblings = self._autotuners.setdefault(id(autotuner.fn), weakref.WeakKeyDictionary())
            siblings.setdefault(autotuner, has_picked(autotuner))

    def _parents(self, key: int) -> list[Parent]:
        with self._lock:
            if not self._has_searched:
                # A program that has warmed up may never launch its autotuners again.
                self._has_searched = True
                for autotuner in used_autotuners():
                    self._note(autotuner)
            return [Parent(*each) for each in self._autotuners[key].items()] if key in self._autotuners else []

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
            is_noted = self._handler and self._handler.captures and issubclass(kind, triton.JITFunction)
            self._patch(kind, "run", _Run(self, _noting(kind.run) if is_noted else kind.run))
        for subclass in kind.__subclasses__():
            self._patch_family(subclass)


class _Run:
    """Stands for a class's `run` method."""

    def __init__(self, frontend: TritonJit, original: Run) -> None:
        self._frontend, self._original = frontend, original

        @functools.wraps(original)
        def unbound(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            if thread.is_inside:
                return original(instance, *args, **kwargs)
            return frontend.run_of(instance, original, is_outermost=False)(*args, **kwargs)

        self._unbound = unbound

    def __get__(self, instance: Any, _owner: object = None) -> Any:
        if instance is None:
            return self._unbound
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return functools.partial(self._original, instance)
        outermost = next(vars(kind)["run"] for kind in type(instance).__mro__ if "run" in vars(kind))
        if outermost is self and "run" not in vars(instance):
            return self._frontend.run_of(instance, self._original, is_outermost=True)
        # A subclass has asked through `super()`.
        return MethodType(self._unbound, instance)


def _noting(original: Run) -> Run:
    @functools.wraps(original)
    def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.is_inside:
            thread.last_keywords = by_name(kernel, args, kwargs)
        return original(kernel, *args, **kwargs)

    return run


def _on_subclassing(base: Any, action: Callable[[Any], None]) -> Any:
    """An `__init_subclass__` for the base class, which calls the action with each new subclass."""

    def initialise(subclass: Any, /, **keywords: Any) -> None:
        super(base, subclass).__init_subclass__(**keywords)
        action(subclass)

    return classmethod(initialise)
