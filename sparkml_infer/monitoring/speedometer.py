"""Logging speed as batches end."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import Protocol

from sparkml_infer.errors import ParamError

logger = logging.getLogger(__name__)


class Metric(Protocol):
    def get_name_value(self) -> Iterable[tuple[str, object]]: ...


class Speedometer:
    """Call it after each batch. Every `frequent` batches it logs the rows a second, at INFO.

    The first call starts the clock, and so does a count that went down, as in a new epoch.
    With `frequent=0` it logs nothing.
    """

    def __init__(self, batch_size: int, frequent: int = 50) -> None:
        if batch_size < 1 or frequent < 0:
            raise ParamError(
                f"batch_size must be 1 or more and frequent 0 or more, not {batch_size} and "
                f"{frequent}."
            )
        self.batch_size, self.frequent = batch_size, frequent
        self._count: int | None = None
        self._start()

    def __call__(
        self,
        epoch: int | None,
        count: int,
        metric: Mapping[str, object] | Metric | None = None,
        rows: int | None = None,
    ) -> None:
        """`count` is the batches so far, and `rows` the real rows since the last call.

        Without `rows`, batches count as full. The values of `metric` end the line.
        """
        before, self._count = self._count, count
        if before is None or count < before:
            self._start()
            return
        self._rows += (count - before) * self.batch_size if rows is None else rows
        if self.frequent and count // self.frequent > before // self.frequent:
            seconds = time.perf_counter() - self._since
            logger.info(
                "%s %d: %.1f rows/s%s",
                "Batch" if epoch is None else f"Epoch {epoch}, batch",
                count,
                self._rows / seconds if seconds else math.inf,
                "".join(f", {name}={value}" for name, value in _named_values(metric)),
            )
            self._start()

    def _start(self) -> None:
        self._rows, self._since = 0, time.perf_counter()


def _named_values(metric: Mapping[str, object] | Metric | None) -> Iterable[tuple[str, object]]:
    if metric is None:
        return ()
    return metric.items() if isinstance(metric, Mapping) else metric.get_name_value()
