"""The arguments of `lowtune.tune`, as plain values for another process. That one checks what they mean."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lowtune.lowering.errors import InputError
from lowtune.lowering.triton_compat.autotuners import unwrap

EXAMPLE = "such as `lambda: kernel[grid](x, y)`"


@dataclass(frozen=True)
class Order:
    # The script that reports name as the program.
    source: str
    out: Path
    patterns: list[str]
    target: str | None
    # The values of `--config`, and a search config's keys.
    configs: list[str]
    keys: dict[str, Any]

    @classmethod
    def of(cls, work: object, out: object, kernel: object, target: object, config: Mapping[str, object]) -> Self:
        _check_work(work)
        if not isinstance(folder := _plain("out", out), str) or not folder or "\0" in folder:
            raise InputError(f"`out` must be a folder's path, not {out!r}")
        if not isinstance(target, str | None):
            raise InputError(f"`target` must be a name, such as 'h100', not {target!r}")
        kernels = kernel if isinstance(kernel, list | tuple) else [] if kernel is None else [kernel]
        patterns = _words("kernel", [getattr(unwrap(each)[1], "__name__", each) for each in kernels])
        keys = {name: _plain(name, value) for name, value in config.items()}
        configs = _words("config", keys.pop("config", None))
        # `work` may change the current folder.
        return cls(_script_of(work), Path(folder).absolute(), patterns, target, configs, keys)


def _check_work(work: object) -> None:
    if unwrap(work)[1] is not None:
        raise InputError(f"`work` is a kernel; give a function that launches it, {EXAMPLE}")
    if not callable(work):
        raise InputError(f"`work` must be a function that launches kernels, {EXAMPLE}, not a {type(work).__name__}")
    if inspect.iscoroutinefunction(work) or inspect.isgeneratorfunction(work) or inspect.isasyncgenfunction(work):
        raise InputError(f"`work` must launch its kernels when it is called, with no `async` or `yield`, {EXAMPLE}")
    try:
        inspect.signature(work, follow_wrapped=False).bind()
    except TypeError as error:
        raise InputError(f"`work` is called with no arguments ({error}); wrap it in a function, {EXAMPLE}") from None
    except ValueError:
        # A built-in function may not tell its signature.
        pass


def _script_of(work: object) -> str:
    """A notebook's cell has none."""
    file = getattr(work, "__globals__", {}).get("__file__")
    return os.path.relpath(file) if isinstance(file, str) and file.endswith(".py") else "YOUR_PROGRAM.py"


def _words(name: str, given: object) -> list[str]:
    words: list[Any] = given if isinstance(given, list) else [] if given is None else [given]
    for word in (word for word in words if not isinstance(word, str)):
        raise InputError(f"`{name}` must be a name or a list of names, not a {type(word).__name__}")
    return words


def _plain(name: str, value: Any) -> Any:
    """What a config's file could hold."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(name, each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(name, each) for each in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(name, value.tolist())
    wanted = "'FILE.py' or 'FILE.py:FUNCTION'" if name == "reference" else "numbers, strings, lists or dictionaries"
    raise InputError(f"`{name}` takes {wanted}, not a {type(value).__name__}")
