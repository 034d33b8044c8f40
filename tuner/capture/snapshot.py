"""Copies a launch's arguments before it runs, and writes them as a capture afterwards."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.capture import kernels, limits, store
from lowtune.capture.grids import as_grid, tabulate
from lowtune.capture.portable import Portable, portable
from lowtune.capture.sharing import SHARED_BYTES, SharedStorages
from lowtune.capture.store import STORAGE_ALIGNMENT
from lowtune.launch.arguments import leaves, storage_spans, tensor_of, tensors
from lowtune.launch.call import Call, Launch, signature_of
from lowtune.launch.identity import source_hash
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.triton_compat.environment import compiler_environment
from lowtune.lowering.triton_compat.functions import has_pre_run_hooks
from lowtune.lowering.triton_compat.generated import terms_of

# A grid may read a table of lengths, of up to this many elements, that is not an argument.
SMALL_TENSOR = 4096
# A kernel may reach past its views, so only a storage larger than this is cut, and with a margin.
WHOLE_BYTES, MARGIN_BYTES = 2**30, 2**20


class Snapshot:
    def __init__(self, launch: Launch, folder: Path, shared: SharedStorages, disk_reserve: int = 0) -> None:
        _check_kinds(launch)
        self._folder, self._shared, self._dropped_values = folder, shared, False
        self._match = signature_of(launch).as_data()
        self._launched_at = time.time_ns()
        self._windows = find_windows(launch.keywords)
        needed = sum(len(window.kept) for window in self._windows)
        limits.check_disk(needed, folder.parent, disk_reserve)
        limits.check_memory(needed)
        self._contents = [copy_out(window, launch.keywords) for window in self._windows]

    def write(self, launch: Launch, call: Call, **tuning: Any) -> int:
        """Gives the bytes that it took. `tuning` holds the manifest's fields about the autotuner and the values."""
        saved = portable(launch, call, tuning["shipped"], self._reference)
        pickles = self._pickles(saved)
        if self._dropped_values and callable(launch.grid):
            saved.launch["real"]["table"] = tabulate(launch.grid, launch, call.arguments, as_grid)
            pickles = self._pickles(saved)
        prefixes = sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib"
        terms = terms_of(launch.kernel)
        manifest = store.Manifest(
            kernel=launch.kernel.__name__,
            source_hash=source_hash(launch.kernel),
            launched_at=self._launched_at,
            match=self._match,
            storages=[
                store.StorageInfo(
                    size=len(window.kept),
                    misalignment=window.kept.start % store.STORAGE_ALIGNMENT,
                    whole_size=None if window.kept == window.whole else len(window.whole),
                    is_shared=len(window.kept) >= SHARED_BYTES or None,
                )
                for window in self._windows
            ],
            has_bytecode=any(b"_make_function" in each for each in pickles.values()),
            import_path=[str(Path(folder).resolve()) for folder in sys.path if not str(folder).startswith(prefixes)],
            environment=compiler_environment(is_inductors=terms is not None),
            operators=terms.get("operators") if terms else None,
            **tuning,
        )
        # Without these, the capture still opens wherever the program's modules can be imported.
        with contextlib.suppress(Exception), kernels.own_modules_by_value():
            if (standalone := self._pickles(saved)) != pickles:
                pickles |= {store.STANDALONE + name: content for name, content in standalone.items()}
        return self._publish(
            {**pickles, store.MANIFEST: manifest.model_dump_json(indent=1, exclude_none=True).encode()}
        )

    def _publish(self, files: dict[str, bytes]) -> int:
        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder.parent) as scratch:
            draft = Path(scratch, "capture")
            draft.mkdir(store.PRIVATE_FOLDER)
            for name in (*files, store.STORAGES):
                (draft / name).touch(store.PRIVATE_FILE)
            for name, data in files.items():
                (draft / name).write_bytes(data)
            contents, taken = {}, 0
            for number, (window, content) in enumerate(zip(self._windows, self._contents, strict=True)):
                size = len(content)
                if size >= SHARED_BYTES:
                    path = draft / store.SHARED.format(number)
                    contents[f"{number}.blocks"], content, size = self._shared.save(window.kept, content, path)
                contents[str(number)], taken = content, taken + size
            safetensors.torch.save_file(contents, draft / store.STORAGES)
            # Some releases of safetensors put a new file in its place.
            (draft / store.STORAGES).chmod(store.PRIVATE_FILE)
            # An earlier take gives way.
            with contextlib.suppress(FileNotFoundError):
                self._folder.rename(Path(scratch, "earlier"))
            try:
                draft.rename(self._folder)
            except OSError:
                # Another process of the program may have saved the same launch first.
                if not self._folder.exists():
                    raise
        return taken

    def _pickles(self, saved: Portable) -> dict[str, bytes]:
        parts = {store.KERNEL: saved.kernel, store.LAUNCH: saved.launch}
        return {name: kernels.dumps(part, self._reference, saved.scope) for name, part in parts.items()}

    def _reference(self, value: Any) -> str | None:
        """Tensors are saved as views of the storages. Of a large one that is no argument, only the shape is kept."""
        if not isinstance(value, torch.Tensor):
            return None
        dtype = str(value.dtype).removeprefix("torch.")
        base, addresses = value.untyped_storage().data_ptr(), reach(value)
        places = [
            (number, addresses.start - window.kept.start)
            for number, window in enumerate(self._windows)
            if base in window.whole and window.kept.start <= addresses.start and addresses.stop <= window.kept.stop
        ]
        is_small = not places and value.numel() <= SMALL_TENSOR and not (value.is_meta or value.is_complex())
        self._dropped_values |= not (places or is_small)
        values = value.flatten().tolist() if is_small else []
        return json.dumps([places[0] if places else None, dtype, list(value.shape), list(value.stride()), values])


