"""What the user asked for, checked as far as it can be before their program runs. It imports no torch."""

import contextlib
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lowtune.capture.extent import Extent
from lowtune.config import Overrides, SearchConfig, load_config, read_overrides
from lowtune.lowering.errors import InputError
from lowtune.lowering.knobs.registry import all_knobs
from lowtune.lowering.targets import DEFAULT_MODEL, Target, find_target
from lowtune.observer import SILENT, Observer
from lowtune.session.called import Called, Work, called
from lowtune.startup.commands import as_command, without_arguments
from lowtune.startup.watched import Watched, watched

if TYPE_CHECKING:
    from lowtune.launch.gpu import Gpu

Words = Sequence[str] | None


@dataclass(frozen=True)
class Request:
    source: list[str]
    # None where the source is a capture folder, and empty where it is `work`.
    command: list[str] | None
    patterns: list[str]
    target: Target
    # The GPU present, if it is of the target's architecture.
    gpu: "Gpu | None"
    config: SearchConfig
    overrides: Overrides
    # The same request for another GPU, on which the target and its config depend.
    on: Callable[["Gpu | None"], "Request"]
    extent: Extent = field(default_factory=Extent)
    observer: Observer = SILENT
    work: Work | None = None
    is_draft: bool = False

    @classmethod
    def draft(
        cls,
        source: list[str],
        patterns: Words,
        target_name: str | None = None,
        sets: Words = None,
        spaces: Words = None,
        configs: Words = None,
        extent: Extent | None = None,
        *,
        is_command: bool = False,
        observer: Observer = SILENT,
        work: Work | None = None,
        **flags: object,
    ) -> "Request":
        """`source` is a capture folder or a program. `flags` are a search config's keys, and None leaves one alone.

        With `work`, the source is only a name. Looking for the GPU takes seconds, so that is left to `placed`.
        """
        # Opening a capture runs its code, so a command is never taken for one.
        is_folder = not (is_command or work) and len(source) == 1 and Path(source[0]).is_dir()
        command = None if is_folder else [] if work else as_command(source)
        if is_folder and extent not in (None, Extent()):
            raise InputError(
                f"--skip, and the flags that start or stop a capture, need a program, and {source[0]} is a folder"
            )

        def on(gpu: "Gpu | None") -> Request:
            target = find_target(target_name if target_name is not None else gpu.arch if gpu else DEFAULT_MODEL)
            config = load_config(configs or (), target, **flags)
            # A broken file of the user's own knobs or reference should fail before their program runs.
            all_knobs()
            _ = config.reference_file
            overrides = read_overrides(config, sets or (), spaces or ())
            usable = gpu if gpu and gpu.arch == target.arch else None
            target = usable.target if usable else target
            launches = source, command, list(patterns or ())
            return cls(*launches, target, usable, config, overrides, on, extent or Extent(), observer, work)

        return replace(on(None), is_draft=True)

    def placed(self) -> "Request":
        from lowtune.launch.gpu import current_gpu

        return self.on(current_gpu()) if self.is_draft else self

    @property
    def typed_source(self) -> str:
        """For the terminal only: a program's arguments may hold secrets."""
        return self._spelled(self.source)

    @property
    def stored_source(self) -> str:
        """For files: the program and its script, with `...` in place of their arguments."""
        return self._spelled(without_arguments(self.source))

    def _spelled(self, words: list[str]) -> str:
        is_bare = self.command is None or self.source[0].endswith(".py")
        return shlex.join(words if is_bare else ["--", *words])

    def started(self, folder: Path) -> contextlib.AbstractContextManager[Watched | Called | None]:
        """The source's program, under way. Its launches are saved in `folder`."""
        if self.work:
            return called(self.work, folder, self.patterns, self.target)
        if self.command is None:
            return contextlib.nullcontext()
        return watched(self.command, folder, self.patterns, self.extent)


def output_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {path} as the output folder: {error.strerror}") from None
    return path
