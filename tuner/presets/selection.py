"""The entries that may apply to one kernel on the current GPU, and their binaries."""

import contextlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from lowtune.frontends.intercepted import Intercepted
from lowtune.launch import gpu
from lowtune.launch.authored import Provenance, provenance, whole_configs
from lowtune.launch.call import Call, Launch, Variant, signature_of
from lowtune.launch.identity import source_hash
from lowtune.launch.settings import Settings, plain
from lowtune.launch.signature import TensorSpec, covers_all
from lowtune.launch.wrappers import CONFIG_OPTIONS, AutotuneLayer, config_values
from lowtune.lowering.admission import Options, refusal
from lowtune.lowering.errors import KnobRefused, LowtuneError
from lowtune.lowering.knob import KnobValue
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.knobs.registry import custom_digests
from lowtune.lowering.lower import NotCached, lower, site_of
from lowtune.lowering.site import LaunchFacts
from lowtune.lowering.targets import Target
from lowtune.lowering.tiling.host import Conditions
from lowtune.lowering.tiling.proof import prove, stock_site
from lowtune.lowering.triton_compat.compiling import Specialization, specialize
from lowtune.lowering.triton_compat.environment import (
    borrowed_environment,
    can_compile_as,
    compiler_environment,
    compiler_versions,
)
from lowtune.lowering.triton_compat.functions import constexpr_names, defaults
from lowtune.lowering.triton_compat.generated import free_constexprs, terms_of
from lowtune.presets.schema import Entry, Preset

COMPILE_SECONDS, LINGER_SECONDS = 900, 30
# An idle compile worker, by the process and the cache that it serves.
_lingering: dict[tuple[int, str | None], Any] = {}
RETUNE = "run `lowtune tune` on the program again, with the same --out"
# Triton unloads a binary that nothing refers to, and a CUDA graph may replay it long after an undo.
_kept: dict[tuple[int, str], Any] = {}
NO_ENTRY = "no entry matches its arguments"


class PresetCompiler:
    """Like `lower`, but it admits a binary as a search would: a preset may be old, or written by hand."""

    def __init__(
        self,
        device: int,
        authors: Sequence[Options],
        environment: Mapping[str, str],
        tiles: Mapping[str, int] | None = None,
    ) -> None:
        self._device, self._authors, self._environment, self._tiles = device, authors, environment, tiles
        # Every new size in a range would meet them again.
        self._failures: dict[str, tuple[type[LowtuneError], str]] = {}

    def __call__(
        self, kernel: Specialization, target: Target, knobs: Mapping[str, KnobValue], facts: LaunchFacts
    ) -> Any:
        if (key := repr(kernel)) not in self._failures:
            try:
                with borrowed_environment(self._environment):
                    compiled = _compile(kernel, target, knobs, facts)
                site = site_of(compiled, kernel, target, facts)
                if reason := refusal(compiled, site, knobs, self._authors, self._tiles):
                    raise KnobRefused(reason)
                return _kept.setdefault((self._device, compiled.hash), compiled)
            except Exception as error:
                # Triton's failures share no base class.
                self._failures[key] = KnobRefused if isinstance(error, KnobRefused) else LowtuneError, str(error)
        kind, message = self._failures[key]
        raise kind(message)


def _compile(kernel: Specialization, target: Target, knobs: Mapping[str, KnobValue], facts: LaunchFacts) -> Any:
    with contextlib.suppress(NotCached):
        return lower(kernel, target, knobs, facts, only_cached=True)
    _compile_elsewhere(kernel, target, knobs, facts)
    return lower(kernel, target, knobs, facts)


def _compile_elsewhere(
    kernel: Specialization, target: Target, knobs: Mapping[str, KnobValue], facts: LaunchFacts
) -> None:
    """Leaves the binary in Triton's cache. A program whose cache is warm never imports these modules."""
    from lowtune.capture.portable import job_pickles
    from lowtune.workers.compiling import Job, build_and_linger
    from lowtune.workers.process import Failure, Worker

    job = Job(*job_pickles(kernel), target, dict(knobs), facts, compiler_environment(), [*map(str, sys.path)])
    owner = os.getpid(), os.environ.get("TRITON_CACHE_DIR")
    worker = _lingering.pop(owner, None) or Worker({}, build_and_linger.__module__)
    try:
        outcome = worker.call(build_and_linger, job, LINGER_SECONDS, seconds=COMPILE_SECONDS)
    finally:
        # A compiled graph brings dozens of kernels in a row, and starting a worker takes longer than one of those.
        if worker.is_busy or not terms_of(kernel.kernel) or _lingering.setdefault(owner, worker) is not worker:
            worker.stop()
    # An ordinary error may be the worker's own, and is safe to meet again here.
    if isinstance(outcome, Failure) and outcome.kind != "error":
        raise (KnobRefused if outcome.kind == "refused" else LowtuneError)(outcome.message)


