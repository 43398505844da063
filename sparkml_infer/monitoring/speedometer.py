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
    """Logs the rows a second of your own loop, at the level INFO. Call it after each batch.

    The first call starts the clock, and so does a count that went down, as in a new epoch.

    Parameters
    ----------
    batch_size : int
        The number of rows in a full batch.
    frequent : int, default 50
        The number of batches between two lines. With 0, nothing is logged.

    Examples
    --------
    >>> speedometer = Speedometer(batch_size=32, frequent=10)
    >>> for count in range(100):
    ...     speedometer(None, count)
    """

    def __init__(self, batch_size: int, frequent: int = 50) -> None:
        if batch_size < 1 or frequent < 0:
            raise ParamError(
                f"batch_size must be 1 or more and frequent 0 or more, not {batch_size} and "
                f"{frequent}."
            )
        self.batch_size = batch_size
        self.frequent = frequent
        self._count: int | None = None
        self._start()

    def __call__(
        self,
        epoch: int | None,
        count: int,
        metric: Mapping[str, object] | Metric | None = None,
        rows: int | None = None,
    ) -> None:
        """Note that a batch has ended.

        Parameters
        ----------
        epoch : int or None
            The epoch to name in the line, if any.
        count : int
            The number of batches so far.
        metric : dict or object with ``get_name_value()``, optional
            Values that end the line.
        rows : int, optional
            The real rows since the last call. Without it, batches count as full.

        Returns
        -------
        None

        Examples
        --------
        >>> Speedometer(batch_size=32)(0, 1, {"loss": 0.25}, rows=20)
        """
        before = self._count
        self._count = count
        if before is None or count < before:
            self._start()
            return
        if rows is None:
            self._rows += (count - before) * self.batch_size
        else:
            self._rows += rows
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
        self._rows = 0
        self._since = time.perf_counter()


def _named_values(metric: Mapping[str, object] | Metric | None) -> Iterable[tuple[str, object]]:
    if metric is None:
        return ()
    if isinstance(metric, Mapping):
        return metric.items()
    return metric.get_name_value()
