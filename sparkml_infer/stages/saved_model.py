"""The model and tokenizer files inside a saved stage. docs/saving.md describes the format.

They are rows of Parquet, not plain files, so that any Spark can read and write them in pieces.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkml_infer.model import store
from sparkml_infer.model.bundling import bundle_file
from sparkml_infer.sources.reference import (
    ModelReference,
    TokenizerReference,
    make_reference,
    make_tokenizer_reference,
)

_PIECE_BYTES = 4 << 20
# Spark Connect moves a part in one go, through the server's heap.
_PIECES_IN_A_PART = 4
_SCHEMA = pa.schema([("file", pa.string()), ("offset", pa.int64()), ("bytes", pa.binary())])
_STORED_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]+")


def write_files(
    model: ModelReference | None, tokenizer: TokenizerReference | None, folder: Path
) -> dict[str, Any]:
    """Write the files as Parquet, and return their entries for the metadata."""
    entries: dict[str, Any] = {"model": None, "tokenizer": None}
    paths: list[Path] = []
    if model is not None:
        paths += [*model.bundle.paths, *model.companions.values()]
        graph = {"graph": model.bundle.graph_path.name, "signature": model.signature}
        entries["model"] = _entry(model, paths) | graph
    if tokenizer is not None:
        paths += tokenizer.companions.values()
        entries["tokenizer"] = _entry(tokenizer, tokenizer.companions.values())
    pieces = _pieces(dict.fromkeys(paths))
    for number in itertools.count():
        part = list(itertools.islice(pieces, _PIECES_IN_A_PART))
        if number and not part:
            break
        table, target = pa.Table.from_pylist(part, _SCHEMA), folder / f"part-{number:05}.parquet"
        pq.write_table(table, target, compression="none", write_statistics=False)
    return entries


def _pieces(paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for path in paths:
        with path.open("rb") as file:
            for offset in range(0, path.stat().st_size, _PIECE_BYTES):
                yield {"file": path.name, "offset": offset, "bytes": file.read(_PIECE_BYTES)}


def _entry(pinned: ModelReference | TokenizerReference, paths: Iterable[Path]) -> dict[str, Any]:
    return {
        "origin": pinned.origin,
        "files": {path.name: path.stat().st_size for path in paths},
        "companions": {name: path.name for name, path in pinned.companions.items()},
    }


def read_files(metadata: Mapping[str, Any], parts: list[Path], scratch: Path) -> dict[str, Any]:
    """Pin the Params that `metadata` describes. Raises ValueError or KeyError if it is damaged."""
    model, tokenizer = metadata["model"], metadata.get("tokenizer")
    sizes = {n: size for entry in (model, tokenizer) if entry for n, size in entry["files"].items()}
    files = _join_pieces(sizes, parts, scratch)

    def companions(entry: Mapping[str, Any]) -> dict[str, Path]:
        return {name: files[stored] for name, stored in entry["companions"].items()}

    pinned: dict[str, Any] = {}
    if model is not None:
        origin = model["origin"]
        bundle = bundle_file(files[model["graph"]].read_bytes(), origin, files.__getitem__)
        pinned["model"] = make_reference(origin, bundle, companions(model), model["signature"])
    if tokenizer is not None:
        pinned["tokenizer"] = make_tokenizer_reference(tokenizer["origin"], companions(tokenizer))
    return pinned


def _join_pieces(sizes: Mapping[str, int], parts: list[Path], scratch: Path) -> dict[str, Path]:
    """The stored copy of each file."""
    if not all(map(_STORED_NAME.fullmatch, sizes)):
        raise ValueError("a file is not named by its hash")
    files = {name: scratch / name for name in sizes}
    for path in files.values():
        path.touch()
    for part in parts:
        with pq.ParquetFile(part) as table:
            for group in range(table.num_row_groups):
                for piece in table.read_row_group(group).to_pylist():
                    if piece["file"] not in sizes:  # Left by an overwrite that was interrupted.
                        continue
                    if not 0 <= piece["offset"] < sizes[piece["file"]]:
                        raise ValueError(f"a piece lies outside {piece['file']}")
                    with files[piece["file"]].open("r+b") as file:
                        file.seek(piece["offset"])
                        file.write(piece["bytes"])
    stored = {name: store.put_file(path, path.suffix) for name, path in files.items()}
    for name, path in stored.items():
        if path.name != name:
            raise ValueError(f"the content of {name} does not match its hash")
    return stored
