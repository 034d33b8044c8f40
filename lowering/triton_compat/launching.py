"""Launches binaries, and stands between Triton and its driver."""

import contextlib
import functools
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.compiler import compiler

from lowtune.lowering.launch_plan import KEPT_GEOMETRIES, Grid, Parts, Planner
from lowtune.lowering.targets import MAX_THREADS, Target
from lowtune.lowering.triton_compat.environment import disassemblers, gpu_target

RUNTIME = triton.knobs.runtime


class PlannedKernel(compiler.CompiledKernel):  # type: ignore[misc]
    """A steered binary. It takes the kernel's own grid and arguments, and its `run` carries out its launch plan."""

    src: Any
    # For a launch that the plan does not cover.
    stock: Callable[[], Any]

    @functools.cached_property
    def planner(self) -> Planner:
        return Planner(self.metadata.lowtune_plan)

    def _init_handles(self) -> None:
        # Triton makes the launcher from this signature.
        added = {f"added {number}": kind for number, kind in enumerate(self.planner.added_types)}
        self.src.signature = {**self.src.signature, **added}
        super()._init_handles()

    @property
    def unplanned(self) -> Any:
        """Triton's launcher, which takes the planned grid and arguments."""
        return super().run

    @functools.cached_property
    def run(self) -> Any:
        launch, planner, stock, thread = self.unplanned, self.planner, self.stock, threading.local()
        launch_in_parts = planner.parts and in_parts(launch, planner.parts, active_driver().get_device_interface())

        def launch_planned(x: int, y: int, z: int, stream: int, function: int, packed: Any, *rest: Any) -> Any:
            if not hasattr(thread, "has_context"):
                # Triton gives a new thread a CUDA context only after it has encoded the descriptors.
                driver, thread.has_context = active_driver(), True
                driver.set_current_device(driver.get_current_device())
            # The launch's metadata and two hooks come before the kernel's arguments. NumPy's integers would wrap.
            if (planned := planner((int(x), int(y), int(z)), rest[3:])) is not None:
                if not launch_in_parts:
                    return launch(*planned[0], stream, function, packed, *rest, *planned[1])
                if launch_in_parts(planned[0], stream, function, packed, *rest, *planned[1]):
                    return None
            return stock().run(x, y, z, stream, stock().function, stock().packed_metadata, *rest)

        return launch_planned if any(self.metadata.lowtune_plan) else launch


def in_parts(launch: Callable[..., Any], parts: Parts, memory: Any) -> Callable[..., bool]:
    """The function makes both launches, unless there is no memory for their workspace, and says whether it has.

    `memory` is the driver's device interface, `torch.cuda`. Its allocator gives the workspace out again only for later
    work on the launch's own stream, and leaves it to a CUDA graph that is being recorded.
    """
    offsets = functools.lru_cache(KEPT_GEOMETRIES)(parts.offsets)

    def launch_twice(
        grid: Grid, stream: int, function: int, packed: Any, described: Any, entering: Any, leaving: Any, *own: Any
    ) -> bool:
        *starts, size = offsets(grid)
        try:
            workspace = memory.caching_allocator_alloc(max(size, 1), stream=stream)
        except memory.OutOfMemoryError:
            return False
        try:
            arguments = (*own, *[workspace + start for start in starts], grid[2])
            # To the hooks, the two are one launch.
            launch(*parts.grid(grid), stream, function, packed, described, entering, None, *arguments)
            launch(*grid, stream, function, packed, described, None, leaving, *arguments)
        finally:
            memory.caching_allocator_delete(workspace)
        return True

    return launch_twice


def direct_launcher(
    compiled: Any, device: int, as_objects: Callable[..., Any], as_addresses: Callable[..., Any]
) -> Callable[[int, int, int, Any], Any]:
    """Launches a loaded binary with less work than the JIT does: pointers go as numbers, and no hook is prepared.

    The two functions pick the kernel's arguments from whatever the launcher is given after the grid.
    """
    run, function, metadata, runtime = compiled.run, compiled.function, compiled.packed_metadata, RUNTIME
    current_stream = active_driver().get_current_stream

    def launch(x: int, y: int, z: int, pool: Any) -> Any:
        entering, leaving = runtime.launch_enter_hook, runtime.launch_exit_hook
        if getattr(entering, "calls", entering) or getattr(leaving, "calls", leaving):
            compiled[x, y, z](*as_objects(pool))
        else:
            run(x, y, z, current_stream(device), function, metadata, None, None, None, *as_addresses(pool))
        return compiled

    if not (isinstance(compiled, PlannedKernel) and run is not compiled.unplanned and compiled.planner.needs_only_grid):
        return launch
    planner, unplanned = compiled.planner, compiled.unplanned
    plan_for = functools.lru_cache(KEPT_GEOMETRIES)(lambda *grid: planner(grid, ()))

    def launch_on_plan(x: int, y: int, z: int, pool: Any) -> Any:
        entering, leaving = runtime.launch_enter_hook, runtime.launch_exit_hook
        plan = plan_for(int(x), int(y), int(z))
        if plan is None or getattr(entering, "calls", entering) or getattr(leaving, "calls", leaving):
            return launch(x, y, z, pool)
        unplanned(*plan[0], current_stream(device), function, metadata, None, None, None, *as_addresses(pool), *plan[1])
        return compiled

    return launch_on_plan


