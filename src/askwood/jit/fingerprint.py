"""A hash of everything outside libraries that a kernel's machine code depends on.

It is computed from live objects, not from source files: the kernel's bytecode, and recursively each
function, class and constant that the bytecode or the argument types refer to. Re-exports and
callees in other modules are therefore covered, and an edit to a comment or to unrelated code
invalidates nothing.
"""

import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import extending, types

# Code registered with these is linked into a kernel without being named in its bytecode.
_REGISTRATION_DECORATORS = (extending.overload, extending.lower_builtin, extending.register_model)

# Their code is identified by name; the cache key has the versions of Python and Numba.
_LIBRARY_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy", "scipy"}

type _Definition = FunctionType | type


def compute_fingerprint(*roots: object) -> str:
    """Return a SHA-256 hex digest of `roots` and of every definition that they reach."""
    definitions: list[_Definition] = []
    digest = hashlib.sha256(_describe_value(roots, definitions).encode())
    visited = set()
    for definition in definitions:  # grows during iteration: a breadth-first traversal
        if definition not in visited:
            visited.add(definition)
            description, dependencies = _describe_definition(definition)
            digest.update(description.encode())
            definitions += dependencies
    return digest.hexdigest()


def _is_library_module(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARY_PACKAGES


def _describe_value(value: Any, definitions: list[_Definition]) -> str:
    """Describe `value` without memory addresses, appending its definitions to the list."""
    describe = functools.partial(_describe_value, definitions=definitions)
    match value:
        case None | bool() | int() | float() | str() | bytes() | np.generic() | np.dtype():
            return repr(value)
        case tuple() | list():
            return f"({','.join(map(describe, value))})"
        case dict():
            return describe(list(value.items()))
        case frozenset() | set():
            return describe(sorted(value, key=repr))
        case np.ndarray():
            return describe((value.dtype, value.shape, value.tobytes()))
        case ModuleType():
            return value.__name__
        case CodeType():
            names = (value.co_names, value.co_varnames)
            constants = value.co_consts[bool(value.co_flags & inspect.CO_HAS_DOCSTRING) :]
            return describe((value.co_code, names, constants))
        case types.Type():
            classes = [member for member in vars(value).values() if isinstance(member, type)]
            return describe((str(value), classes, getattr(value, "types", ())))
        case FunctionType() | type() if not _is_library_module(value.__module__):
            definitions.append(value)
            return f"{value.__module__}.{value.__qualname__}"
        case object(__wrapped__=wrapped):  # a Numba dispatcher or intrinsic
            return describe(wrapped)
        case object(__metadata__=metadata):  # `Annotated`, as in the array fields of a struct
            return describe(metadata)
        case object(__qualname__=name):
            return name
        case _:
            return repr(value)


@functools.cache
def _describe_definition(definition: _Definition) -> tuple[str, list[_Definition]]:
    """Return the description of one function or class, and the definitions that it refers to."""
    parts: list[Any] = [_list_registered_definitions(definition.__module__)]
    if isinstance(definition, FunctionType):
        parts += [
            definition.__code__,
            definition.__defaults__,
            vars(definition),
            [cell.cell_contents for cell in definition.__closure__ or ()],
            _list_referenced_globals(definition),
        ]
    elif issubclass(definition, enum.Enum):
        parts += [(member.name, member.value) for member in definition]
    elif issubclass(definition, tuple):
        parts += [getattr(definition, "_fields", ()), getattr(definition, "_field_defaults", {})]
    else:
        methods = [member for member in vars(definition).values() if inspect.isroutine(member)]
        parts += [definition.__bases__, inspect.get_annotations(definition), methods]
    dependencies: list[_Definition] = []
    return _describe_value(parts, dependencies), dependencies


def _list_referenced_globals(function: FunctionType) -> list[Any]:
    """List the globals that `function` names, and the attributes that it may read from modules."""
    names = list(_iterate_names(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    namespaces = [
        vars(value)
        for value in values
        if isinstance(value, ModuleType) and not _is_library_module(value.__name__)
    ]
    return values + [members[name] for members in namespaces for name in names if name in members]


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


@functools.cache
def _list_registered_definitions(module_name: str) -> list[_Definition]:
    """List all functions and classes of a module that registers Numba extensions, else none."""
    members = list(vars(sys.modules[module_name]).values())
    if not any(member is decorator for member in members for decorator in _REGISTRATION_DECORATORS):
        return []
    return [
        member
        for member in members
        if isinstance(member, FunctionType | type) and member.__module__ == module_name
    ]
