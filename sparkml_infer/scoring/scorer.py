"""The one scorer: Arrow batches in, Arrow batches out."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.batching.stream import BatchStream
from sparkml_infer.columns.outputs import OutputRows
from sparkml_infer.errors import InvalidRowError, ModelError, listing
from sparkml_infer.model.cache import cached_model
from sparkml_infer.scoring.feed import Feed
from sparkml_infer.scoring.plan import OutputPlan, ScoringPlan

#: The automatic batch size keeps a run's widest tensor within this. A CPU is fastest when it stays
#: in cache; a GPU needs more to be kept busy.
BATCH_BYTES = {"cpu": 4 << 20, "cuda": 128 << 20}


class Scorer:
    def __init__(self, plan: ScoringPlan) -> None:
        self._plan = plan
        self._model = cached_model(plan.bundle, plan.device, plan.options)
        self._output_names = list(dict.fromkeys(output.layout.name for output in plan.outputs))

    def score(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The results for `batch`, a row for each row and in order, in one piece or several."""
        feed = Feed(batch, self._plan)
        self._raise_if_asked(feed)
        for window in feed.windows():
            yield self._score_window(feed, window)

    def _score_window(self, feed: Feed, window: range) -> pa.RecordBatch:
        plan = self._plan
        outputs = [OutputRows(output.layout.dtype, output.depth) for output in plan.outputs]
        scored = [np.empty(0, np.int64)]
        chosen = feed.choose_batches(window, BATCH_BYTES[self._model.device.kind])
        for batch in BatchStream.from_indices(chosen, feed.make_batch):
            for rows, tensors in self._run(feed, batch):
                scored.append(rows)
                for output, collected, tensor in zip(plan.outputs, outputs, tensors, strict=True):
                    collected.add(tensor, _unpadded_shapes(output, tensor, feed, rows))
        order = _restoring_order(np.concatenate(scored) - window.start, len(window))
        columns = [collected.column(order) for collected in outputs]
        if plan.gives_reasons:
            columns.append(pa.array(feed.faults.reasons[window.start : window.stop], pa.string()))
        return pa.RecordBatch.from_arrays(columns, plan.result_fields)

    def _run(self, feed: Feed, batch: DataBatch) -> Iterator[tuple[Indices, list[Array]]]:
        """Run a batch. If the model refuses it, halve it until the rows at fault stand alone."""
        assert batch.index is not None
        rows = batch.index[: batch.size - batch.pad]
        try:
            # Filler is cut here, after the layout has been checked on the whole result.
            whole = DataBatch(batch.data) if batch.pad else batch
            results = self._model.run(whole, self._output_names)
        except InvalidRowError as error:
            reason = f"{error} (from column {listing(self._plan.columns)})"
        else:
            layouts = [output.layout for output in self._plan.outputs]
            yield rows, [o.by_row(results[o.name], batch.size)[: len(rows)] for o in layouts]
            return
        if len(rows) == 1:
            feed.faults.mark_invalid(rows, lambda _: reason)
            self._raise_if_asked(feed)
            return
        for half in np.array_split(rows, 2):
            yield from self._run(feed, feed.make_batch(half))

    def _raise_if_asked(self, feed: Feed) -> None:
        if self._plan.raises_on_invalid and feed.faults.invalid.any():
            raise InvalidRowError(
                f"{feed.faults.reasons[feed.faults.invalid.argmax()]} Correct the row, or set "
                "errorCol or handleInvalid='keep' or 'skip' to go on without it."
            )


def _unpadded_shapes(
    output: OutputPlan, tensor: Array, feed: Feed, rows: Indices
) -> Indices | None:
    """Each row's own shape within `tensor`, or None where that is all of it."""
    if output.size is not None and tensor[0].size != output.size:
        raise ModelError(
            f"The output {output.layout.name!r} has {tensor[0].size} values for a row, but "
            f"{output.size} were expected. Export the model with that axis marked as dynamic."
        )
    padding = {axis: feed.padding(rows, of) for axis, of in (output.layout.follows or {}).items()}
    if not any(added.any() for added in padding.values()):
        return None
    shapes = np.tile(np.array(tensor.shape[1:], np.int64), (len(rows), 1))
    for axis, added in padding.items():
        shapes[:, axis] -= added
    return shapes


def _restoring_order(scored: Indices, count: int) -> pa.Array | None:
    """For each row, where it stands in `scored`, or null. None if nothing has to move."""
    if np.array_equal(scored, np.arange(count)):
        return None
    places = np.full(count, -1)
    places[scored] = np.arange(len(scored))
    return pa.array(places, mask=places < 0)
