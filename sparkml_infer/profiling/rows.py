"""Tallying what became of a task's rows."""

import re
from collections import Counter
from collections.abc import Iterator

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.profiling.tallies import REASON, Tally
from sparkml_infer.scoring.feed import Feed

_MOST_KINDS = 1000
_OTHER_REASONS = "Other reasons, of too many kinds to tell apart."
_QUOTED_OR_NUMBER = re.compile(r"""('[^']*'|"[^"]*")|(?<!\w)-?\d[\w+-]*(?:\.\d[\w+-]*)?""")


class RowCounter:
    """Observes a scorer."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._reasons: dict[str, Tally] = {}

    def ran(self, feed: Feed, batch: DataBatch) -> None:
        assert batch.index is not None
        self.counts["batches"] += 1
        self.counts["values"] += sum(tensor.size for tensor in batch.data)
        self.counts["real_values"] += feed.own_values(batch.index[: batch.size - batch.pad])

    def finished(self, feed: Feed) -> None:
        faults, usable = feed.faults, feed.faults.usable
        self.counts.update(
            rows=len(usable),
            scored=int(usable.sum()),
            null=int(faults.missing.sum()),
            invalid=int(faults.invalid.sum()),
            truncated=int((faults.truncated & usable).sum()),
        )
        for text, rows in Counter(faults.reasons[~usable].tolist()).items():
            self._note(text, rows)

    def reasons(self) -> Iterator[Tally]:
        return iter(self._reasons.values())

    def _note(self, text: str, rows: int) -> None:
        """Messages that differ only in a row's numbers are one reason. Names are in quotes."""
        kind = _QUOTED_OR_NUMBER.sub(lambda found: found[1] or "#", text)
        if kind not in self._reasons and len(self._reasons) >= _MOST_KINDS:
            kind = text = _OTHER_REASONS
        before = self._reasons.get(kind, Tally(REASON, kind, text=text))
        self._reasons[kind] = before._replace(
            total=before.total + rows, text=min(before.text, text)
        )
