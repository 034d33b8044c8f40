"""Compiles through Triton's own pipeline, for any target and with no GPU."""

from __future__ import annotations

import copy
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import triton
from triton.compiler import ASTSource, code_generator, compiler
from triton.runtime import jit
from triton.runtime.errors import PTXASError

from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.pipeline import TTIR_PHASES, Pipeline
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.environment import gpu_target
from lowtune.lowering.triton_compat.fitting import Fit, llir_if_it_fits
from lowtune.lowering.triton_compat.generated import terms_of
from lowtune.lowering.triton_compat.launching import PlannedKernel
from lowtune.lowering.triton_compat.passes import (
    Overlay,
    Segments,
    backend_for,
    new_context,
    parse_module,
    with_globals,
)


@dataclass(frozen=True)
class Specialization:
    """A kernel with its argument types and options settled: all that Triton compiles from."""

    kernel: Any
    signature: Mapping[str, Any]
    constexprs: Mapping[tuple[int, ...], Any]
    attributes: Mapping[tuple[int, ...], Any]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class SourceFacts:
    """What Triton's front end sees, and the IR no longer shows."""

    # Each `sem` that the author gives an atomic.
    memory_orders: frozenset[str]
    # The kernel asks for its number of warps, so another number is another program.
    reads_num_warps: bool


