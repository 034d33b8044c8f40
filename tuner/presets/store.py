"""Reads and writes preset files: one for each kernel, GPU model and Triton version."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import ValidationError

from lowtune import configs
from lowtune.files import check_format, dump_yaml, explained, file_stem, read_yaml, reread_yaml, write_atomically
from lowtune.launch.settings import Plain
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.presets.folders import is_meant_as_preset, preset_files
from lowtune.presets.schema import FORMAT, VALIDATOR, Entry, Preset, as_data

SHIPPED = Path(configs.__path__[0], "presets")
# Room for about 25,000 entries.
MAX_PRESET_MIB = 32


def locate(path: Path) -> Path:
    """The presets that lowtune ships under this name, unless the path has presets of its own; else the path."""
    shipped = {folder.name: folder for folder in sorted(SHIPPED.iterdir())}
    if (name := str(path).lower()) in shipped:
        is_own = preset_files(path) if path.is_dir() else path.is_file() and is_meant_as_preset(path)
        return path if is_own else shipped[name]
    if not path.exists():
        raise InputError(
            f"cannot read {path}: No such file or directory. lowtune ships presets called {', '.join(shipped)}"
        )
    return path


def read_preset(path: Path) -> Preset:
    return _parsed(read_yaml(path, MAX_PRESET_MIB), path)


def read_presets(path: Path) -> list[Preset]:
    """The preset in a file, or those in a folder, where other files are passed over."""
    path = locate(path)
    if not path.is_dir():
        return [read_preset(path)]
    presets = [*map(read_preset, preset_files(path))]
    if not presets:
        raise InputError(f"{path} holds no preset (*.yaml); `lowtune tune --out {path} ...` writes them")
    return presets


def copy_presets(path: Path, folder: Path) -> list[Preset]:
    """Reads them, and copies them so that all of a program's processes get the same ones whatever happens later."""
    presets, path = read_presets(path), locate(path)
    folder.mkdir()
    for number, file in enumerate(preset_files(path) if path.is_dir() else [path]):
        shutil.copyfile(file, folder / f"{number:06}.yaml")
    return presets


def stored_winners(folder: Path, kernel: str) -> list[dict[str, Plain]]:
    """What the folder's presets set for a kernel of this name, on any GPU or compiler. The latest come first."""
    winners = []
    for path in sorted(folder.glob(f"{file_stem(kernel)}-*.yaml"), key=os.path.getmtime):
        # They are only hints.
        with contextlib.suppress(InputError):
            winners += [entry.settings for entry in read_preset(path).entries if entry.evidence.kind == "measured"]
    return winners[::-1]


def stored_entries(preset: Preset, folder: Path) -> list[Entry]:
    """Those that the folder already has for this kernel, GPU model and compiler."""
    return read_preset(path).entries if (path := preset_path(preset, folder)).exists() else []


def preset_path(preset: Preset, folder: Path) -> Path:
    versions = f"triton{preset.triton}" + (f"-ptxas{preset.ptxas}" if preset.ptxas else "")
    parts = (preset.kernel, preset.source_hash[:8], preset.gpu or f"{preset.arch}-estimated", versions)
    return folder / f"{'-'.join(map(file_stem, parts))}.yaml"


def update_preset(
    preset: Preset,
    folder: Path,
    is_replaced: Callable[[Entry], bool],
    merged: Callable[[list[Entry]], Iterable[Entry]] | None = None,
) -> Path:
    """Adds the entries to the folder's preset. They come last, unless `merged` makes the list from those kept.

    Raises `LowtuneError`, and leaves the file as it was, if the result could not be read again.
    """
    path, lock = preset_path(preset, folder), os.open(folder, os.O_RDONLY)
    try:
        VALIDATOR.validate_python(reread_yaml(dump_yaml(as_data(preset))))
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = [entry for entry in stored_entries(preset, folder) if not is_replaced(entry)]
        entries = [*merged(kept)] if merged else [*kept, *preset.entries]
        text = dump_yaml(as_data(replace(preset, entries=entries)))
        if len(text.encode()) > MAX_PRESET_MIB * 2**20:
            raise LowtuneError(f"{path} would pass the limit of {MAX_PRESET_MIB} MiB; tune into another --out folder")
        write_atomically(path, text)
    except (ValidationError, yaml.YAMLError) as error:
        raise LowtuneError(f"a preset cannot describe this launch: {' '.join(str(error).split())}") from None
    finally:
        os.close(lock)
    return path


def _parsed(data: dict[str, Any], path: Path) -> Preset:
    check_format(data, FORMAT, path)
    try:
        preset: Preset = VALIDATOR.validate_python(data)
    except ValidationError as error:
        raise explained(error, path) from None
    return preset
