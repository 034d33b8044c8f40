"""Launches from the graphs that torch.compile's Inductor makes. They all pass through `CachingAutotuner.run`."""

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from lowtune.frontends.interface import COMPILED, Frontend, Handler, Launchable, Run, accountants, thread

CPP_WRAPPER = "with cpp_wrapper, Inductor launches its kernels from C++"
MOVED = "this release of torch launches its kernels in a way that lowtune does not know"
RUN_PARAMETERS = ["self", "args", "stream", "benchmark_run", "kwargs"]


class Inductor(Frontend):
    """Each autotuner is asked about at its first launch. The answer becomes its own `run`, which hides the class's.

    Nothing else of it changes, so Inductor's caches never see a tuned binary.
    """

    def __init__(self, handler: Handler) -> None:
        super().__init__(handler)
        self._known: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.Lock()
        # They take seconds to import, so each is patched only once the program imports it.
        self._waiting: dict[str, Callable[[Any], None]] = {
            "torch._inductor.runtime.triton_heuristics": self._watch_launches,
            "torch._inductor.codecache": self._watch_cpp_wrappers,
            "torch._dynamo.callback": self._watch_compilations,
        }
        for name in self._waiting.keys() & sys.modules.keys():
            self._watch(sys.modules[name])
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        with self._lock:
            super().remove()
            for autotuner in [*self._known]:
                vars(autotuner).pop("run", None)
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                self._watch(module)

            spec.loader.exec_module = exec_module
        return spec

    def _watch(self, module: Any) -> None:
        try:
            if self._handler and (watch := self._waiting.pop(module.__name__, None)):
                watch(module)
        except AttributeError as error:
            self._give_up(f"{MOVED}: {error}")

    def _give_up(self, reason: str) -> None:
        if handler := self._handler:
            handler.unreachable(COMPILED, reason)

    def _watch_launches(self, module: Any) -> None:
        kind = module.CachingAutotuner
        original, state = kind.run, kind.__getstate__
        if [*inspect.signature(original).parameters] != RUN_PARAMETERS:
            raise AttributeError("CachingAutotuner.run takes other arguments")

        @functools.wraps(original)
        def run(autotuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            # A subclass with a `run` of its own benchmarks each launch.
            handler = self._handler if type(autotuner).run is run else None
            if thread.is_inside or kwargs.get("benchmark_run") or not handler:
                return original(autotuner, *args, **kwargs)
            # The caller may hold this function from before the first launch.
            if "run" not in vars(autotuner):
                own = MethodType(original, autotuner)
                redirected = self._redirected(autotuner, own, args, handler) or own
                with self._lock:
                    if self._handler:
                        autotuner.run = redirected
                        self._known.add(autotuner)
                return redirected(*args, **kwargs)
            return autotuner.run(*args, **kwargs)

        self._patch(kind, "run", run)
        self._patch(kind, "__getstate__", lambda each: {n: v for n, v in state(each).items() if n != "run"})
        for name in ("autotune_to_one_config", "coordinate_descent_tuning"):
            self._patch(kind, name, _aside()(getattr(kind, name)))

    def _redirected(self, autotuner: Any, own: Run, args: tuple[Any, ...], handler: Handler) -> Run | None:
        from lowtune.frontends.graph_kernel import GraphKernel

        if autotuner.inductor_meta.get("store_cubin"):
            self._give_up(CPP_WRAPPER)
            return None
        if getattr(autotuner, "triton_interpret", False):
            return None
        try:
            graph = GraphKernel(autotuner, args)
        except Exception as error:
            # Whatever has moved in torch, the program must run on.
            self._give_up(f"{MOVED}: {type(error).__name__}: {error}")
            return None
        for each in accountants:
            each.alias(graph.own_name, graph.kernel.__name__)
        return handler.redirect(Launchable(graph.kernel, [], own, graph=graph))

    def _watch_cpp_wrappers(self, module: Any) -> None:
        kind = module.CppWrapperCodeCache
        original = kind.load_pybinding_async.__func__

        def load_pybinding_async(*args: Any, **kwargs: Any) -> Any:
            self._give_up(CPP_WRAPPER)
            return original(*args, **kwargs)

        self._patch(kind, "load_pybinding_async", classmethod(load_pybinding_async))

    def _watch_compilations(self, module: Any) -> None:
        """Dynamo's own list of callbacks would not do: `torch.compiler.reset` clears it."""
        kind = module.CompilationCallbackHandler
        original = kind.install_callbacks

        @contextlib.contextmanager
        def install_callbacks(handler: Any, trigger: Any, *rest: Any, **more: Any) -> Iterator[None]:
            is_compiling = trigger.name in ("DYNAMO", "LAZY_BACKWARD")
            with _aside() if is_compiling else contextlib.nullcontext(), original(handler, trigger, *rest, **more):
                yield

        self._patch(kind, "install_callbacks", install_callbacks)


@contextlib.contextmanager
def _aside() -> Iterator[None]:
    """What a compiler launches, to choose among its options, runs as shipped and is no work of the program's."""
    with contextlib.ExitStack() as stack:
        for each in accountants:
            stack.enter_context(each.leaving_out())
        stack.callback(setattr, thread, "is_inside", thread.is_inside)
        thread.is_inside = True
        yield