def specialize(kernel: Any, target: Target, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Specialization:
    """Binds a launch's arguments as Triton's JIT does, for any target and with no GPU."""
    backend = backend_for(target)
    given = {**kwargs, "debug": kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug}
    given.setdefault("enable_fp_fusion", triton.knobs.language.default_fp_fusion)
    bound = jit.create_function_from_signature(kernel.signature, kernel.params, backend)(*args, **given)
    # A capture from another vendor's GPU may carry options that this backend lacks.
    known = vars(backend.parse_options(given)).keys() | kernel.arg_names
    given = {name: value for name, value in given.items() if name in known}
    options, signature, constexprs, attributes = kernel._pack_args(backend, given, *bound)
    return _on_its_terms(Specialization(kernel, signature, constexprs, attributes, dict(vars(options))))


def _on_its_terms(bound: Specialization) -> Specialization:
    """A generated kernel may assume what its generator has promised, and nothing that one launch happens to show."""
    if (terms := terms_of(kernel := bound.kernel)) is None:
        return bound
    declared = {path: value for path, value in bound.constexprs.items() if kernel.params[path[0]].is_constexpr}
    folded = {(kernel.arg_names.index(name),): value for name, value in terms["constants"].items()}
    signature = {name: terms["signature"].get(name, "constexpr") for name in kernel.arg_names}
    return replace(bound, signature=signature, constexprs=folded | declared, attributes=terms["attributes"])


def with_options(specialization: Specialization, options: Mapping[str, Any], target: Target) -> Specialization:
    """Those that are left out take the backend's defaults."""
    return replace(specialization, options=vars(backend_for(target).parse_options(dict(options))))


def stock_ttir(specialization: Specialization, target: Target) -> Module:
    """Runs only Triton's front end and first stage."""
    gpu = gpu_target(target)
    backend = backend_for(target)
    options = backend.parse_options(dict(specialization.options))
    context = new_context(target)
    source = _source(specialization)
    codegen = backend.get_codegen_implementation(options)
    module = source.make_ir(gpu, options, codegen, backend.get_module_map(), context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    return Module(str(stages["ttir"](module, {})))


def source_facts(specialization: Specialization, target: Target) -> SourceFacts:
    """Runs Triton's front end and listens to it, so callees, aliases and constexprs count as they do in a compile."""
    backend, orders, asked = backend_for(target), set[str](), set[str]()
    options = backend.parse_options(dict(specialization.options))

    class Options(Overlay):
        def __getattr__(self, name: str) -> Any:
            asked.add(name)
            return super().__getattr__(name)

    class Generator(code_generator.CodeGenerator):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            parse = self.semantic._str_to_sem

            def noting(sem: str | None, **default: Any) -> Any:
                orders.update([sem] if sem else [])
                return parse(sem, **default)

            self.semantic._str_to_sem = noting

    Generator.call_JitFunction = with_globals(Generator.call_JitFunction, CodeGenerator=Generator)
    with_globals(code_generator.ast_to_ttir, CodeGenerator=Generator)(
        specialization.kernel,
        _source(specialization),
        new_context(target),
        Options(options),
        backend.get_codegen_implementation(options),
        backend.get_module_map(),
    )
    return SourceFacts(frozenset(orders), "num_warps" in asked)


def compile_kernel(
    specialization: Specialization,
    target: Target,
    steer: Callable[[Module], Pipeline] | None,
    key: str,
    must_fit: Fit = Fit.ANYTHING,
) -> Any:
    """Triton's `CompiledKernel`. `steer` makes its edits of the TTIR, and gives the rest of its changes.

    `key` must differ wherever those might: it enters the disk cache's key.
    """
    source, backend = _source(specialization), backend_for(target)
    if must_fit:
        backend.make_llir = functools.partial(llir_if_it_fits, backend.make_llir, target, must_fit)
    if steer is not None:
        salted = hashlib.sha256((source.hash() + key).encode()).hexdigest()
        source.hash = lambda: salted
        _steer_backend(backend, steer)
    kind = PlannedKernel if steer else compiler.CompiledKernel
    build = with_globals(compiler.compile, make_backend=lambda _: backend, CompiledKernel=kind)
    try:
        compiled = build(source, target=gpu_target(target), options=dict(specialization.options))
    except PTXASError as error:
        if needed := re.search(r"register target of (\d+)", str(error)):
            raise KnobRefused(f"maxnreg is too low: one instruction alone needs {needed[1]} registers") from None
        raise
    if steer is not None:
        compiled.stock = functools.cache(lambda: compile_kernel(specialization, target, None, ""))
    return compiled


def cache_folder(compiled: Any) -> str:
    """The name of the folder in Triton's cache that holds this binary."""
    return Path(next(iter(compiled.metadata_group.values()))).parent.name


def with_local_libraries(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options name Triton's own libraries by their paths on the machine that made them. It fills in missing ones."""
    named = dict(options.get("extern_libs") or ()).items()
    kept = tuple((name, path) for name, path in named if "/backends/" not in path or Path(path).exists())
    return {**options, "extern_libs": kept}


def with_compiler(kernel: Any, build: Callable[[Specialization], Any]) -> Any:
    """A twin of a JIT function, with a memory cache of its own, that compiles through `build`."""
    twin = copy.copy(kernel)

    def compile_source(source: Any, *, options: Mapping[str, Any], **_: Any) -> Any:
        return build(_on_its_terms(Specialization(kernel, source.signature, source.constants, source.attrs, options)))

    def create_binder() -> Any:
        caches = twin.create_binder()
        twin.compile = compile_source
        return caches

    twin.device_caches = defaultdict(create_binder)
    return twin


def _source(specialization: Specialization) -> Any:
    return ASTSource(
        specialization.kernel, specialization.signature, specialization.constexprs, specialization.attributes
    )


def _edited(module: object, edits: list[Callable[[str], str]]) -> str:
    return functools.reduce(lambda text, edit: edit(text), edits, str(module))


def _steer_backend(backend: Any, steer: Callable[[Module], Pipeline]) -> None:
    make_ttir, make_ttgir, make_llir = backend.make_ttir, backend.make_ttgir, backend.make_llir
    pipeline = Pipeline()

    def steered_ttir(module: Any, *rest: Any) -> Any:
        nonlocal pipeline
        module = make_ttir(module, *rest)
        view = Module(str(module))
        pipeline = steer(view)
        # Triton's cache keeps the metadata with the binary.
        rest[0].update(lowtune_plan=pipeline.plan)
        if not (pipeline.ttir_text or any(pipeline.edits[phase] for phase in TTIR_PHASES)):
            return module
        # A second run folds what the edits made constant.
        return make_ttir(parse_module(_edited(view, pipeline.ttir_text), module.context), *rest)

    def steered_ttgir(module: Any, *rest: Any) -> Any:
        segments = Segments(module, pipeline)
        with_globals(make_ttgir, **segments.stand_ins(make_ttgir.__globals__))(segments, *rest)
        module = segments.finish()
        return parse_module(_edited(module, pipeline.ttgir_text), module.context) if pipeline.ttgir_text else module

    def steered_llir(*arguments: Any) -> str:
        return _edited(make_llir(*arguments), pipeline.llir)

    def steered_cubin(ptx: str, metadata: Any, options: Any, *rest: Any) -> Any:
        flags = " ".join(filter(None, [options.ptx_options, *pipeline.ptxas_flags]))
        return type(backend).make_cubin(backend, ptx, metadata, Overlay(options, ptx_options=flags), *rest)

    backend.make_ttir, backend.make_ttgir, backend.make_llir = steered_ttir, steered_ttgir, steered_llir
    backend.make_cubin = steered_cubin
