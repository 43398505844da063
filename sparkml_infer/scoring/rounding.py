"""Noticing when float32 cannot tell apart values that a tree may have split between."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array
from sparkml_infer.inputs.tensors.numbers import all_numbers

logger = logging.getLogger(__name__)

_ROWS_READ = 4096
_VALUES_READ = 16_384
# Among thousands of ordinary doubles a few fall together by chance, and a split rarely lies there.
_SHARE_BY_CHANCE = 0.01
# 0.1 + 0.2 and 0.3 are different doubles, but not different values.
_NOISE = 1e-14

_warned: set[str] = set()


@dataclass(frozen=True)
class Float32CollisionCheck:
    #: The columns whose values are rounded to float32 on their way into trees.
    columns: tuple[str, ...]
    #: There is one warning for each stage and column.
    stage: str
    #: An executor's own folder, where its workers note what they have warned of.
    folder: Path | None = None

    def warn_of_merged_values(self, batch: pa.RecordBatch) -> None:
        for name in self.columns:
            values = all_numbers(batch.column(name).slice(0, _ROWS_READ)).values[:_VALUES_READ]
            pair = _merged_pair(values)
            if pair and self._is_first(name):
                logger.warning(
                    "Column %r holds distinct values, such as %r and %r, that become one in "
                    "float32 on their way into the model's trees. If the model was trained on "
                    "doubles, its export may predict differently. Check it with verify(), or give "
                    "the stage the model itself in place of its export.",
                    name,
                    *pair,
                )

    def _is_first(self, column: str) -> bool:
        key = hashlib.sha256(f"{self.stage} {column}".encode()).hexdigest()
        if key in _warned:
            return False
        _warned.add(key)
        try:
            if self.folder is not None:
                (self.folder / f"{key}.warned").touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True


def _merged_pair(values: Array) -> list[float] | None:
    with np.errstate(over="ignore"):
        ordered = np.sort(values.astype(np.float32))
    if not (ordered[1:] == ordered[:-1]).any():  # The usual case, and there may be many columns.
        return None
    distinct = np.unique(values[abs(values) <= np.finfo(np.float32).max])
    gaps = np.diff(distinct)
    rounded = distinct.astype(np.float32)
    merged = (rounded[1:] == rounded[:-1]) & ((gaps >= 1) | (gaps > _NOISE * abs(distinct[1:])))
    if merged.sum() <= _SHARE_BY_CHANCE * len(distinct) and not (gaps[merged] >= 1).any():
        return None
    widest = int(np.where(merged, gaps, 0).argmax())
    pair: list[float] = distinct[widest : widest + 2].tolist()
    return pair