def _check_kinds(launch: Launch) -> None:
    if launch.kernel.is_gluon():
        raise LowtuneError("it is a Gluon kernel, whose author has chosen the lowering")
    if has_pre_run_hooks(launch.kernel):
        raise LowtuneError("it has hooks from `add_pre_run_hook`, which lowtune cannot repeat")
    for name, value in leaves(launch.keywords):
        if (tensor := tensor_of(value)) is None:
            if hasattr(value, "data_ptr"):
                raise LowtuneError(f"{name} is a {type(value).__name__}, and only torch tensors can be saved")
        elif tensor.is_meta:
            raise LowtuneError(f"{name} is a meta tensor, which has no values")
        elif tensor.is_cpu and tensor.numel() and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            raise LowtuneError(f"{name} is in host memory, so times taken on a copy on the GPU would not hold")


@dataclass(frozen=True)
class Window:
    """Two address ranges."""

    kept: range
    whole: range


def find_windows(arguments: Mapping[str, Any]) -> list[Window]:
    reaches = [reach(value) for _, value in leaves(arguments) if tensor_of(value) is not None]
    windows = []
    for whole in (range(*span) for span in storage_spans(tensors(arguments))):
        inside = [each for each in reaches if whole.start <= each.start <= whole.stop] or [whole]
        skipped = max(0, min(each.start for each in inside) - MARGIN_BYTES - whole.start)
        stop = max(each.stop for each in inside) + MARGIN_BYTES - whole.start
        kept = whole[skipped - skipped % STORAGE_ALIGNMENT : stop - stop % STORAGE_ALIGNMENT]
        windows.append(Window(kept if len(whole) > max(WHOLE_BYTES, 2 * len(kept)) else whole, whole))
    return windows


def reach(value: Any) -> range:
    """The addresses from a tensor's or a descriptor's first element to its last."""
    tensor = tensor_of(value)
    assert tensor is not None
    layouts: list[tuple[Sequence[int], Sequence[int]]] = [(tensor.shape, tensor.stride())]
    if isinstance(value, TensorDescriptor):
        layouts.append((value.shape, value.strides))
    start = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.element_size()
    return range(start, start + max(_elements(*layout) for layout in layouts) * tensor.element_size())


def copy_out(window: Window, arguments: Mapping[str, Any]) -> torch.Tensor:
    """The window's bytes, on the host."""
    kept = window.kept
    content = torch.empty(len(kept), dtype=torch.uint8, device="cpu")
    storages = (tensor.untyped_storage() for tensor in tensors(arguments).values())
    for (address, size), storage in {(each.data_ptr(), each.nbytes()): each for each in storages}.items():
        if (start := max(address, kept.start)) < (stop := min(address + size, kept.stop)):
            source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            content[start - kept.start : stop - kept.start].copy_(source[start - address : stop - address])
    return content


def _elements(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum(int((size - 1) * step) for size, step in zip(shape, strides, strict=True))
