"""What the user asked for, checked as far as it can be before their program runs."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lowtune.capture.extent import Extent
from lowtune.capture.program import capture_program
from lowtune.capture.recorder import is_wanted
from lowtune.capture.store import Capture, find_captures
from lowtune.cli.commands import as_command
from lowtune.cli.output import warn
from lowtune.files import unknown
from lowtune.launch.gpu import Gpu, current_gpu
from lowtune.lowering.errors import InputError
from lowtune.lowering.knobs.registry import all_knobs, find_knob, with_folded_knob
from lowtune.lowering.targets import Target, find_target
from lowtune.search.config import SearchConfig, load_config
from lowtune.search.space import Wishes

Words = Sequence[str] | None
_OWN_FLAGS = ("--json", "--set", "--space", "--trials", "--target", "--kernel", "--emit", "--exact", "--stop-after")


@dataclass(frozen=True)
class Request:
    source: list[str]
    # None where the source is a capture folder.
    command: list[str] | None
    patterns: list[str]
    target: Target
    # The GPU present, if it is of the target's architecture.
    gpu: Gpu | None
    config: SearchConfig
    wishes: Wishes
    # The same request for another GPU, on which the target and its config depend.
    on: Callable[[Gpu | None], "Request"]
    extent: Extent = field(default_factory=Extent)

    @classmethod
    def parse(
        cls,
        source: list[str],
        patterns: Words,
        target_name: str | None = None,
        sets: Words = None,
        spaces: Words = None,
        configs: Words = None,
        extent: Extent | None = None,
        **flags: object,
    ) -> "Request":
        is_folder = Path(source[0]).is_dir() and len(source) == 1
        if source[0].endswith(".py") and (flag := next((word for word in source if word in _OWN_FLAGS), None)):
            warn(f"{flag} comes after {source[0]}, so it goes to that script; lowtune's own flags go before it")
        command = None if is_folder else as_command(source)
        if is_folder and extent not in (None, Extent()):
            raise InputError(f"--skip, --stop-after and --capture-time need a program, and {source[0]} is a folder")

        def on(gpu: Gpu | None) -> Request:
            target = find_target(target_name if target_name is not None else gpu.arch if gpu else "h100")
            config = load_config(configs or (), target, **flags)
            # A broken file of the user's own knobs or reference should fail before their program runs.
            all_knobs()
            _ = config.reference_file
            wishes = _wishes(config, sets or (), spaces or ())
            usable = gpu if gpu and gpu.arch == target.arch else None
            return cls(source, command, list(patterns or ()), target, usable, config, wishes, on, extent or Extent())

        return on(current_gpu())

    @property
    def typed_source(self) -> str:
        is_bare = self.command is None or self.source[0].endswith(".py")
        return shlex.join(self.source if is_bare else ["--", *self.source])

    def captures(self, folder: Path) -> list[Capture]:
        """The source's launches. A program's are saved in `folder`."""
        if self.command is not None:
            return capture_program(self.command, folder, self.patterns, self.target, warn, self.extent)
        captures = find_captures(Path(self.source[0]))
        if not captures:
            raise InputError(f"{self.source[0]} holds no capture; `lowtune capture --out DIR PROGRAM` makes one")
        names = list(dict.fromkeys(capture.manifest.kernel for capture in captures))
        chosen = {name for name in names if is_wanted(name, self.patterns)}
        if not chosen:
            raise InputError(unknown("kernel", ", ".join(self.patterns), names))
        return [capture for capture in captures if capture.manifest.kernel in chosen]


def output_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {path} as the output folder: {error.strerror}") from None
    return path


def _wishes(config: SearchConfig, sets: Sequence[str], spaces: Sequence[str]) -> Wishes:
    """Flags override the config's file."""
    values: dict[str, list[object]] = {}
    pinned: set[str] = set()
    typed_spaces = {name: text.split(",") for name, text in _assignments("--space", spaces).items()}
    for searched, fixed in ((config.space, config.set), (typed_spaces, _assignments("--set", sets))):
        for name in {*map(_folded, searched)} & {*map(_folded, fixed)}:
            raise InputError(f"{name} is both set and searched; choose one")
        replaced = {*map(_folded, searched), *map(_folded, fixed)}
        values = {name: each for name, each in values.items() if _folded(name) not in replaced}
        values |= {name: list(each) for name, each in searched.items()}
        values |= {name: [value] for name, value in fixed.items()}
        pinned = pinned - searched.keys() | fixed.keys()
    # Names stay as written: WARP_SPECIALIZE may be a constexpr, and only the kernel can tell.
    return Wishes(values, frozenset(pinned & values.keys()), config.constraints)


def _folded(name: str) -> str:
    """Knobs are read in any letter case, but NUM_WARPS and NUM_STAGES are common names for constexprs."""
    knob = find_knob(with_folded_knob(name))
    return with_folded_knob(name) if knob and not knob.is_option else name


def _assignments(flag: str, words: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            example = "vector_width=64" + (",128" if flag == "--space" else "")
            raise InputError(f"{flag} takes NAME=VALUE, such as {example}, not '{word}'")
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice, as {found[name]} and as {value}")
    return found