class Served(NamedTuple):
    entry: Entry
    origin: Provenance

    @property
    def authors_settings(self) -> Settings:
        """The entry's, with the author's values in place of the proved ones."""
        return self.entry.settings | self.origin.proved


class Selection:
    def __init__(self, kernel: Any, presets: list[Preset], device: int) -> None:
        self._gpu, self.device = gpu.current_gpu(), device
        usable, self._no_entry = _usable(kernel, presets, self._gpu)
        # Each entry with its precedence: a later preset's first, then one for exact sizes, then one that gains.
        self._exact: dict[Hashable, list[tuple[tuple[int, ...], Entry]]] = defaultdict(list)
        self._general: list[tuple[tuple[int, ...], Entry]] = []
        for number, preset in enumerate(usable):
            for place, entry in enumerate(entry for entry in preset.entries if entry.evidence.kind == "measured"):
                home = self._general if entry.match.varying or _has_any_storage(entry) else self._exact[entry.match.key]
                home.append(((number, not entry.match.has_ranges, not entry.is_as_shipped, place), entry))
        self._variants: dict[tuple[int, str], Variant] = {}
        self._proofs: dict[tuple[int, str], Conditions | str] = {}
        # Held while a binary is made, so that threads compile it once.
        self.lock = threading.RLock()

    def entries_for(self, stopped: Intercepted) -> tuple[list[Served], str]:
        """The entries to try, in order, and the reason to give if there are none."""
        signature = signature_of(stopped.launch())
        found = [
            *self._exact.get(signature.key, ()),
            *(each for each in self._general if each[1].match.covers(signature)),
        ]
        entries = [entry for _, entry in sorted(found, key=lambda each: each[0], reverse=True)]
        placed = [Served(entry, _provenance(stopped, entry)) for entry in entries]
        reasons = (origin.refusal for _, origin in placed if origin.refusal)
        return [each for each in placed if not each.origin.refusal], next(reasons, self._no_entry)

    def grid_guard(self, served: Served) -> Callable[[int, int, int], bool]:
        assert self._gpu is not None
        return served.entry.match.grid_guard(self._gpu.target.vendor)

    def tile_conditions(self, served: Served, call: Call) -> Conditions:
        """Proves the entry's tiles for the calls that Triton specialises like this one, or raises `KnobRefused`."""
        assert self._gpu is not None
        target = self._gpu.target
        with self.lock, borrowed_environment(served.entry.match.environment):
            kernel = specialize(call.kernel, target, *call.spread)
            if (key := (id(served.entry), repr((served.origin, kernel)))) not in self._proofs:
                try:
                    sites = [stock_site(kernel, target, call.facts, each) for each in (served.origin.proved, {})]
                    self._proofs[key] = prove(*sites)
                except Exception as error:
                    # Triton's failures share no base class.
                    self._proofs[key] = str(error)
        if isinstance(proof := self._proofs[key], str):
            raise KnobRefused(proof)
        return proof

    def variant(self, served: Served, call: Call) -> Variant:
        """One serves all of an entry's launches, since it is made without the facts that vary among them."""
        assert self._gpu is not None
        if (key := (id(served.entry), repr(served.origin))) not in self._variants:
            origin = served.origin
            builder = PresetCompiler(self.device, origin.authors, served.entry.match.environment, origin.proved)
            self._variants[key] = Variant(call, self._gpu.target, builder)
        return self._variants[key]


def _has_any_storage(entry: Entry) -> bool:
    return any(isinstance(each, TensorSpec) and each.is_large is None for each in entry.match.arguments.values())


