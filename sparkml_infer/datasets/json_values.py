"""Finding, on a worker, the JSON values that Spark would read as something else."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

#: `kind` is "key", "twice", "empty", "integer" or "fraction", and `text` an example.
FINDINGS = pa.schema({"kind": pa.string(), "path": pa.list_(pa.string()), "text": pa.string()})

# A double holds any number of fewer digits.
_LONG = 16
_MOST_FINDINGS = 100_000


@dataclass(frozen=True)
class _Rounded:
    kind: str
    text: str


class _Object(list[tuple[str, Any]]):
    """A JSON object as its pairs, since a dict would hide a key that occurs twice."""


def _integer(text: str) -> _Rounded | None:
    is_exact = len(text) < _LONG or Decimal(float(text)) == Decimal(text)
    if is_exact:
        return None
    return _Rounded("integer", text)


def _fraction(text: str) -> _Rounded | None:
    """Note a fraction that a double cannot hold.

    A double that was printed with many digits loses nothing.
    """
    if len(text) < _LONG:
        return None
    exact = Decimal(text)
    double = float(text)
    digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0")) or 1
    is_exact = repr(double) == text or Decimal(f"{double:.{digits - 1}e}") == exact
    if is_exact:
        return None
    return _Rounded("fraction", text)


def examine(encoding: str, _: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    decoder = json.JSONDecoder(parse_float=_fraction, parse_int=_integer, object_pairs_hook=_Object)
    faults: dict[tuple[str, tuple[str, ...]], str] = {}

    def walk(value: Any, path: tuple[str, ...]) -> None:
        if isinstance(value, _Object):
            if len(dict(value)) < len(value):
                keys = [key for key, _ in value]
                faults.setdefault(("twice", (*path, max(keys, key=keys.count))), "")
            for key, inner in value:
                faults.setdefault(("key", (*path, key)), "")
                if inner is not None:
                    walk(inner, (*path, key))
        elif isinstance(value, list):
            for inner in value:
                if inner is not None:
                    walk(inner, path)
        elif isinstance(value, _Rounded):
            faults.setdefault((value.kind, path), value.text)
        elif value == "":
            faults.setdefault(("empty", path), "")

    for batch in batches:
        for data in batch.column(0).to_pylist() if len(faults) < _MOST_FINDINGS else ():
            try:
                walk(decoder.decode(data.decode(encoding, "replace").lstrip("\ufeff")), ())
            except (ValueError, RecursionError):  # Spark's reader judges what is malformed.
                continue
    rows = [{"kind": kind, "path": path, "text": text} for (kind, path), text in faults.items()]
    yield pa.RecordBatch.from_pylist(rows, FINDINGS)
