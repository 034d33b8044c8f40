"""Runs launches with their presets' settings. It never benchmarks; what does not match runs as shipped."""

import json
import warnings
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner

from lowtune import PresetWarning
from lowtune.launch.call import Call, Launch
from lowtune.launch.gpu import current_gpu
from lowtune.launch.identity import source_hash
from lowtune.launch.intercept import Intercepted, intercept
from lowtune.launch.match import describe
from lowtune.launch.variant import Variant
from lowtune.launch.wrappers import CONFIG_OPTIONS, AutotuneLayer
from lowtune.lowering.environment import compiler_environment
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.internals import autotuner_key
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.knobs.registry import custom_digests
from lowtune.lowering.targets import find_target
from lowtune.presets.fitting import fits, other_autotuner
from lowtune.presets.schema import Entry, Preset
from lowtune.presets.store import compiler_versions, read_presets


class Mismatch(LowtuneError):
    """The reason why a launch runs as shipped."""


@dataclass
class _Kernel:
    """The entries for one JIT function on one device, by their launches' descriptions."""

    # Held so that its id is not used again.
    function: Any
    entries: dict[str, list[Entry]] = field(default_factory=dict)
    variants: dict[int, Variant] = field(default_factory=dict)
    arch: str = ""
    no_entry: str = "no entry matches its arguments"


class Applier:
    def __init__(self) -> None:
        self._presets: dict[str, list[Preset]] = {}
        self._kernels: dict[tuple[int, int], _Kernel] = {}
        self._warned: set[str] = set()

    def add(self, presets: list[Preset]) -> None:
        for preset in presets:
            self._presets.setdefault(preset.kernel, []).append(preset)
        self._kernels = {}

    def __call__(self, stopped: Intercepted) -> Any:
        name = stopped.kernel.__name__
        if name not in self._presets:
            return stopped.proceed()
        try:
            variant, call = self._prepare(stopped)
        except Mismatch as reason:
            if (message := f"lowtune: {name} runs as shipped: {reason}") not in self._warned:
                self._warned.add(message)
                warnings.warn(message, PresetWarning, stacklevel=4)
            return stopped.proceed()
        for wrapper, config in zip(_autotuners(stopped), call.configs, strict=True):
            wrapper.best_config = config
        return variant.run(call)

    def _prepare(self, stopped: Intercepted) -> tuple[Variant, Call]:
        where = id(stopped.kernel), torch.cuda.current_device() if torch.cuda.is_available() else -1
        if where not in self._kernels:
            self._kernels[where] = _select(stopped.kernel, self._presets[stopped.kernel.__name__])
        known, launch = self._kernels[where], stopped.launch()
        if not (entries := known.entries.get(_key(describe(launch)))):
            raise Mismatch(known.no_entry)
        entry = next((each for each in reversed(entries) if entries[1:] and fits(launch, each)), entries[-1])
        key = id(entry)
        if reason := other_autotuner(launch, entry):
            raise Mismatch(reason)
        if key not in known.variants:
            _check_names(launch, entry)
            if compiler_environment() != entry.match.environment:
                raise Mismatch(f"it was tuned with other Triton variables set: {entry.match.environment or 'none'}")
            if custom_digests(entry.knobs) != entry.match.custom_knobs:
                raise Mismatch(
                    f"LOWTUNE_KNOBS lacks the code that it was tuned with: {', '.join(entry.match.custom_knobs)}"
                )
        call = launch.resolve(entry.settings)
        if (call.grid, call.derived) != (entry.match.grid, entry.match.heuristics):
            raise Mismatch("its grid or its heuristics' values are not those that were checked")
        if key not in known.variants:
            variant = Variant(call, find_target(known.arch))
            try:
                variant.load(call)
            except Exception as error:
                # Triton's failures share no base class, and none of them may stop the program.
                entries[:] = [each for each in entries if each is not entry]
                raise Mismatch(f"its settings do not compile or load: {error}") from error
            _settle_autotuners(stopped, call, entry)
            known.variants[key] = variant
        return known.variants[key], call


def _select(function: Any, presets: list[Preset]) -> _Kernel:
    gpu, digest = current_gpu(), source_hash(function)
    if gpu is None:
        return _Kernel(function, no_entry="there is no GPU")
    versions = compiler_versions(gpu.arch)
    for reason, holds in (
        ("its source has changed since it was tuned", lambda preset: preset.source_hash == digest),
        ("its preset is only an estimate; run `lowtune verify`", lambda preset: preset.gpu is not None),
        (f"it was not tuned on this GPU ({gpu.model})", lambda preset: preset.gpu == gpu.model),
        (
            "it was tuned with another compiler version; run `lowtune verify`",
            lambda preset: {"triton": preset.triton, "ptxas": preset.ptxas} == versions,
        ),
    ):
        if not (presets := list(filter(holds, presets))):
            return _Kernel(function, no_entry=reason)
    entries = [entry for preset in presets for entry in preset.entries if entry.evidence.kind == "measured"]
    known = _Kernel(function, arch=gpu.arch)
    for entry in entries:
        known.entries.setdefault(_key(entry.match.launch), []).append(entry)
    return known


def _check_names(launch: Launch, entry: Entry) -> None:
    """Keeps a preset from reaching Triton's other options, some of which name files or flags."""
    allowed = {param.name for param in launch.kernel.params if param.is_constexpr} | {*CONFIG_OPTIONS, *KNOBS}
    allowed |= {name for layer in launch.layers for config in getattr(layer, "configs", ()) for name in config.kwargs}
    for name in entry.constexprs.keys() - allowed:
        raise Mismatch(f"its preset sets {name}, which is not one of its constexprs")


def _settle_autotuners(stopped: Intercepted, call: Call, entry: Entry) -> None:
    """Leaves the author's autotuners as their own search would: the pick cached, and `reset_to_zero` done once."""
    passed = {**dict(zip(call.kernel.arg_names, stopped.args, strict=False)), **stopped.kwargs}
    for wrapper in stopped.wrappers:
        if not isinstance(wrapper, Autotuner):
            passed |= {name: call.keywords[name] for name in wrapper.values}
        elif len(wrapper.configs) > 1 and (key := autotuner_key(wrapper, passed)) not in wrapper.cache:
            wrapper.cache[key] = AutotuneLayer(wrapper.configs).config_for(entry.shipped)
            wrapper.pre_hook(dict(call.keywords), reset_only=True)


def _autotuners(stopped: Intercepted) -> list[Any]:
    return [wrapper for wrapper in stopped.wrappers if isinstance(wrapper, Autotuner)]


def _key(description: dict[str, Any]) -> str:
    return json.dumps(description, sort_keys=True)


_applier = Applier()


def apply_presets(path: str | PathLike[str]) -> None:
    _applier.add(read_presets(Path(path)))
    intercept(_applier)
