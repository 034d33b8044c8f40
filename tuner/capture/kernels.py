"""Pickles JIT functions by their source, so that a kernel outlives its file and needs none of its package."""

import ast
import contextlib
import dis
import importlib
import io
import linecache
import pickle
import re
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.triton_compat.functions import (
    ORIGINAL_LOCALS,
    JITCallable,
    compiled_source,
    declared_signature,
    is_tritons_own,
    jit_options,
    local_names,
    module_members,
    python_function,
    referenced_globals,
    restore_source,
    signature_globals,
    written_source,
)
from lowtune.lowering.triton_compat.generated import TERMS, terms_of

MAX_PICKLE_BYTES = 2**26
# Imported by name wherever they lie, as in a build from source.
_LIBRARIES = ("triton", "torch", "numpy", "lowtune", "cloudpickle")


@dataclass
class Bindings:
    """The values that a JIT function needs beside its source."""

    globals: dict[str, Any] = field(default_factory=dict)
    # Those of its Python function, such as the defaults.
    attributes: dict[str, Any] = field(default_factory=dict)


Scope = Callable[[Any], Bindings]


class KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, scope: Scope) -> None:
        super().__init__(file)
        self._scope = scope

    def reducer_override(self, obj: Any) -> Any:
        # No module is saved whole. Some of torch's are also of classes of their own, which cloudpickle does not know.
        if isinstance(obj, types.ModuleType) and obj.__name__ in sys.modules:
            return importlib.import_module, (obj.__name__,)
        if not isinstance(obj, JITCallable):
            return super().reducer_override(obj)
        if is_saved_by_name(obj):
            return getattr, (sys.modules[obj.__module__], obj.__name__)
        bindings, (file, first_line, lines) = self._scope(obj), written_source(obj)
        recipe = {
            "kind": next(kind for kind in type(obj).__mro__ if is_tritons_own(kind)),
            "file": file,
            "first_line": first_line,
            "lines": lines,
            "source": compiled_source(obj),
            "attributes": bindings.attributes,
            "options": jit_options(obj),
        }
        # Globals come as state, after the function exists, since they may refer back to it.
        return rebuild_function, (recipe,), bindings.globals, None, None, fill_globals


class ModulePart:
    """Unpickles as a module that has only the members that a kernel uses."""

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self.name, self.members = name, members

    def __reduce__(self) -> tuple[Any, ...]:
        return types.ModuleType, (self.name,), self.members


def bindings_of(function: Any, convert: Callable[[Any], Any] = lambda value: value) -> Bindings:
    """`convert` gives what is saved for each global and each default."""
    return Bindings(_portable_globals(function, convert), _portable_attributes(function, convert))


def _portable_attributes(function: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    python = python_function(function)
    result = {name: getattr(python, name) for name in ("__name__", "__qualname__", "__module__", "__annotations__")}
    result["__defaults__"] = tuple(map(convert, python.__defaults__ or ())) or None
    result["__kwdefaults__"] = {name: convert(each) for name, each in (python.__kwdefaults__ or {}).items()} or None
    # These decide which globals enter the source hash.
    result[ORIGINAL_LOCALS] = sorted(local_names(function))
    if terms := terms_of(function):
        result[TERMS] = terms
    if (signature := declared_signature(function)) is not None:
        parameters = [
            each if each.default is each.empty else each.replace(default=convert(each.default))
            for each in signature.parameters.values()
        ]
        result["__signature__"] = signature.replace(parameters=parameters)
    return result


def _portable_globals(function: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    used = referenced_globals(function) | module_members(function) | signature_globals(function)
    owners = {path.rpartition(".")[0] for path in used}
    result: dict[str, Any] = {}
    for path, value in sorted(used.items()):
        members, (*parents, name) = result, path.split(".")
        for parent in parents:
            members = members[parent].members
        members[name] = ModulePart(value.__name__, {}) if path in owners else convert(value)
    return result


def globals_of(function: Any) -> dict[str, Any]:
    """Those that a Python function, or one inside it, loads."""
    codes, names = [function.__code__], set[str]()
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        names |= {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}


def is_saved_by_name(value: Any) -> bool:
    """Whether a module, class or function is one that an installed package offers."""
    if isinstance(value, types.ModuleType):
        return value.__name__ in sys.modules and not _is_programs_own(value.__name__, value)
    if isinstance(value, JITCallable):
        return is_tritons_own(value) and getattr(sys.modules.get(value.__module__), value.__name__, None) is value
    found = home = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return value.__module__ == "builtins" or (found is value and is_saved_by_name(home))


def _is_programs_own(name: str, module: types.ModuleType) -> bool:
    file, package = vars(module).get("__file__"), name.partition(".")[0]
    if name in ("__main__", "__mp_main__"):
        return True
    if package in sys.stdlib_module_names or package in _LIBRARIES:
        return False
    # A namespace package has folders and no file, and a module that was made in memory has neither.
    return not re.search(r"/(site|dist)-packages/", str(file or vars(module).get("__path__")))


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_PICKLE_BYTES:
            raise LowtuneError(f"its hooks, heuristics or constexprs hold over {MAX_PICKLE_BYTES >> 20} MiB of data")
        return super().write(data)


@contextlib.contextmanager
def own_modules_by_value() -> Iterator[None]:
    """Pickles the program's own functions and classes whole. Their files may vanish, or run a job when imported."""
    # The program may have asked for some itself.
    left_alone = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is types.ModuleType
        and vars(module).get("__name__") == name
        and not {name, name.partition(".")[0]} & left_alone
        and vars(module).get("__file__")
        and _is_programs_own(name, module)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def dumps(value: object, persistent_id: Callable[[Any], Any] | None = None, scope: Scope = bindings_of) -> bytes:
    buffer = _BoundedBuffer()
    kind = type("Pickler", (KernelPickler,), {"persistent_id": staticmethod(persistent_id)} if persistent_id else {})
    kind(buffer, scope).dump(value)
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
