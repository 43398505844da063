import threading

import numpy as np
import pytest

from sparkml_infer import BatchStream, DataBatch, ParamError, StagedLoader

DATA = np.arange(10) * 10


def values(stream):
    return [batch.data[0].tolist() for batch in stream]


def test_streams_of_one_batch():
    batch = DataBatch(DATA)
    assert list(BatchStream.single(batch)) == [batch]
    (full,) = BatchStream.from_full_batch(DATA, -DATA)
    assert (full.data[0].tolist(), full.label[0].tolist()) == (DATA.tolist(), (-DATA).tolist())


def test_from_indices_works_on_demand_and_skips_empty_groups():
    asked = []

    def make(rows):
        asked.append(rows.tolist())
        return DataBatch(DATA[rows])

    stream = BatchStream.from_indices(iter([[2, 0], [], [1]]), make)
    next(iter(stream))
    assert asked == [[2, 0]]
    assert values(stream) == values(stream) == [[20, 0], [10]]


def test_minibatches_are_shuffled_once_by_the_given_generator():
    rng = np.random.default_rng(3)
    stream = BatchStream.minibatches_from_full(DATA, -DATA, batch_size=4, rng=rng)
    order = np.random.default_rng(3).permutation(10)
    assert values(stream) == values(stream) == [DATA[o].tolist() for o in np.split(order, [4, 8])]
    for batch in stream:
        assert batch.label[0].tolist() == (-DATA[batch.index]).tolist()


@pytest.mark.parametrize(("size", "expected"), [(4, [4, 4]), (5, [5, 5]), (11, [])])
def test_last_batch_is_dropped_only_when_short(size, expected):
    stream = BatchStream.minibatches_from_full(DATA, batch_size=size, drop_last=True)
    assert [batch.size for batch in stream] == expected


def test_sizes_must_be_positive():
    with pytest.raises(ParamError, match="batch_size must be 1 or more"):
        BatchStream.minibatches_from_full(DATA, batch_size=0)


class Staged:
    """A staged stream that records its loads and frees."""

    def __init__(self, failing=None):
        self.loaded, self.freed, self.failing = [], [], failing
        self.second_load = threading.Event()
        self.stream = BatchStream.staged_from_indices(
            [[5, 1], [1, 3], [], [9], [0], [2]], 2, self.load, self.make, self.free
        )

    def load(self, rows):
        if self.failing in rows:
            raise OSError("disk")
        self.loaded.append(rows.tolist())
        if len(self.loaded) == 2:
            self.second_load.set()
        return rows

    def make(self, rows, positions):
        return DataBatch(DATA[rows][positions])

    def free(self, rows):
        self.freed.append(rows.tolist())


def test_each_bucket_is_loaded_once_and_freed_after_its_last_batch():
    staged = Staged()
    seen = [(batch.data[0].tolist(), len(staged.freed)) for batch in staged.stream]
    assert seen == [([50, 10], 0), ([10, 30], 0), ([90], 1), ([0], 1), ([20], 2)]
    assert staged.loaded == staged.freed == [[1, 3, 5], [0, 9], [2]]


def test_next_bucket_loads_ahead_and_an_early_stop_frees_it_too():
    staged = Staged()
    for _ in staged.stream:
        assert staged.second_load.wait(timeout=30)
        break
    assert sorted(staged.freed) == sorted(staged.loaded) == [[0, 9], [1, 3, 5]]
    assert not [thread for thread in threading.enumerate() if "sparkml_infer" in thread.name]


def test_failed_load_is_raised_in_the_consumer_in_its_turn():
    staged = Staged(failing=9)
    batches = iter(staged.stream)
    assert values([next(batches), next(batches)]) == [[50, 10], [10, 30]]
    with pytest.raises(OSError, match="disk"):
        next(batches)
    assert sorted(staged.freed) == sorted(staged.loaded)


def test_loader_with_no_buckets():
    assert list(StagedLoader([], str)) == []
