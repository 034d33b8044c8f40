"""Reads YAML that people write, writes files whole or not at all, and keeps scratch folders."""

import contextlib
import difflib
import fcntl
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import ValidationError

from lowtune.lowering.errors import InputError

MAX_YAML_MIB = 1
MAX_YAML_DEPTH = 20
SCRATCH_PREFIX = ".lowtune-scratch-"
# A folder this new may not be locked yet.
GRACE_SECONDS = 10
# Only a thousands separator explains the last zero. Python never writes such a number.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d\d0")


def folded_keys(data: Any, known: Collection[str]) -> Any:
    """Keys are read in any letter case, and unknown ones are errors."""
    if not isinstance(data, dict):
        return data
    folded = {str(key).strip().lower(): value for key, value in data.items()}
    if len(folded) < len(data):
        raise ValueError("a key is given twice, in different letter case")
    for key in (key for key in folded if key not in known):
        raise ValueError(unknown("key", key, known))
    return folded


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    names = list(choices)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" (did you mean '{close[0]}'?)" if close else ""
    return f"unknown {kind} '{name}'{hint}; choose from {', '.join(names)}"


class AmbiguousNumber(str):
    """An unquoted `1.000` or `3.600`. YAML makes 1 and 3.6 of them, but many people write thousands so."""


def unambiguous(value: object) -> object:
    """Raises `ValueError` for a number that is written with a comma, or perhaps with a thousands separator."""
    if isinstance(value, str) and _AMBIGUOUS.fullmatch(text := value.strip()):
        raise ValueError(f"'{text}' is ambiguous; write {text.replace('.', '')} or {float(text):g}")
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]{1,20}(,[\d.]{1,20}){1,6}([eE][-+]?\d{1,3})?", value):
        raise ValueError(f"'{value}' has a comma; write a decimal point, and no thousands separator")
    return value


class _Loader(yaml.CSafeLoader):
    """Refuses what PyYAML would let through silently."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
            # A kernel's argument may be called N, on or y.
            key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: Any) -> int:
        if not re.fullmatch(r"[-+]?(0|[1-9][0-9_]{0,30})", node.value):
            problem = f"'{node.value[:40]}' is ambiguous; write a plain decimal number, or quote it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return int(node.value.replace("_", ""))

    def construct_fraction(self, node: Any) -> float | AmbiguousNumber:
        if ":" in node.value:
            return self.construct_decimal(node)
        return AmbiguousNumber(node.value) if _AMBIGUOUS.fullmatch(node.value) else self.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_fraction)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> Any:
        # One key to a line, so that a change shows as such in a review.
        return super().represent_mapping(tag, mapping, flow_style=False)


def _check_structure(content: bytes) -> None:
    """Stops early at what would take very long to build."""
    depth = 0
    for event in yaml.parse(content, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        mark: Any = event.start_mark
        if isinstance(event, yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases (*name) are not supported", problem_mark=mark)
        if depth > MAX_YAML_DEPTH:
            problem = f"nested deeper than {MAX_YAML_DEPTH} levels"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def read_yaml(path: Path, limit_mib: int = MAX_YAML_MIB) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(limit_mib * 2**20 + 1)
        if len(content) > limit_mib * 2**20:
            raise InputError(f"{path} is larger than the limit of {limit_mib} MiB for such a YAML file")
        _check_structure(content)
        data = yaml.load(content, _Loader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The end of the file counts as a line of its own.
        line = f", line {min(error.problem_mark.line + 1, len(content.splitlines()))}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: broken YAML: {error.problem}{_invisible_cause(content)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: broken YAML, or not UTF-8: {str(error).splitlines()[0]}") from None
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold `key: value` lines, but is {'empty' if data is None else 'something else'}")
    return data


def _invisible_cause(content: bytes) -> str:
    """What the parser's message does not name, and an editor does not show."""
    for cause, pattern in (
        ("is indented with a tab", rb"(?m)^ *\t"),
        ("has a no-break space", rb"(?m)(:|^ *)\xc2\xa0"),
    ):
        if found := re.search(pattern, content):
            return f"; line {len(content[: found.end()].splitlines())} {cause}, where YAML needs plain spaces"
    return ""


def explained(error: ValidationError, origin: object) -> InputError:
    """The first fault in a document, with its place."""
    first = error.errors()[0]
    # For a choice of types, pydantic names the first type as if it were a key.
    is_choice = first["loc"][-1:] in (("bool",), ("int",))
    keys = first["loc"][: -1 if is_choice else None]
    message = "must be one number or word" if is_choice else first["msg"].removeprefix("Value error, ")
    line = f", line {_line_of(origin, keys)}" if isinstance(origin, Path) and origin.suffix != ".json" and keys else ""
    return InputError(f"{origin}{line}: {'.'.join(map(str, keys)) + ': ' if keys else ''}{message}")


def _line_of(path: Path, keys: Sequence[int | str]) -> int:
    """Of the value, or of the nearest one around it if it is missing."""
    node = yaml.compose(path.read_bytes(), _Loader)
    for key in keys:
        if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
            node = node.value[key]
        elif isinstance(node, yaml.MappingNode):
            node = next((value for name, value in node.value if str(name.value).lower() == str(key).lower()), node)
    return int(node.start_mark.line) + 1 if node else 1


def check_format(data: dict[str, Any], supported: int, origin: object) -> None:
    found = next((value for key, value in data.items() if key.lower() == "format"), None)
    if found is None:
        raise InputError(f"{origin} has no `format` key, so lowtune did not write it")
    if str(found) != str(supported):
        raise InputError(f"{origin} has format {found}, and this lowtune reads format {supported}; upgrade lowtune")


def reread_yaml(text: str) -> Any:
    """What `read_yaml` would make of a file with this text."""
    return yaml.load(text, _Loader)


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True)


def write_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch(mode)
        with temporary.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name).strip("-.")[:100]


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Under `parent`, or else in the system's temporary folder."""
    parent = parent or Path(tempfile.gettempdir())
    for folder in parent.glob(f"{SCRATCH_PREFIX}*"):
        # It may be in use, or another user's.
        with contextlib.suppress(OSError), _locked(folder):
            if time.time() - folder.stat().st_mtime > GRACE_SECONDS:
                shutil.rmtree(folder)
    with (
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        _locked(Path(name), wait=True),
    ):
        yield Path(name)


@contextlib.contextmanager
def _locked(folder: Path, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
