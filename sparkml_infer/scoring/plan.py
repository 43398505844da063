"""Everything that a worker needs to know. It travels inside the task, so it holds no weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.engines.base import EngineSpec, Precision
from sparkml_infer.inputs.base import Encoder, InputPlan, Splitter
from sparkml_infer.model.probe_result import KnownGoodBatch, RowCost
from sparkml_infer.scoring.rounding import Float32CollisionCheck
from sparkml_infer.tasks.base import Field, Head, MergingHead, ResultColumn

REASON_FIELD = "reason"
#: The index of the GPU that a row went to, or ON_CPU.
DEVICE_FIELD = "device"
ON_CPU = -1

#: The last argument is the schema of the columns.
EngineForColumns = Callable[[EngineSpec, Sequence[Encoder], Sequence[InputPlan], Any], EngineSpec]


def wire_name(head: int, field: str) -> str:
    return f"{field}{head}"


@dataclass(frozen=True)
class ScoringPlan:
    engine: EngineSpec
    #: Returns the engine for a function's arguments, if it depends on their types.
    engine_for_columns: EngineForColumns | None
    #: Where the files of the engine and the encoders lie on this machine.
    folder: Path
    #: None: as many as the task has CPUs.
    threads: int | None
    #: Whether one process holds the model for all of an executor's workers.
    shares_model: bool
    precision: Precision
    has_convolutions: bool
    #: What a report advises if the model limits a job, by the kind of device.
    speed_advice: Mapping[str, Sequence[str]]
    #: A plan for each of the model's inputs, in order.
    inputs: tuple[InputPlan, ...]
    #: For each of their columns that is a field of a struct, the names that lead to it.
    struct_paths: Mapping[str, tuple[str, ...]]
    #: The encoders that make the values of the inputs.
    encoders: tuple[Encoder, ...]
    heads: tuple[Head, ...]
    #: None: as many rows as fit the byte budget.
    batch_size: int | None
    #: A batch with fewer rows is padded to this many.
    fewest_rows: int
    #: Whether the equal rows of a batch are scored once.
    merges_equal_rows: bool
    cost: RowCost
    good_batch: KnownGoodBatch | None
    raises_on_invalid: bool
    #: Whether the results have REASON_FIELD: why a row got none, else null.
    gives_reasons: bool
    gives_device: bool
    #: Batches between speed lines, or 0 for none.
    log_every: int
    rounding: Float32CollisionCheck

    @property
    def gathered_rows(self) -> int:
        """How many rows the scorer would rather have at once than one of Spark's batches."""
        return 0

    def for_columns(self, schema: Any) -> "ScoringPlan":
        """Return the plan for a function's arguments, whose types only a worker sees."""
        if self.engine_for_columns is None:
            return self
        engine = self.engine_for_columns(self.engine, self.encoders, self.inputs, schema)
        return replace(self, engine=engine)

    @property
    def decodes(self) -> bool:
        return any(encoder.decodes for encoder in self.encoders)

    @property
    def splitter(self) -> Splitter | None:
        return next((encoder for encoder in self.encoders if isinstance(encoder, Splitter)), None)

    @property
    def has_tokens(self) -> bool:
        return any(plan.holds_tokens for plan in self.inputs)

    @property
    def paths(self) -> list[Path]:
        """The files that a worker needs."""
        names = [name for encoder in self.encoders for name in encoder.files]
        return [self.folder / name for name in (*self.engine.files, *names)]

    @property
    def columns(self) -> list[str]:
        """The columns that the scorer reads, each once."""
        return list(dict.fromkeys(column.name for plan in self.inputs for column in plan.columns))

    @property
    def top_columns(self) -> list[str]:
        """The top-level columns that hold what the scorer reads."""
        return list(dict.fromkeys(self.struct_paths.get(name, (name,))[0] for name in self.columns))

    def pick_columns(self, rows: Mapping[str, pa.Array]) -> list[pa.Array]:
        """Return the values of `columns`, given those of `top_columns`."""
        paths = (self.struct_paths.get(name, (name,)) for name in self.columns)
        return [pc.struct_field(rows[top], inner) if inner else rows[top] for top, *inner in paths]

    @property
    def fields(self) -> dict[str, Field]:
        """The fields that the scorer gives, apart from REASON_FIELD and DEVICE_FIELD."""
        return {
            wire_name(index, name): field
            for index, head in enumerate(self.heads)
            for name, field in head.fields.items()
        }

    @property
    def run_fields(self) -> dict[str, Field]:
        """The fields that the heads give for each of the model's rows, which may be pieces."""
        if self.splitter is None:
            return self.fields
        return {
            wire_name(index, name): field
            for index, head in enumerate(self.heads)
            if isinstance(head, MergingHead)
            for name, field in head.piece_fields.items()
        }

    def result_arrays(
        self, fields: Mapping[str, pa.Array]
    ) -> Iterator[tuple[ResultColumn, pa.Array]]:
        """Yield each result column with its values, for routes where Spark does not make them."""
        for index, head in enumerate(self.heads):
            for column in head.columns:
                yield (
                    column,
                    column.array(
                        [fields[wire_name(index, field_name)] for field_name in column.fields]
                    ),
                )
