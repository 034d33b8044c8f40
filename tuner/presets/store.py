"""Reads and writes preset files: one for each kernel, GPU model and Triton version."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

import triton

from lowtune.files import check_format, dump_yaml, file_stem, read_yaml, validated, write_atomically
from lowtune.lowering.errors import InputError
from lowtune.presets.schema import FORMAT, Entry, Preset


def compiler_versions(arch: str) -> dict[str, str | None]:
    ptxas = triton.knobs.nvidia.ptxas.version if arch.startswith("sm") else None
    return {"triton": triton.__version__, "ptxas": ptxas}


def read_preset(path: Path) -> Preset:
    data = read_yaml(path)
    check_format(data, FORMAT, path)
    return validated(Preset, data, path)


def read_presets(path: Path) -> list[Preset]:
    """The preset in a file, or those in a folder, where YAML files that name no kernel are passed over."""
    if not path.is_dir():
        return [read_preset(path)]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
    presets = [read_preset(file) for file in files if {"kernel", "entries"} & set(map(str.lower, read_yaml(file)))]
    if not presets:
        raise InputError(f"{path} holds no preset (*.yaml); `lowtune tune --out {path} ...` writes them")
    return presets


def save_preset(preset: Preset, folder: Path, applies: Callable[[Entry], bool] = lambda _: True) -> Path:
    """Adds the entries to the folder's preset for this kernel, in place of those for the same launches.

    Launches with the same arguments may differ in their grids or heuristics; `applies` tells those apart.
    """
    versions = f"triton{preset.triton}" + (f"-ptxas{preset.ptxas}" if preset.ptxas else "")
    parts = (preset.kernel, preset.source_hash[:8], preset.gpu or f"{preset.arch}-estimated", versions)
    path = folder / f"{'-'.join(map(file_stem, parts))}.yaml"
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        replaced = [entry.match.launch for entry in preset.entries]
        kept = read_preset(path).entries if path.exists() else []
        entries = [entry for entry in kept if not (entry.match.launch in replaced and applies(entry))] + preset.entries
        data = preset.model_copy(update={"entries": entries}).model_dump(mode="json", exclude_defaults=True)
        write_atomically(path, dump_yaml({"format": FORMAT, **data}))
    finally:
        os.close(lock)
    return path
