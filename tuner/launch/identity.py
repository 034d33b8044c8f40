"""Names a kernel by what it computes: its source, callees and global constants, but not its line numbers."""

import hashlib
import re
import types
from typing import Any

from lowtune.launch.settings import Plain, plain
from lowtune.lowering.triton_compat.functions import (
    JITCallable,
    aggregate_members,
    compiled_source,
    is_tritons_own,
    jit_options,
    module_members,
    python_function,
    referenced_globals,
    unwrapped,
)
from lowtune.lowering.triton_compat.generated import terms_of


def source_hash(kernel: Any) -> str:
    return hashlib.sha256(repr(_contents(kernel, set())).encode()).hexdigest()[:16]


def name_of(value: Any) -> Plain:
    """A constexpr as plain data. One whose text hides its code or fields gets a digest of those."""
    value = unwrapped(value)
    if isinstance(value, JITCallable):
        return f"{value.__name__} {source_hash(value)}"
    if isinstance(text := plain(value), str) and (_is_opaque(value) or aggregate_members(value)):
        return f"{getattr(value, '__name__', type(value).__name__)} {source_hash(value)}"
    return text


def _contents(value: Any, seen: set[int]) -> object:
    value = unwrapped(value)
    if isinstance(value, tuple):
        return [_contents(member, seen) for member in value]
    if not isinstance(value, JITCallable):
        return _object_contents(value, seen)
    if id(value) in seen or is_tritons_own(value):
        return value.__name__
    seen.add(id(value))
    used = referenced_globals(value) | module_members(value)
    defaults = python_function(value).__defaults__ or ()
    named = {name: _contents(each, seen) for name, each in used.items()}
    if terms := terms_of(value):
        # A generator numbers its kernels in each graph anew.
        settled = terms["signature"], sorted(terms["attributes"].items()), terms["constants"], terms["flavour"]
        return compiled_source(value).partition("(")[2], settled, named
    return compiled_source(value), jit_options(value), _contents(defaults, seen), named


def _object_contents(value: Any, seen: set[int]) -> object:
    members = aggregate_members(value)
    if not members and isinstance(value, types.ModuleType | types.FunctionType | type):
        return value.__name__
    if not members and not _is_opaque(value):
        return str(value)
    if id(value) in seen:
        return type(value).__name__
    seen.add(id(value))
    if isinstance(value, list | dict):
        members = dict(value if isinstance(value, dict) else enumerate(value))
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
    members = members or slots | getattr(value, "__dict__", {})
    return type(value).__name__, {str(name): _contents(member, seen) for name, member in members.items()}


def _is_opaque(value: Any) -> bool:
    return not isinstance(value, str) and bool(re.search(r"JITFunction\(| at 0x", str(value)))