def needs_scratch(compiled: Any) -> bool:
    """Whether a launch asks Triton's allocator for memory."""
    return bool(getattr(compiled.metadata, "global_scratch_size", 0))


def launch_state(kernel: Any) -> tuple[Any, ...]:
    """What a JIT function's `run` reads beside its arguments."""
    hooks = kernel.pre_run_hooks or RUNTIME.add_stages_inspection_hook or kernel.launch_metadata
    return bool(hooks), kernel.debug, triton.knobs.compilation.instrumentation_mode


def plain_state(kernel: Any) -> tuple[Any, ...]:
    """Its `launch_state` now, were there no hooks."""
    return False, *launch_state(kernel)[1:]


@contextlib.contextmanager
def watch_launches(entering: Callable[[str], None], leaving: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Calls them round each launch of a binary, however it is made. The first gets the kernel's name."""
    before, after = RUNTIME.launch_enter_hook, RUNTIME.launch_exit_hook
    before.add(enter := lambda metadata: entering(getattr(metadata, "data", {}).get("name", "a kernel")))
    after.add(leave := lambda _: leaving())
    try:
        yield
    finally:
        before.remove(enter)
        after.remove(leave)


def active_driver() -> Any:
    """Asking for it starts CUDA, and fails with no GPU."""
    return triton.runtime.driver.active


@contextlib.contextmanager
def standing_in(driver: "AbsentDriver") -> Iterator[None]:
    drivers = triton.runtime.driver
    # Not `active`, which would look for a GPU.
    before = drivers._active
    drivers.set_active(driver)
    try:
        yield
    finally:
        if drivers._active is driver:
            drivers.set_active(before)


class AbsentDriver:
    """Stands in for Triton's driver where there is no GPU, and answers what programs ask before they launch."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.utils = self

    def get_current_target(self) -> Any:
        return gpu_target(self._target)

    def get_active_torch_device(self) -> Any:
        # Compile workers import this module, and no torch.
        return sys.modules["torch"].device("cpu")

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_device_interface(self) -> None:
        raise RuntimeError("the program times a kernel, and there is no GPU")

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "multiprocessor_count": self._target.units,
            "max_num_regs": self._target.registers_per_unit,
            "max_shared_mem": self._target.shared_per_program,
            "max_threads_per_sm": self._target.warps_per_unit * self._target.warp_size,
            "warpSize": self._target.warp_size,
        }

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, Any, int, int, int]:
        """Programs size a persistent grid by a binary's registers. With no handle, a real driver loads it anew."""
        registers, spill_bytes = _register_usage(binary, self._target)
        return None, None, registers, spill_bytes // 4, MAX_THREADS

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launch(*arguments: Any) -> None:
            # After the grid, the stream, the function and its packed metadata.
            described, entering = arguments[6:8]
            if entering is not None:
                entering(described)
            # Skipping it would let the program save outputs that were never computed.
            raise RuntimeError(f"the program launches {metadata.name} as a binary, and there is no GPU")

        return launch


def _register_usage(binary: bytes, target: Target) -> tuple[int, int]:
    """A thread's registers and spilled bytes."""
    if target.vendor == "amd":
        return _noted_number(binary, b".vgpr_count"), _noted_number(binary, b".private_segment_fixed_size")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary)
        file.flush()
        listing = subprocess.check_output([disassemblers()[0], "-res-usage", file.name], text=True)
    registers, spill_bytes = (max(map(int, re.findall(rf"\b{label}:(\d+)", listing))) for label in ("REG", "STACK"))
    return registers, spill_bytes


def _noted_number(code_object: bytes, key: bytes) -> int:
    """AMD's metadata is MessagePack, where a string under 32 bytes follows its length plus 0xA0."""
    value = code_object.partition(bytes([0xA0 + len(key)]) + key)[2]
    width = {0xCC: 1, 0xCD: 2, 0xCE: 4}.get(value[0])
    return int.from_bytes(value[1 : 1 + width]) if width else value[0]
