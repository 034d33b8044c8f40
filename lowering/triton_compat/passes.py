"""Runs Triton's own TTGIR passes in segments, with edits between them.

Triton's functions run unchanged, but with stand-ins for some of their globals. Nothing is patched and no hook is set,
so other threads and later compilations see stock Triton.
"""

from __future__ import annotations

import tempfile
import types
from collections.abc import Callable, Mapping
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.compiler import compiler

from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.ir.module import Module
from lowtune.lowering.pipeline import TTIR_PHASES, Phase, Pipeline
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.environment import gpu_target

# The pass after whose last run each phase comes. The phases that are left out come after all passes.
_AFTER = {
    Phase.VECTORS: "coalesce",
    Phase.WARPS: "coalesce",
    Phase.MATMULS: "accelerate_matmul",
    Phase.PARTITIONS: "hopper_warpspec",
    Phase.EPILOGUES: "remove_layout_conversions",
}
_BEFORE = {
    Phase.LOOP_FUSION: "fuse_nested_loops",
    Phase.WARP_TASKS: "hopper_warpspec",
    Phase.BUFFERS: "convert_to_buffer_ops",
}
# After an edit in these, their pass runs once more to tidy up.
_RERUN = (Phase.EPILOGUES,)


def new_context(target: Target) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    backend_for(target).load_dialects(context)
    return context


def backend_for(target: Target) -> Any:
    return compiler.make_backend(gpu_target(target))


def parse_module(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def with_globals(function: Any, **stand_ins: Any) -> Any:
    scope = {**function.__globals__, **stand_ins}
    return types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)


class Overlay:
    """An object with some attributes replaced."""

    def __init__(self, real: Any, **replaced: Any) -> None:
        self._real = real
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _PassQueue:
    """Stands in for a pass manager: it notes the passes, so that they can run in segments."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self.passes: list[tuple[str, Callable[[Any], None]]] = []

    def enable_debug(self) -> bool:
        return bool(ir.pass_manager(self._context).enable_debug())

    def run(self, segments: Segments, name: str) -> None:
        segments.run(self.passes, name)


class _PassRecorder:
    """Stands in for a tree of bindings such as `passes.ttgpuir`."""

    def __init__(self, real: Any, name: str = "") -> None:
        self._real, self._name = real, name

    def __getattr__(self, name: str) -> _PassRecorder:
        return _PassRecorder(getattr(self._real, name), name.removeprefix("add_"))

    def __call__(self, *args: Any) -> Any:
        if not (args and isinstance(args[0], _PassQueue)):
            return self._real(*args)
        return args[0].passes.append((self._name, lambda manager: self._real(manager, *args[1:])))


class Segments:
    """Stands in for the module inside `make_ttgir`, since each rewrite replaces the real one."""

    def __init__(self, module: Any, pipeline: Pipeline) -> None:
        self._module, self._pipeline = module, pipeline
        self._pending = [(phase, edit) for phase in Phase if phase not in TTIR_PHASES for edit in pipeline.edits[phase]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def stand_ins(self, scope: Mapping[str, Any]) -> dict[str, Any]:
        knobs = Overlay(triton.knobs, amd=Overlay(triton.knobs.amd, **self._pipeline.amd_switches))
        # Triton reads some switches through helpers such as `is_async_copy_enabled`.
        helpers = {name: value for name, value in scope.items() if isinstance(value, types.FunctionType)}
        return {
            **{name: with_globals(helper, knobs=knobs) for name, helper in helpers.items() if name.startswith("is_")},
            **{name: _PassRecorder(scope[name]) for name in ("passes", "nvidia", "amd") if name in scope},
            "ir": Overlay(ir, pass_manager=_PassQueue),
            "knobs": knobs,
        }

    def run(self, queued: list[tuple[str, Callable[[Any], None]]], stage: str) -> None:
        last = {name: position for position, (name, _) in enumerate(queued)}
        segment: list[Callable[[Any], None]] = []
        for position, (name, add) in enumerate(queued):
            if name not in self._pipeline.skipped_passes:
                segment.append(add)
            for phase, edit in list(self._pending):
                if position in (last.get(_AFTER.get(phase, "")), last.get(_BEFORE.get(phase, ""), -1) - 1):
                    self._run_segment(segment, stage)
                    segment = [add] if self._rewrite(phase, edit) and phase in _RERUN else []
        self._run_segment(segment, stage)

    def _rewrite(self, phase: Phase, edit: Callable[[Module], None]) -> bool:
        """Whether it changed anything."""
        self._pending.remove((phase, edit))
        view = Module(str(self._module))
        before = str(view)
        edit(view)
        # Parsing reorders each value's uses, which alone can change the schedule.
        if str(view) != before:
            self._module = parse_module(str(view), self._module.context)
        return str(view) != before

    def finish(self) -> Any:
        for phase, edit in list(self._pending):
            if name := (_AFTER | _BEFORE).get(phase):
                raise LowtuneError(f"Triton {triton.__version__} has no pass named {name}")
            self._rewrite(phase, edit)
        return self._module

    def _run_segment(self, segment: list[Callable[[Any], None]], stage: str) -> None:
        manager = ir.pass_manager(self._module.context)
        manager.enable_debug()
        for add in segment:
            add(manager)
        manager.run(self._module, stage)
