"""The user's own function for what a kernel should compute."""

import contextlib
import functools
import hashlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from lowtune.files import unknown
from lowtune.launch.arguments import tensors
from lowtune.lowering.errors import InputError, LowtuneError


@dataclass(frozen=True)
class ReferenceFile:
    path: Path
    # With none, each kernel takes the function of its own name, if there is one.
    function: str | None
    digest: str

    @classmethod
    def parse(cls, written: str) -> Self:
        """From `FILE.py` or `FILE.py:FUNCTION`. The file is run, so that a broken one fails at once."""
        file, function = (written, None) if Path(written).is_file() or ":" not in written else written.rsplit(":", 1)
        if not Path(file).is_file():
            raise InputError(f"no such reference file: {file}; give FILE.py or FILE.py:FUNCTION")
        found = cls(Path(file).resolve(), function, hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16])
        if function not in (None, *(names := _functions(found.path))):
            raise InputError(f"{file}: {unknown('function', str(function), names)}")
        return found

    def function_for(self, kernel: str) -> Callable[..., Any] | None:
        return _functions(self.path).get(self.function or kernel)


def run_reference(function: Callable[..., Any], arguments: Mapping[str, Any], written: frozenset[str]) -> None:
    """Leaves the function's answer in the arguments, whether it writes them or returns values."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    try:
        with torch.no_grad():
            answer = function(**{name: value for name, value in arguments.items() if takes_all or name in parameters})
    except Exception as error:
        raise LowtuneError(
            f"the reference failed: {type(error).__name__}: {error}. It may take any of {', '.join(arguments)}"
        ) from None
    outputs = {name: tensor for name, tensor in tensors(arguments).items() if name in written}
    if isinstance(answer, torch.Tensor) and len(outputs) == 1:
        answer = dict.fromkeys(outputs, answer)
    if answer is None:
        return
    if not isinstance(answer, Mapping) or not answer.keys() <= outputs.keys():
        raise LowtuneError(f"the reference must return nothing, or a dict with tensors for any of {', '.join(outputs)}")
    for name, value in answer.items():
        if not isinstance(value, torch.Tensor):
            raise LowtuneError(f"the reference gives {name} a {type(value).__name__}, not a tensor")
        output = outputs[name]
        if value.numel() != output.numel() or (value.dim() == output.dim() and value.shape != output.shape):
            raise LowtuneError(f"the reference gives {name} the shape {[*value.shape]}, not {[*output.shape]}")
        # The value may be a view of the output itself.
        output.copy_(value.reshape(output.shape).clone())


@functools.cache
def _functions(path: Path) -> dict[str, Callable[..., Any]]:
    sys.path.append(str(path.parent))
    try:
        # Standard output may hold our JSON.
        with contextlib.redirect_stdout(sys.stderr):
            scope = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"the reference file {path} failed: {type(error).__name__}: {error}") from None
    return {
        name: value for name, value in scope.items() if inspect.isroutine(value) or isinstance(value, functools.partial)
    }
