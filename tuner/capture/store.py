"""A capture on disk: a manifest, the pickled kernel and launch, and the arguments' storages."""

import contextlib
import json
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lowtune.capture import kernels
from lowtune.capture.limits import check_memory
from lowtune.capture.sharing import read_shared
from lowtune.capture.usage import Usage
from lowtune.documents import Document, validated
from lowtune.files import check_format, write_atomically
from lowtune.launch.arguments import tensor_of
from lowtune.launch.call import Launch
from lowtune.launch.family import Outline
from lowtune.launch.settings import Plain, plain
from lowtune.launch.signature import Signature
from lowtune.launch.wrappers import AutotuneLayer, HeuristicsLayer, Layer
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.triton_compat.functions import defaults

FORMAT = 1
MANIFEST, KERNEL, LAUNCH, STORAGES = "capture.json", "kernel.pickle", "launch.pickle", "storages.safetensors"
USAGE = "usage.json"
SHARED = "storage-{}.bin"
# A capture is for its owner alone.
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
# Marks a second pair of pickles, which import none of the program's own modules.
STANDALONE = "standalone-"
# A storage is put back at the same distance from a multiple of this.
STORAGE_ALIGNMENT = 256
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class StorageInfo(Document):
    size: int
    misalignment: int
    # Where only a window of the storage was saved.
    whole_size: int | None = None
    # Its bytes are in a file of their own, and `STORAGES` has the blocks that differ from that.
    is_shared: bool | None = None


class Manifest(Document):
    format: int = FORMAT
    kernel: str
    source_hash: str
    # When it was first launched, in nanoseconds: the order of captures.
    launched_at: int
    match: dict[str, Any]
    # What the author's autotuners picked, and all their configs that survived pruning.
    shipped: dict[str, Plain]
    author_configs: list[dict[str, Plain]]
    # Nothing reads it. Format 1 has it.
    configs_are_tied: bool | None = None
    storages: list[StorageInfo]
    # False after a launch that was skipped for want of a GPU.
    has_real_values: bool
    python: str = PYTHON
    # Hooks and grids travel as bytecode, which only the same Python version can run.
    has_bytecode: bool
    import_path: list[str]
    environment: dict[str, str]
    # Of a kernel that Inductor generated: those that it fuses.
    operators: list[str] | None = None

    @property
    def is_generated(self) -> bool:
        return self.operators is not None

    @property
    def signature(self) -> Signature:
        return Signature.from_data(self.match)


