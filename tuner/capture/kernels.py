"""Pickles JIT functions by their source, so that a kernel outlives its file and needs none of its package."""

import ast
import contextlib
import importlib
import io
import linecache
import pickle
import re
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from lowtune.launch.identity import is_tritons_own, module_members, referenced_globals
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.internals import JITCallable, jit_options, restore_source

MAX_PICKLE_BYTES = 2**26
# Imported by name wherever they lie, as in a build from source.
_LIBRARIES = ("triton", "torch", "numpy", "lowtune", "cloudpickle")


class KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        # Some of torch's modules are of classes of their own, which cloudpickle does not know.
        if type(obj) is not types.ModuleType and isinstance(obj, types.ModuleType) and obj.__name__ in sys.modules:
            return importlib.import_module, (obj.__name__,)
        if not isinstance(obj, JITCallable):
            return super().reducer_override(obj)
        home, name = sys.modules.get(obj.__module__), obj.__name__
        if is_tritons_own(obj) and getattr(home, name, None) is obj:
            return getattr, (home, name)
        function = obj.fn
        attributes = ("__name__", "__qualname__", "__module__", "__annotations__", "__defaults__", "__kwdefaults__")
        recipe = {
            "kind": next(kind for kind in type(obj).__mro__ if is_tritons_own(kind)),
            "file": function.__code__.co_filename,
            "first_line": obj.starting_line_number,
            "lines": obj.raw_src,
            "source": obj.src,
            "attributes": {name: getattr(function, name) for name in attributes},
            "options": jit_options(obj),
        }
        # Globals come as state, after the function exists, since they may refer back to it.
        return rebuild_function, (recipe,), _portable_globals(obj), None, None, fill_globals


class _ModulePart:
    """Unpickles as a module that has only the members that a kernel uses."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.members: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return types.ModuleType, (self.name,), self.members


def _portable_globals(function: Any) -> dict[str, Any]:
    scope = referenced_globals(function)
    for path, member in sorted(module_members(function).items()):
        members, (*owners, last) = scope, path.split(".")
        for owner in owners:
            if not isinstance(members[owner], _ModulePart):
                members[owner] = _ModulePart(members[owner].__name__)
            members = members[owner].members
        members[last] = member
    return scope


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_PICKLE_BYTES:
            raise LowtuneError(f"its hooks, heuristics or constexprs hold over {MAX_PICKLE_BYTES >> 20} MiB of data")
        return super().write(data)


@contextlib.contextmanager
def own_modules_by_value() -> Iterator[None]:
    """Pickles the program's own functions and classes whole. Their files may vanish, or run a job when imported."""
    # The program may have asked for some itself.
    left_alone = {*sys.stdlib_module_names, *_LIBRARIES, *cloudpickle.list_registry_pickle_by_value()}
    own = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is types.ModuleType
        and vars(module).get("__name__") == name
        and not {name, name.partition(".")[0]} & left_alone
        and (file := vars(module).get("__file__"))
        and not re.search(r"/(site|dist)-packages/", str(file))
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def dumps(value: object, persistent_id: Callable[[Any], Any] | None = None) -> bytes:
    buffer = _BoundedBuffer()
    kind = type("Pickler", (KernelPickler,), {"persistent_id": staticmethod(persistent_id)} if persistent_id else {})
    kind(buffer).dump(value)
    return buffer.getvalue()


def loads(data: bytes, persistent_load: Callable[[Any], Any]) -> Any:
    kind = type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(persistent_load)})
    return kind(io.BytesIO(data)).load()


# Stored captures name the next two functions: they keep their names, module and arguments.
def rebuild_function(recipe: dict[str, Any]) -> Any:
    file, first_line = recipe["file"], recipe["first_line"]
    tree = ast.parse(textwrap.dedent(recipe["source"]))
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    # These were evaluated in a scope that is gone; their values come with the attributes.
    definition.returns = None
    definition.args.defaults = []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    scope: dict[str, Any] = {}
    exec(compile(tree, file, "exec"), scope)
    function = scope.pop(definition.name)
    function.__code__ = function.__code__.replace(co_firstlineno=first_line)
    for name, value in recipe["attributes"].items():
        setattr(function, name, value)
    # Triton reads the source through `inspect`, which reads it from this cache.
    linecache.cache[file] = (0, None, ["\n"] * (first_line - 1) + recipe["lines"], file)
    try:
        rebuilt = recipe["kind"](function, **recipe["options"])
    finally:
        del linecache.cache[file]
    restore_source(rebuilt, recipe["source"])
    return rebuilt


def fill_globals(function: Any, scope: dict[str, Any]) -> None:
    function.__globals__.update(scope)
