"""Copies a launch's arguments before it runs, and writes them as a capture afterwards."""

import json
import os
import pickle
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lowtune.capture import kernels, store
from lowtune.launch.arguments import Grid, place_in, storage_spans, tensors
from lowtune.launch.call import Launch
from lowtune.launch.identity import source_hash
from lowtune.launch.match import describe
from lowtune.launch.wrappers import AutotuneLayer
from lowtune.lowering.environment import compiler_environment
from lowtune.lowering.errors import LowtuneError

# A capture may take this share of the free disk space.
DISK_SHARE = 0.5
# A grid may read a table of lengths, of up to this many elements, that is not an argument.
SMALL_TENSOR = 4096


class Snapshot:
    def __init__(self, launch: Launch, folder: Path) -> None:
        named = tensors(launch.keywords)
        self._folder = folder
        self._match = describe(launch)
        self._launched_at = time.time_ns()
        self._spans = storage_spans(named)
        needed, free = sum(stop - start for start, stop in self._spans), shutil.disk_usage(folder.parent).free
        if needed > DISK_SHARE * free:
            raise LowtuneError(f"its arguments take {needed >> 20} MiB, over half of the free disk space")
        self._contents = [torch.empty(stop - start, dtype=torch.uint8, device="cpu") for start, stop in self._spans]
        storages = {
            (storage.data_ptr(), storage.nbytes()): storage
            for storage in (tensor.untyped_storage() for tensor in named.values())
        }
        for (address, size), storage in storages.items():
            for (start, stop), content in zip(self._spans, self._contents, strict=True):
                if start <= address < stop:
                    source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
                    content[address - start :][:size].copy_(source)

    def write(self, launch: Launch, grid: Grid, **tuning: Any) -> None:
        """`tuning` holds the manifest's fields about the author's autotuner and the values."""
        kernel = kernels.dumps(launch.kernel, self._reference)
        try:
            pickled = self._pickle(launch)
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
            # A grid often closes over a whole module or autograd context. Its value will do.
            pickled = self._pickle(replace(launch, grid=grid))
        prefixes = sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib"
        manifest = store.Manifest(
            kernel=launch.kernel.__name__,
            source_hash=source_hash(launch.kernel),
            launched_at=self._launched_at,
            match=self._match,
            storages=[
                store.StorageInfo(size=stop - start, misalignment=start % store.STORAGE_ALIGNMENT)
                for start, stop in self._spans
            ],
            has_bytecode=any(b"_make_function" in each for each in (kernel, pickled)),
            import_path=[str(Path(folder).resolve()) for folder in sys.path if not str(folder).startswith(prefixes)],
            environment=compiler_environment(),
            **tuning,
        )
        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder.parent) as scratch:
            draft = Path(scratch, "capture")
            draft.mkdir()
            (draft / store.KERNEL).write_bytes(kernel)
            (draft / store.LAUNCH).write_bytes(pickled)
            (draft / store.MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
            contents = {str(number): content for number, content in enumerate(self._contents)}
            safetensors.torch.save_file(contents, draft / store.STORAGES)
            try:
                draft.rename(self._folder)
            except OSError:
                # Another process of the program may have saved the same launch first.
                if not self._folder.exists():
                    raise

    def _pickle(self, launch: Launch) -> bytes:
        layers = [
            ("autotune", list(layer.configs)) if isinstance(layer, AutotuneLayer) else ("heuristics", layer.values)
            for layer in launch.layers
        ]
        return kernels.dumps({"layers": layers, "keywords": launch.keywords, "grid": launch.grid}, self._reference)

    def _reference(self, value: Any) -> str | None:
        """Tensors are saved as views of the storages. Of a large one that is no argument, only the shape is kept."""
        if not isinstance(value, torch.Tensor):
            return None
        dtype = str(value.dtype).removeprefix("torch.")
        place = place_in(self._spans, value)
        is_small = place is None and value.numel() <= SMALL_TENSOR and not (value.is_meta or value.is_complex())
        values = value.flatten().tolist() if is_small else []
        return json.dumps([place, dtype, list(value.shape), list(value.stride()), values])
