"""The only code that knows how a program launches its kernels. Capture and presets both come in through `install`."""

import threading

from lowtune.frontends.inductor import Inductor
from lowtune.frontends.interface import Frontend, Handler
from lowtune.frontends.triton_jit import TritonJit

FRONTENDS: tuple[type[Frontend], ...] = (TritonJit, Inductor)

_lock = threading.RLock()
# By whether it captures. A capture has the launches, and the other gets them back afterwards.
_handlers: dict[bool, Handler] = {}
_installed: list[Frontend] = []


def install(handler: Handler) -> None:
    """Sends this process's later launches to the handler, in place of any other. Only a capture is never replaced."""
    with _lock:
        if handler.captures and is_capturing():
            return
        _handlers[handler.captures] = handler
        if handler is _in_charge():
            _reinstall()


def remove(handler: Handler) -> None:
    """With no handler left, Triton and torch are as they were."""
    with _lock:
        was_in_charge = handler is _in_charge()
        if _handlers.get(handler.captures) is handler:
            del _handlers[handler.captures]
        if was_in_charge:
            _reinstall()


def is_capturing() -> bool:
    return True in _handlers


def _in_charge() -> Handler | None:
    return _handlers.get(True) or _handlers.get(False)


def _reinstall() -> None:
    while _installed:
        _installed.pop().remove()
    if handler := _in_charge():
        _installed.extend(kind(handler) for kind in FRONTENDS)