def _usable(kernel: Any, presets: list[Preset], present: gpu.Gpu | None) -> tuple[list[Preset], str]:
    if present is None:
        return [], "there is no GPU"
    digest, versions = source_hash(kernel), compiler_versions(present.arch)
    for reason, holds in (
        ("its source has changed since it was tuned", lambda preset: preset.source_hash == digest),
        ("its preset is only an estimate; run `lowtune verify`", lambda preset: preset.gpu is not None),
        (f"it was not tuned on this GPU ({present.model})", lambda preset: preset.gpu == present.model),
        (
            "it was tuned with another compiler version; run `lowtune verify`",
            lambda preset: {"triton": preset.triton, "ptxas": preset.ptxas} == versions,
        ),
    ):
        if not (presets := list(filter(holds, presets))):
            return [], reason
    return presets, NO_ENTRY


def _provenance(stopped: Intercepted, entry: Entry) -> Provenance:
    if entry.is_as_shipped:
        return Provenance()
    if reason := _refusal(launch := stopped.launch(), entry):
        return Provenance(refusal=reason)
    if stopped.pick and _is_another_config(stopped, launch, entry):
        return Provenance(refusal="the program passes another of its autotuner's configs than the entry's")
    listed = [config_values(config) for _, survivors in stopped.surviving_configs() for config in survivors]
    origin = entry_provenance(launch, whole_configs(launch, listed), entry)
    return Provenance(refusal=f"its entry may be wrong: {origin.refusal}; {RETUNE}") if origin.refusal else origin


def _is_another_config(stopped: Intercepted, launch: Launch, entry: Entry) -> bool:
    """The program may have sized a grid or a buffer by its pick, and by what that leaves at its default."""
    tuned = {name for config in stopped.launched.wrappers[0].configs for name in config.kwargs} & entry.settings.keys()
    given = defaults(launch.kernel) | {**launch.keywords}
    passed = {name: plain(given.get(name)) for name in tuned} | config_values(stopped.pick)
    return any(entry.settings.get(name) != passed[name] for name in passed.keys() & launch.kernel.arg_names)


def entry_provenance(launch: Launch, configs: Sequence[Settings], entry: Entry) -> Provenance:
    # A tile that the user named was checked at one size only.
    return provenance(launch, configs, entry.settings, () if entry.match.has_ranges else entry.named, entry.proved)


def _refusal(launch: Launch, entry: Entry) -> str | None:
    if name := _foreign_name(launch, entry):
        return f"its preset sets {name}, which is not one of its constexprs"
    if not can_compile_as(entry.match.environment):
        return f"it was tuned with other Triton variables set: {entry.match.environment or 'none'}"
    if custom_digests(entry.knobs) != entry.match.custom_knobs:
        return f"LOWTUNE_KNOBS lacks the code that it was tuned with: {', '.join(entry.match.custom_knobs)}"
    return other_autotuner(launch, entry)


def _foreign_name(launch: Launch, entry: Entry) -> str | None:
    """Keeps a preset from reaching Triton's other options, some of which name files or flags."""
    allowed = constexpr_names(launch.kernel) | {*CONFIG_OPTIONS, *KNOBS}
    allowed |= {name for layer in launch.layers for config in getattr(layer, "configs", ()) for name in config.kwargs}
    return min(entry.constexprs.keys() - allowed, default=None)


def other_autotuner(launch: Launch, entry: Entry) -> str | None:
    """One function may have two autotuners, which fix a constexpr at different values."""
    for configs in (layer.configs for layer in launch.layers if isinstance(layer, AutotuneLayer)):
        for name in (configs[0].kwargs.keys() & entry.shipped.keys()) - free_constexprs(launch.kernel).keys():
            fixed = {plain(config.kwargs.get(name)) for config in configs}
            if len(fixed) == 1 and entry.shipped[name] not in fixed:
                return f"its autotuner fixes {name} at {fixed.pop()}, and it was tuned at {entry.shipped[name]}"
    return None


def fits(launch: Launch, entry: Entry) -> bool:
    try:
        call = launch.without_hooks().resolve(entry.settings)
    except Exception:
        # The program's grid or heuristics have no answer for these settings.
        return False
    is_checked = entry.match.grid_guard()(*call.grid) and covers_all(entry.match.heuristics, call.derived)
    return entry.is_as_shipped or (is_checked and not other_autotuner(launch, entry))
