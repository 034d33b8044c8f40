"""Changes to the program's process that last for a `with` block, since `lowtune.tune` must take them all back."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

# Python cannot unregister a fork hook, so one stands for all.
_fork_hooks: list[Callable[[], None]] = []
os.register_at_fork(after_in_child=lambda: [hook() for hook in _fork_hooks])


@contextlib.contextmanager
def wrapped(owner: object, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Calls of the owner's function go to `around`, which gets the original and then the arguments.

    Whoever has imported or wrapped the stand-in meanwhile keeps it, and it then only calls the original.
    """
    original, is_own, is_active = getattr(owner, name), name in vars(owner), True

    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if is_active else original(*args, **kwargs)

    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        is_active = False
        if vars(owner).get(name) is stand_in:
            setattr(owner, name, original) if is_own else delattr(owner, name)


@contextlib.contextmanager
def after_fork(hook: Callable[[], None]) -> Iterator[None]:
    """It is called in the child."""
    _fork_hooks.append(hook)
    try:
        yield
    finally:
        _fork_hooks.remove(hook)
