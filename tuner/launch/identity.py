"""Names a kernel by what it computes: its source, callees and global constants, but not its line numbers."""

import ast
import hashlib
import re
import types
from typing import Any

from lowtune.launch.settings import Plain, plain
from lowtune.lowering.internals import JITCallable, aggregate_members, jit_options


def source_hash(kernel: Any) -> str:
    return hashlib.sha256(repr(_contents(kernel, set())).encode()).hexdigest()[:16]


def name_of(value: Any) -> Plain:
    """A constexpr as plain data. One whose text hides its code or fields gets a digest of those."""
    value = value.value if type(value).__name__ == "constexpr" else value
    if isinstance(value, JITCallable):
        return f"{value.__name__} {source_hash(value)}"
    if isinstance(text := plain(value), str) and (_is_opaque(value) or aggregate_members(value)):
        return f"{getattr(value, '__name__', type(value).__name__)} {source_hash(value)}"
    return text


def is_tritons_own(function: Any) -> bool:
    return str(function.__module__).partition(".")[0] == "triton"


def referenced_globals(function: Any) -> dict[str, Any]:
    """The globals and closure variables that the source names."""
    scope = function.get_capture_scope()
    names = {node.id for node in ast.walk(function.parse()) if isinstance(node, ast.Name)}
    local = set(function.fn.__code__.co_varnames) | set(function.fn.__code__.co_cellvars)
    return {name: scope[name] for name in sorted(names - local) if name in scope}


def module_members(function: Any) -> dict[str, Any]:
    """What the source reaches through modules other than Triton's, by dotted name."""
    scope = referenced_globals(function)
    nodes = [node for node in ast.walk(function.parse()) if isinstance(node, ast.Attribute)]
    return {ast.unparse(node): member for node in nodes if (member := _module_member(node, scope)) is not None}


def _contents(value: Any, seen: set[int]) -> object:
    if type(value).__name__ == "constexpr":
        return _contents(value.value, seen)
    if isinstance(value, tuple):
        return [_contents(member, seen) for member in value]
    if not isinstance(value, JITCallable):
        return _object_contents(value, seen)
    if id(value) in seen or is_tritons_own(value):
        return value.__name__
    seen.add(id(value))
    used = referenced_globals(value) | module_members(value)
    defaults = value.fn.__defaults__ or ()
    named = {name: _contents(each, seen) for name, each in used.items()}
    return value.src, jit_options(value), _contents(defaults, seen), named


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


def _module_member(node: ast.expr, scope: dict[str, Any]) -> Any:
    """What `helpers.scale` stands for, where `helpers` is a module other than Triton's."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if not isinstance(node, ast.Attribute):
        return None
    owner = _module_member(node.value, scope)
    is_foreign_module = isinstance(owner, types.ModuleType) and owner.__name__.partition(".")[0] != "triton"
    return getattr(owner, node.attr, None) if is_foreign_module else None
