"""Messages between a worker and the shared process: JSON on a socket, and tensors in memory.

Nothing is pickled, so a message can make only the values that are listed here.
"""

import dataclasses
import json
import mmap
import os
import socket
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.base import Device, Placement
from sparkml_infer.engines.library_call import LibraryCallSpec
from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.engines.onnx_runtime.engine import OnnxRuntimeSpec
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.engines.trees.onnx_trees import OnnxTreesSpec
from sparkml_infer.errors import FastPathClosed
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import Variable

_SPECS = (OnnxRuntimeSpec, OnnxTreesSpec, NativeSpec, LibraryCallSpec)
_PARTS = (Device, Placement, RuntimeOptions, ModelBundle, Variable)
_RECORDS = {kind.__name__: kind for kind in (*_SPECS, *_PARTS)}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, frozenset)}
_ALIGNMENT = 64


class Channel:
    """One end of a connection. Its methods raise ConnectionError once the other end is gone."""

    def __init__(self, connection: socket.socket, outgoing: int, incoming: int) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._outgoing = _Memory(outgoing)
        self._incoming = _Memory(incoming)
        weakref.finalize(self, _close, connection, self._lines, [outgoing, incoming])

    @classmethod
    def offered(cls, connection: socket.socket) -> "Channel":
        """Open the worker's end. The memory has no name, and is freed when both ends are gone."""
        files = [os.memfd_create("sparkml_infer") for _ in range(2)]
        channel = cls(connection, *files)
        for file in files:
            os.fchmod(file, 0o600)
        socket.send_fds(connection, [b"\n"], files)
        return channel

    @classmethod
    def accepted(cls, connection: socket.socket) -> "Channel":
        files = socket.recv_fds(connection, 1, 2)[1]
        if len(files) != 2:
            raise ConnectionError("The worker sent no shared memory.")
        return cls(connection, *reversed(files))

    def send(self, message: object) -> None:
        packing = _Packing()
        line = json.dumps([packing.pack(message), packing.size]).encode() + b"\n"
        memory = self._outgoing.grown_to(packing.size)
        for array, place in packing.tensors:
            _tensor_at(memory, *place)[...] = array
        self._connection.sendall(line)

    def receive(self, *, copies: bool) -> Any:
        """Receive a message.

        Without `copies`, its tensors are views that the next one overwrites.
        """
        line = self._lines.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("The connection was closed.")
        packed, size = json.loads(line)
        return _unpack(packed, self._incoming.grown_to(size), copies)


class _Memory:
    def __init__(self, file: int) -> None:
        self._file = file
        self._mapped: mmap.mmap | None = None

    def grown_to(self, size: int) -> mmap.mmap:
        if self._mapped is None or len(self._mapped) < size:
            size = 1 << size.bit_length()  # Pages take no memory until they are written.
            if os.fstat(self._file).st_size < size:
                os.ftruncate(self._file, size)
            self._mapped = mmap.mmap(self._file, size)
        return self._mapped


class _Packing:
    """Turns a value into JSON's own, and gives each of its tensors a place in the memory."""

    def __init__(self) -> None:
        self.tensors: list[tuple[Array, list[Any]]] = []
        self.size = 0

    def pack(self, value: Any) -> Any:
        kind = type(value).__name__
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return ["objects", value.shape, [self.pack(item) for item in value.flat]]
        if isinstance(value, np.ndarray):
            return ["tensor", *self._place(value)]
        if isinstance(value, np.dtype):
            return ["dtype", value.str]
        if isinstance(value, Path):
            return ["path", str(value)]
        if isinstance(value, Mapping):
            return ["dict", {key: self.pack(item) for key, item in value.items()}]
        if kind in _COLLECTIONS:
            return [kind, [self.pack(item) for item in value]]
        if _RECORDS.get(kind) is type(value):
            fields = dataclasses.fields(value)
            return [kind, {field.name: self.pack(getattr(value, field.name)) for field in fields}]
        raise FastPathClosed(f"A {kind} cannot be sent to another process.")

    def _place(self, array: Array) -> list[Any]:
        # The tree engine is given columns, which are quickest to copy as they lie.
        place = [array.shape, array.dtype.str, self.size, "F" if np.isfortran(array) else "C"]
        self.tensors.append((array, place))
        self.size += array.nbytes + -array.nbytes % _ALIGNMENT
        return place


def _unpack(packed: Any, memory: mmap.mmap, copies: bool) -> Any:
    def unpack(item: Any) -> Any:
        return _unpack(item, memory, copies)

    match packed:
        case ["tensor", *place]:
            tensor = _tensor_at(memory, *place)
            return tensor.copy("K") if copies else tensor
        case ["objects", shape, items]:
            return np.array(list(map(unpack, items)), object).reshape(shape)
        case ["dtype", name]:
            return np.dtype(name)
        case ["path", text]:
            return Path(text)
        case [kind, dict(fields)]:
            values = {name: unpack(item) for name, item in fields.items()}
            return values if kind == "dict" else _RECORDS[kind](**values)
        case [kind, items]:
            return _COLLECTIONS[kind](map(unpack, items))
    return packed


def _tensor_at(memory: Any, shape: Sequence[int], dtype: str, start: int, order: Any) -> Array:
    if np.dtype(dtype).hasobject:  # numpy would take the bytes for pointers.
        raise ValueError("Objects cannot lie in shared memory.")
    return np.ndarray(shape, dtype, memory, start, order=order)


def _close(connection: socket.socket, lines: Any, files: Sequence[int]) -> None:
    lines.close()
    connection.close()
    for file in files:
        os.close(file)