@dataclass(frozen=True)
class Capture:
    folder: Path

    @cached_property
    def manifest(self) -> Manifest:
        path = self.folder / MANIFEST
        try:
            data = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged ({error}); capture the program again") from None
        check_format(data, FORMAT, path)
        return validated(Manifest, data, path)

    def with_pick(self, shipped: dict[str, Plain]) -> "Capture":
        """Makes another of the author's configs the baseline."""
        manifest = self.manifest.model_copy(update={"shipped": shipped})
        write_atomically(self.folder / MANIFEST, manifest.model_dump_json(indent=1, exclude_none=True), PRIVATE_FILE)
        return Capture(self.folder)

    @cached_property
    def usage(self) -> Usage:
        path = self.folder / USAGE
        try:
            return Usage.model_validate_json(path.read_bytes()) if path.exists() else Usage()
        except ValueError:
            raise InputError(f"{path} is damaged; delete it, or capture the program again") from None

    @property
    def size(self) -> int:
        return sum(storage.size for storage in self.manifest.storages)

    @cached_property
    def kernel(self) -> Any:
        manifest = self.manifest
        if manifest.has_bytecode and manifest.python != PYTHON:
            raise InputError(f"{self.folder} holds code for Python {manifest.python}; open it with that version")
        sys.path += [folder for folder in manifest.import_path if folder not in sys.path]
        return self._unpickle(KERNEL, [])

    def read_storages(self) -> list[torch.Tensor]:
        """The storages' bytes, mapped from the file."""
        try:
            saved = safetensors.torch.load_file(self.folder / STORAGES)
            for name in (str(number) for number, info in enumerate(self.manifest.storages) if info.is_shared):
                saved[name] = read_shared(self.folder / SHARED.format(name), saved.pop(f"{name}.blocks"), saved[name])
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(f"{self.folder / STORAGES} is damaged ({error}); capture the program again") from None
        sizes = {str(number): (info.size,) for number, info in enumerate(self.manifest.storages)}
        if sizes != {name: content.shape for name, content in saved.items()}:
            raise InputError(f"{self.folder / STORAGES} does not agree with {MANIFEST}; capture the program again")
        return [saved[name] for name in sizes]

    def launch_on(self, storages: Sequence[torch.Tensor]) -> Launch:
        """The launch, with its tensors as views of these bytes."""
        kernel = self.kernel
        saved = self._unpickle(LAUNCH, storages)
        layers = tuple(
            AutotuneLayer(content) if kind == "autotune" else HeuristicsLayer(content)
            for kind, content in saved["layers"]
        )
        launch = Launch(kernel, layers, saved["keywords"], saved["grid"])
        return as_it_ran(launch, saved["real"]) if "real" in saved else launch

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.launch_on(self.read_storages()), self.manifest.signature)

    def launch_on_host(self) -> Launch:
        check_memory(self.size)
        storages = []
        for info, content in zip(self.manifest.storages, self.read_storages(), strict=True):
            padded = torch.empty(info.misalignment + info.size, dtype=torch.uint8)
            storages.append(padded[info.misalignment :].copy_(content))
        return self.launch_on(storages)

    @cached_property
    def _prefix(self) -> str:
        """Both pickles come from one pair, or the kernel and its arguments would hold different classes."""
        if self.manifest.python != PYTHON:
            return ""
        try:
            for name in (KERNEL, LAUNCH):
                kernels.loads((self.folder / f"{STANDALONE}{name}").read_bytes(), lambda _: torch.empty(0))
        except Exception:
            # The pair is absent, or holds a class that cannot be rebuilt from its parts.
            return ""
        return STANDALONE

    def _unpickle(self, name: str, storages: Sequence[torch.Tensor]) -> Any:
        def view(reference: str) -> torch.Tensor:
            place, dtype_name, shape, strides, values = json.loads(reference)
            dtype = getattr(torch, dtype_name)
            if values:
                return torch.tensor(values, dtype=dtype).view(shape)
            if place is None:
                device = storages[0].device if storages and 0 in shape else "meta"
                return torch.empty_strided(shape, strides, dtype=dtype, device=device)
            # A slice of the storage is a storage of its own size, and Triton specialises on that size.
            home = storages[place[0]]
            start = int(home.storage_offset())
            storage = home.untyped_storage()[start : start + home.numel()]
            offset = place[1] // dtype.itemsize
            tensor = torch.empty(0, dtype=dtype, device=home.device).set_(storage, offset, shape, strides)
            if whole_size := self.manifest.storages[place[0]].whole_size:
                # Triton asks this before it measures the storage.
                tensor.ptr_range = lambda: whole_size  # type: ignore[attr-defined]
            return tensor

        name = self._prefix + name
        try:
            return kernels.loads((self.folder / name).read_bytes(), view)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.folder / name} is damaged ({error}); capture the program again") from None
        except (ImportError, AttributeError) as error:
            raise LowtuneError(f"its capture needs code that cannot be imported here: {error}") from None
        except (Exception, SystemExit) as error:
            # Unpickling runs the program's own code.
            raise LowtuneError(f"its capture cannot be opened: {type(error).__name__}: {error}") from None


def find_captures(folder: Path) -> list[Capture]:
    """The capture in this folder, or those in its subfolders, in the order of their launches."""
    manifests = [*folder.glob(MANIFEST), *folder.glob(f"[!.]*/{MANIFEST}")]
    return sorted((Capture(path.parent) for path in manifests), key=lambda capture: capture.manifest.launched_at)


def as_it_ran(launch: Launch, real: Mapping[str, Any]) -> Launch:
    """The launch, with each function that now gives another answer replaced by the answer that it gave."""
    keywords, layers = dict(launch.keywords), list[Layer]()
    for layer in launch.layers:
        if isinstance(layer, AutotuneLayer):
            keywords |= layer.config_for(real["shipped"], {}).all_kwargs()
            layers.append(layer)
            continue
        heuristics = {}
        for name, heuristic in layer.values.items():
            keywords[name], heuristics[name] = _checked(heuristic, keywords, real["values"][name])
        layers.append(HeuristicsLayer(heuristics))
    grid = real.get("table", real["grid"])
    # The program's own code may raise anything here.
    with contextlib.suppress(Exception):
        if (*map(int, launch.grid(defaults(launch.kernel) | keywords)), 1, 1)[:3] == real["grid"]:
            grid = launch.grid
    return replace(launch, layers=tuple(layers), grid=grid)


def _checked(heuristic: Callable[..., Any], keywords: Mapping[str, Any], real: Any) -> tuple[Any, Callable[..., Any]]:
    with contextlib.suppress(Exception):
        value = heuristic(dict(keywords))
        if tensor_of(real) is not None or plain(value) == plain(real):
            return value, heuristic
    return real, lambda _: real
