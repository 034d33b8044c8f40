"""The presets in force in this process. The launching code is imported only once a kernel needs it."""

import threading
import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Self

from lowtune import frontends
from lowtune.frontends.interface import COMPILED, Handler, Launchable, Run
from lowtune.lowering.errors import PresetError, PresetWarning
from lowtune.presets.schema import Preset
from lowtune.presets.store import read_presets
from lowtune.presets.usage import UsageLog


class Applied:
    """Presets that are in force until `undo`, or until the end of a `with` block."""

    def __init__(self, presets: list[Preset], strict: bool) -> None:
        self._presets, self._strict = presets, strict

    def undo(self) -> None:
        """Later launches run as they would without these presets. A second call does nothing."""
        _change(lambda applied: [each for each in applied if each is not self])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


class _Presets(Handler):
    def redirect(self, launched: Launchable) -> Run | None:
        usage_log.on_kernel()
        if not (presets := _graph_presets(launched) if launched.graph else _presets_for(launched.kernel.__name__)):
            return None
        # With nothing to apply, and nobody to tell, the kernel is best left alone.
        is_idle = all(preset.gpu and not entry.settings for preset in presets for entry in preset.entries)
        if is_idle and not (usage_log.is_kept or any(each._strict for each in _in_force)):
            return None
        usage_log.follow_graphs()
        if launched.graph:
            from lowtune.presets.graph_dispatch import GraphDispatcher

            return GraphDispatcher(launched, presets, complain, usage_log).entry_point
        from lowtune.presets.dispatch import Dispatcher

        return Dispatcher(launched, presets, complain, usage_log).entry_point

    def unreachable(self, kernel: str, reason: str) -> None:
        usage_log.on_kernel()
        if _presets_for(kernel) or (kernel == COMPILED and any(each._presets for each in _in_force)):
            complain(kernel, reason)


_handler = _Presets()
_lock = threading.RLock()
_in_force: list[Applied] = []
_warned: set[str] = set()
usage_log = UsageLog()


def apply_presets(path: str | PathLike[str], strict: bool = False, usage: bool | Path = False) -> Applied:
    """`usage` may be a folder, for counts that `Tally.read` takes."""
    applied = Applied(read_presets(Path(path)), strict)
    if usage:
        usage_log.report_at_exit(applied._presets, usage if isinstance(usage, Path) else None)
    _change(lambda earlier: [*earlier, applied])
    return applied


def watch_kernels() -> None:
    """Has `usage_log.on_kernel` called, even if no preset is in force."""
    _change(lambda earlier: [*earlier, Applied([], strict=False)])


def complain(kernel: str, reason: str) -> None:
    """Says once that a launch runs as shipped. In strict mode, it does not run."""
    if any(preset.kernel == kernel for each in _in_force if each._strict for preset in each._presets):
        raise PresetError(f"the preset for {kernel} does not apply: {reason}")
    if (message := f"lowtune: {kernel} runs as shipped: {reason}") not in _warned:
        _warned.add(message)
        warnings.warn(message, PresetWarning, stacklevel=4)


def _change(edit: Callable[[list[Applied]], list[Applied]]) -> None:
    global _in_force
    with _lock:
        before, _in_force = _in_force, edit(_in_force)
        if _in_force != before:
            frontends.install(_handler) if _in_force else frontends.remove(_handler)


def _presets_for(kernel: str) -> list[Preset]:
    return [preset for applied in _in_force for preset in applied._presets if preset.kernel == kernel]


def _graph_presets(launched: Launchable) -> list[Preset]:
    """They go by the source, since another model may fuse the same kernel from other operators."""
    from lowtune.launch.identity import source_hash

    digest, name = source_hash(launched.kernel), launched.kernel.__name__
    presets = [preset for applied in _in_force for preset in applied._presets if preset.source_hash == digest]
    if not presets and _presets_for(name):
        complain(name, "it was not tuned as it is inside this compiled graph; tune the compiled program")
    return [] if launched.graph.refusal else presets
