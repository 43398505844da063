"""What a worker does with the rows of a text format."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.columns.written import WrittenColumn
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.scoring.plan import REASON_FIELD
from sparkml_infer.spark.worker import TaskScorer

Batches: TypeAlias = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class TextTask:
    #: None if the batches hold the columns already.
    parse: Callable[[Batches], Iterator[pa.RecordBatch]] | None
    names: Sequence[str]
    written: Mapping[str, WrittenColumn]

    def score(
        self, kept: Sequence[str], scorer: TaskScorer, batches: Batches
    ) -> Iterator[pa.RecordBatch]:
        names = [*kept, "results"]
        for columns in self._columns(batches):
            typed, reasons = self._typed(columns, fails=scorer.raises_on_invalid)
            passed, inputs = [columns[n] for n in kept], [typed[n] for n in scorer.columns]
            if not reasons:
                yield from scorer.score_beside(passed, inputs, names)
                continue
            # The scorer sees nulls there, so that fillNulls could stand in for them.
            unreadable = np.isin(np.arange(len(inputs[0])), list(reasons))
            inputs = [
                array.take(pa.array(np.arange(len(array)), mask=unreadable)) for array in inputs
            ]
            results = _voided(pa.concat_arrays(list(scorer.score(inputs))), reasons)
            yield pa.RecordBatch.from_arrays([*passed, results], names)

    def typed(self, _: Path, batches: Batches) -> Iterator[pa.RecordBatch]:
        for columns in self._columns(batches):
            yield pa.RecordBatch.from_pydict(self._typed(columns, fails=True)[0])

    def _columns(self, batches: Batches) -> Iterator[dict[str, pa.Array]]:
        for batch in self.parse(batches) if self.parse else batches:
            yield dict(zip(self.names, batch.columns, strict=True))

    def _typed(
        self, columns: Mapping[str, pa.Array], *, fails: bool
    ) -> tuple[dict[str, pa.Array], dict[int, str]]:
        """The columns in the model's types, and why each row that cannot be read is invalid."""
        typed, reasons = dict(columns), dict[int, str]()
        for name, written in self.written.items():
            typed[name], is_wrong = written.read(columns[name])
            for row in np.flatnonzero(is_wrong).tolist():
                reason = reasons.setdefault(row, written.reason(columns[name][row].as_py()))
                if fails:
                    raise InvalidRowError(
                        f"{reason} Correct the row, or set errorCol to go on without it."
                    )
        return typed, reasons


def _voided(results: pa.StructArray, reasons: Mapping[int, str]) -> pa.StructArray:
    own = pa.array([reasons.get(row) for row in range(len(results))], pa.string())
    rows = pa.array(np.arange(len(results)), mask=own.is_valid().to_numpy(zero_copy_only=False))
    fields = {
        field.name: pc.coalesce(own, array) if field.name == REASON_FIELD else array.take(rows)
        for field, array in zip(results.type, results.flatten(), strict=True)
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
