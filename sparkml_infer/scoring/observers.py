"""Watching a scorer at work."""

from typing import Protocol

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.model.devices import Device
from sparkml_infer.monitoring.speedometer import Speedometer
from sparkml_infer.scoring.feed import Feed


class Observer(Protocol):
    def ran(self, feed: Feed, batch: DataBatch) -> None:
        """The model gave results for this batch."""

    def finished(self, feed: Feed) -> None:
        """Every row of the feed has a result or a fault."""


class SpeedLog:
    def __init__(self, every: int, partition: int, device: Device) -> None:
        self._speedometer = Speedometer(batch_size=1, frequent=every)
        self._where = {"partition": partition, "device": device}
        self._batches = 0
        self._speedometer(None, self._batches)

    def ran(self, feed: Feed, batch: DataBatch) -> None:
        self._batches += 1
        self._speedometer(None, self._batches, self._where, rows=batch.size - batch.pad)

    def finished(self, feed: Feed) -> None:
        pass
