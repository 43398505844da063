"""A hash of a Python object that is the same in every process, and covers the user's own code.

A pickle is neither. It holds ids, file names, padding and sets in any order, and only the names of
functions that can be imported. This follows the same protocol, but without those faults.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, range, type(...))
#: An address, and the times that a search took.
_PASSING = {"_stop_words_id", "cv_results_", "refit_time_"}
#: Python's own notes on a class.
_OF_CLASSES = {
    *("__abstractmethods__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
    *("__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"),
    *("__static_attributes__", "_abc_impl"),
}


def fingerprint(value: object) -> str:
    return _Hasher().digest(value).hex()


class _Hasher:
    def __init__(self) -> None:
        #: By id, each object and its hash. Holding the object keeps its id from being used again.
        self._known: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"itself"
            digest = hashlib.sha256()
            for part in self._parts(value):
                digest.update(part)
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def _of_all(self, *values: object) -> Iterable[bytes]:
        return map(self.digest, values)

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (bytes, bytearray):
            return [b"bytes", value]
        if kind in (list, tuple):
            return self._of_all(kind.__name__, *value)
        if kind in (set, frozenset):
            return [b"set", *sorted(self._of_all(*value))]
        if kind in (dict, types.MappingProxyType):
            items = (item for item in value.items() if item[0] not in _PASSING)
            return self._of_all("dict", *items)
        if isinstance(value, np.ndarray) and kind is not np.ma.MaskedArray:
            return self._array_parts(np.asarray(value))
        if isinstance(value, types.CodeType):
            names = (value.co_names, value.co_varnames, value.co_freevars)
            return self._of_all(value.co_code, value.co_consts, names)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, types.ModuleType):
            return self._of_all(value.__name__, _source_hash(getattr(value, "__file__", None)))
        if isinstance(value, property):
            return self._of_all(value.fget, value.fset)
        if isinstance(value, functools.cached_property):
            return self._of_all(value.func)
        if isinstance(value, types.MethodType):
            return self._of_all(value.__func__, value.__self__)
        if "__wrapped__" in dir(kind) or kind.__name__ == "_lru_cache_wrapper":
            return self._of_all(kind.__name__, value.__wrapped__)
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return self._tensor_parts(value)
        return self._object_parts(value)

    def _array_parts(self, array: Any) -> Iterable[Any]:
        if {"left_child", "missing_go_to_left"} <= set(array.dtype.names or ()):
            array = array.copy()  # scikit-learn 1.3 never writes this field of a leaf.
            array["missing_go_to_left"][array["left_child"] < 0] = 0
        if array.dtype.names:  # The padding between their fields is never written.
            return self._of_all(*((name, array[name]) for name in array.dtype.names))
        if array.dtype.kind in "OT":
            return self._of_all(array.shape, array.ravel().tolist())
        return [self.digest((array.dtype.str, array.shape)), array.tobytes()]

    def _tensor_parts(self, tensor: Any) -> Iterable[bytes]:
        plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        content = plain.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
        return self._of_all(str(tensor.dtype), tuple(tensor.shape), content.numpy())

    def _function_parts(self, function: types.FunctionType) -> Iterator[bytes]:
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                yield self.digest(cell.cell_contents)
        file = function.__code__.co_filename
        if _is_installed(file):
            yield from self._of_all(function.__qualname__, _source_hash(file))
            return
        yield from self._of_all(function.__code__, function.__defaults__, function.__kwdefaults__)
        instructions = list(_instructions(function.__code__))
        names = {step.argval for step in instructions if step.opcode in dis.hasname}
        for step in instructions:
            if step.opname == "IMPORT_NAME":
                yield self.digest(_imported_source(step.argval))
            elif step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                used = function.__globals__[step.argval]
                yield self.digest(_used_parts(used, names, set()))

    def _class_parts(self, kind: type) -> Iterable[bytes]:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        is_built_in = file is None and kind.__module__.partition(".")[0] != "__main__"
        methods = (
            member for member in vars(kind).values() if isinstance(member, types.FunctionType)
        )
        has_own_code = any(not _is_installed(method.__code__.co_filename) for method in methods)
        if (file and _is_installed(file)) or (is_built_in and not has_own_code):
            return self._of_all(kind.__module__, kind.__qualname__, _source_hash(file))
        members = sorted(item for item in vars(kind).items() if item[0] not in _OF_CLASSES)
        return self._of_all(kind.__name__, kind.__bases__, members)

    def _object_parts(self, value: Any) -> Iterable[bytes]:
        reduce = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # A module of the user's may hold a lock or a connection.
            return self._of_all(type(value))
        if isinstance(reduced, str):
            return self._of_all(reduced)
        contents = [None if items is None else list(items) for items in reduced[3:5]]
        return self._of_all(*reduced[:3], contents)


def _used_parts(value: object, names: set[str], seen: set[int]) -> object:
    """Return the members of a user's module that have these names, or any other value itself."""
    file = getattr(value, "__file__", None) if isinstance(value, types.ModuleType) else None
    is_package = isinstance(value, types.ModuleType) and hasattr(value, "__path__")
    if not (file or is_package) or (file and _is_installed(file)):
        return value
    if id(value) in seen:
        return None
    members = vars(value)
    seen.add(id(value))
    return [_used_parts(members[name], names, seen) for name in sorted(names & members.keys())]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _imported_source(name: str) -> str | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return _source_hash(spec.origin if spec else None)


def _source_hash(file: str | None) -> str | None:
    """Hash a module's file, so that a new release of the user's own package shows too."""
    if file is None or not (file.endswith(".py") and Path(file).is_file()):
        return None
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen"]
    parts = Path(file).parts
    return file.startswith(tuple(folders)) or "site-packages" in parts or "dist-packages" in parts
