"""A forest that is ready to score, and the kernels' compiled code, which a machine makes once."""

import contextlib
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from types import ModuleType

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.trees.layout import lay_out
from sparkml_infer.errors import ModelError, require
from sparkml_infer.model.forest import Forest
from sparkml_infer.storage import store

_FEWEST_ROWS_FOR_A_THREAD = 1024


class CompiledForest:
    def __init__(self, forest: Forest, threads: int = 1) -> None:
        self._add_up = load_kernel().add_up
        self._layout = lay_out(forest)
        self._width = forest.width
        self._divisor = forest.divisor
        self._threads = threads
        self._dtype = forest.leaves.dtype

    def __call__(self, rows: Array) -> Array:
        """Return each row's outputs, in the precision of the leaves."""
        assert rows.shape[1] >= self._width
        rows = rows.astype(np.float64, copy=False)
        sums = np.empty((len(rows), len(self._layout.base)))

        def add_up(part: Array, results: Array) -> None:
            self._add_up(part, results, self._dtype == np.float32, *self._layout)

        in_threads(add_up, rows, sums, self._threads, _FEWEST_ROWS_FOR_A_THREAD)
        sums = sums.astype(self._dtype, copy=False)
        if self._divisor != 1:
            sums = sums / self._dtype.type(self._divisor)
        return sums


def in_threads(
    work: Callable[[Array, Array], None], rows: Array, results: Array, threads: int, fewest: int
) -> None:
    """Let `work` fill the results of the rows, in threads that each take `fewest` rows or more."""
    parts = min(threads, len(rows) // fewest)
    if parts <= 1:
        work(rows, results)
        return
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(work, np.array_split(rows, parts), np.array_split(results, parts)))


@functools.cache
def lacks_kernel() -> str | None:
    """Return why this machine cannot run the tree engine, if it cannot."""
    try:
        load_kernel()
    except (ModelError, OSError) as error:  # The machine may have no folder to write to.
        return str(error)
    return None


@functools.cache
def load_kernel(file: str = "kernel.py") -> ModuleType:
    """Return a compiled kernel's module, or raise a ModelError on a machine without Numba.

    Numba keeps compiled code beside its source, which on a worker lies in an archive that is new
    for each application. So the source is copied to a lasting folder, under its hash.
    """
    numba = require("numba", "trees", "The tree engine")
    source = resources.files(str(__package__)).joinpath(file).read_bytes()
    # Two releases of Numba would overwrite each other's code.
    digest = hashlib.sha256(source + numba.__version__.encode()).hexdigest()
    name = f"sparkml_infer_kernel_{digest[:16]}"
    lasting = store.lasting_folder() / f"{name}.py"
    try:
        return _import_kernel(lasting, source)
    except Exception:  # Numba raises many kinds for compiled code that is cut off.
        with contextlib.suppress(OSError):
            for compiled in lasting.parent.glob(f"__pycache__/{name}.*"):
                compiled.unlink(missing_ok=True)
    try:
        return _import_kernel(lasting, source)
    except Exception:  # The folder is read-only, or Numba was told to keep its code elsewhere.
        return _import_kernel(store.own_folder() / lasting.name, source)


def _import_kernel(path: Path, source: bytes) -> ModuleType:
    if not (path.exists() and path.read_bytes() == source):
        with store.replacing(path) as partial:
            partial.write_bytes(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
