"""Runs the user's own function for what a kernel should compute."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lowtune.launch.arguments import tensors
from lowtune.lowering.errors import LowtuneError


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
