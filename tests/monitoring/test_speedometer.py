import logging
from types import SimpleNamespace

import pytest

from sparkml_infer import ParamError, Speedometer
from sparkml_infer.monitoring import speedometer


@pytest.fixture
def clock(monkeypatch, caplog):
    caplog.set_level(logging.INFO)  # On the root logger, so the lines must propagate.
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(speedometer, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    return now


def run(meter, clock, counts, epoch=0, metric=None, **options):
    """Every batch takes half a second."""
    for count in counts:
        clock.seconds += 0.5
        meter(epoch, count, metric, **options)


def test_logs_every_few_batches_from_the_first_call(clock, caplog):
    meter = Speedometer(10, frequent=3)
    clock.seconds += 100
    run(meter, clock, range(8))
    assert caplog.messages == ["Epoch 0, batch 3: 20.0 rows/s", "Epoch 0, batch 6: 20.0 rows/s"]
    assert {record.levelno for record in caplog.records} == {logging.INFO}


def test_first_interval_may_be_short(clock, caplog):
    run(Speedometer(10), clock, range(48, 52))
    assert caplog.messages == ["Epoch 0, batch 50: 20.0 rows/s"]


@pytest.mark.parametrize(("rows", "speed"), [(4, "8.0"), (0, "0.0")])
def test_padding_is_no_work(clock, caplog, rows, speed):
    run(Speedometer(10, 2), clock, range(3), epoch=None, rows=rows)
    assert caplog.messages == [f"Batch 2: {speed} rows/s"]


def test_count_that_went_down_starts_the_clock_again(clock, caplog):
    meter = Speedometer(10, 2)
    run(meter, clock, range(4))
    clock.seconds += 100
    run(meter, clock, range(3), epoch=1)
    assert caplog.messages == ["Epoch 0, batch 2: 20.0 rows/s", "Epoch 1, batch 2: 20.0 rows/s"]


def test_calls_may_skip_batches(clock, caplog):
    run(Speedometer(10, 5), clock, [0, 3, 6, 9])
    assert caplog.messages == ["Epoch 0, batch 6: 60.0 rows/s"]


VALUES = {"top %s": 0.5, "loss": 2}


@pytest.mark.parametrize("metric", [VALUES, SimpleNamespace(get_name_value=VALUES.items)])
def test_metric_ends_the_line(clock, caplog, metric):
    run(Speedometer(1, 1), clock, range(2), metric=metric)
    assert caplog.messages == ["Epoch 0, batch 1: 2.0 rows/s, top %s=0.5, loss=2"]


def test_clock_that_stands_still(clock, caplog):
    meter = Speedometer(1, 1)
    meter(0, 0, None)
    meter(0, 1, None)
    assert caplog.messages == ["Epoch 0, batch 1: inf rows/s"]


def test_zero_is_off_and_less_is_refused(clock, caplog):
    run(Speedometer(1, 0), clock, range(60))
    assert caplog.messages == []
    for arguments in [(0,), (1, -1)]:
        with pytest.raises(ParamError, match="or more"):
            Speedometer(*arguments)
