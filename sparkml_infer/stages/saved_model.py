"""The model's files inside a saved stage. docs/saving.md describes the format.

They are rows of Parquet, not plain files, so that any Spark can read and write them in pieces.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkml_infer.model import store
from sparkml_infer.model.bundling import bundle_file
from sparkml_infer.sources.reference import ModelReference, make_reference

_PIECE_BYTES = 4 << 20
_SCHEMA = pa.schema([("file", pa.string()), ("offset", pa.int64()), ("bytes", pa.binary())])
_STORED_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]+")


def write_model(model: ModelReference, target: Path) -> dict[str, Any]:
    """Write the files to one Parquet file, and return their entry for the metadata."""
    paths = dict.fromkeys([*model.bundle.paths, *model.companions.values()])
    with pq.ParquetWriter(target, _SCHEMA, compression="none", write_statistics=False) as writer:
        for path in paths:
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size, _PIECE_BYTES):
                    piece = [[path.name], [offset], [file.read(_PIECE_BYTES)]]
                    writer.write_table(pa.table(piece, _SCHEMA))
    return {
        "origin": model.origin,
        "graph": model.bundle.graph_path.name,
        "files": {path.name: path.stat().st_size for path in paths},
        "companions": {name: path.name for name, path in model.companions.items()},
        "signature": model.signature,
    }


def read_model(entry: Mapping[str, Any], parts: list[Path], scratch: Path) -> ModelReference:
    """Pin the model that `entry` describes. Raises ValueError or KeyError if it is damaged."""
    if not all(map(_STORED_NAME.fullmatch, entry["files"])):
        raise ValueError("a file is not named by its hash")
    files = {name: scratch / name for name in entry["files"]}
    for path in files.values():
        path.touch()
    for part in parts:
        with pq.ParquetFile(part) as table:
            for group in range(table.num_row_groups):
                for piece in table.read_row_group(group).to_pylist():
                    if not 0 <= piece["offset"] < entry["files"][piece["file"]]:
                        raise ValueError(f"a piece lies outside {piece['file']}")
                    with files[piece["file"]].open("r+b") as file:
                        file.seek(piece["offset"])
                        file.write(piece["bytes"])
    for path in files.values():
        if _sha256(path) != path.stem:
            raise ValueError(f"the content of {path.name} does not match its hash")
    bundle = bundle_file(files[entry["graph"]].read_bytes(), entry["origin"], files.__getitem__)
    companions = {
        name: store.put_file(files[stored], files[stored].suffix)
        for name, stored in entry["companions"].items()
    }
    return make_reference(entry["origin"], bundle, companions, entry["signature"])


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    for chunk in store.chunks(path):
        digest.update(chunk)
    return digest.hexdigest()
