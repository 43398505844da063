"""Streams of batches, and loading ahead in the background."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.batching.data_batch import Arrays, DataBatch
from sparkml_infer.errors import ParamError

Bucket = TypeVar("Bucket")
Loaded = TypeVar("Loaded")

Batches = Generator[DataBatch, None, None]


class StagedLoader(Generic[Bucket, Loaded]):
    """Iterates over loaded buckets, and loads the next one while the current one is in use.

    At most two buckets are loaded at a time. A failed load is raised when that bucket's turn comes.

    Parameters
    ----------
    buckets : iterable
        Whatever tells `load` what to load.
    load : callable
        It is called with each bucket, in a background thread.
    free : callable, optional
        It is called with what was loaded, once the consumer asks for the next or stops early.

    Examples
    --------
    >>> list(StagedLoader([1, 2, 3], lambda bucket: bucket * 10))
    [10, 20, 30]
    """

    def __init__(
        self,
        buckets: Iterable[Bucket],
        load: Callable[[Bucket], Loaded],
        free: Callable[[Loaded], object] | None = None,
    ) -> None:
        self._buckets = buckets
        self._load = load
        self._free = free

    def __iter__(self) -> Generator[Loaded, None, None]:
        held: list[Future[Loaded]] = []
        with ThreadPoolExecutor(1, thread_name_prefix="sparkml_infer-loader") as background:
            try:
                for bucket in self._buckets:
                    held.append(background.submit(self._load, bucket))
                    if len(held) == 2:
                        yield held[0].result()
                        self._release(held.pop(0))
                if held:
                    yield held[0].result()
            finally:
                while held:
                    self._release(held.pop())

    def _release(self, loading: Future[Loaded]) -> None:
        if not loading.cancel() and loading.exception() is None and self._free is not None:
            self._free(loading.result())


def prefetch(items: Iterator[Loaded]) -> Generator[Loaded, None, None]:
    """Yield the items, making each in a thread while the one before is in use.

    >>> list(prefetch(iter("abc")))
    ['a', 'b', 'c']
    """
    loader = StagedLoader(itertools.count(), lambda _: list(itertools.islice(items, 1)))
    with closing(iter(loader)) as staged:
        for loaded in itertools.takewhile(len, staged):
            yield loaded.pop()


class BatchStream:
    """An iterable of DataBatches that are made on demand. Each iteration starts from the first.

    Parameters
    ----------
    generate : callable
        It returns a new generator of the batches. The class methods cover the usual cases.

    Examples
    --------
    >>> stream = BatchStream(lambda: (DataBatch(np.zeros(size)) for size in (2, 1)))
    >>> [batch.size for batch in stream]
    [2, 1]
    """

    def __init__(self, generate: Callable[[], Batches]) -> None:
        self._generate = generate

    def __iter__(self) -> Batches:
        return self._generate()

    @classmethod
    def single(cls, batch: DataBatch) -> BatchStream:
        """Make a stream of one batch.

        Parameters
        ----------
        batch : DataBatch
            The batch.

        Returns
        -------
        BatchStream

        Examples
        --------
        >>> list(BatchStream.single(DataBatch(np.zeros(3))))
        [DataBatch(shapes=[(3,)], pad=0)]
        """
        return cls(lambda: (only for only in [batch]))

    @classmethod
    def from_full_batch(cls, data: Arrays, label: Arrays | None = None) -> BatchStream:
        """Make a stream that gives all the rows as one batch.

        Parameters
        ----------
        data, label : array, list of arrays or dict
            All the rows, as DataBatch takes them. The labels are optional.

        Returns
        -------
        BatchStream

        Examples
        --------
        >>> list(BatchStream.from_full_batch(np.zeros((3, 2))))
        [DataBatch(shapes=[(3, 2)], pad=0)]
        """
        return cls.single(DataBatch(data, label))

    @classmethod
    def from_indices(
        cls, indices: Iterable[ArrayLike], make_batch: Callable[[Indices], DataBatch]
    ) -> BatchStream:
        """Make a stream whose batches are built from row numbers.

        Parameters
        ----------
        indices : iterable of arrays
            The row numbers of each batch. Empty arrays are passed over.
        make_batch : callable
            It is called with one array of row numbers, and returns a DataBatch.

        Returns
        -------
        BatchStream

        Examples
        --------
        >>> full = DataBatch(np.array([5, 6, 7]))
        >>> [batch.data for batch in BatchStream.from_indices([[2], [0, 1]], full.take)]
        [[array([7])], [array([5, 6])]]
        """
        groups = _non_empty(indices)
        return cls(lambda: (make_batch(rows) for rows in groups))

    @classmethod
    def minibatches_from_full(
        cls,
        data: Arrays,
        label: Arrays | None = None,
        *,
        batch_size: int,
        rng: np.random.Generator | None = None,
        drop_last: bool = False,
    ) -> BatchStream:
        """Make a stream that cuts the rows into batches of one size.

        Parameters
        ----------
        data, label : array, list of arrays or dict
            All the rows, as DataBatch takes them. The labels are optional.
        batch_size : int
            The number of rows in a batch.
        rng : numpy.random.Generator, optional
            If it is given, the rows are shuffled once.
        drop_last : bool, default False
            Whether to drop the last batch if it is short.

        Returns
        -------
        BatchStream

        Examples
        --------
        >>> stream = BatchStream.minibatches_from_full(np.arange(5), batch_size=2)
        >>> [batch.data[0].tolist() for batch in stream]
        [[0, 1], [2, 3], [4]]
        """
        _require_positive("batch_size", batch_size)
        full = DataBatch(data, label)
        if rng is None:
            order = np.arange(full.size)
        else:
            order = rng.permutation(full.size)
        if drop_last:
            end = full.size - full.size % batch_size
        else:
            end = full.size
        groups = [order[start : start + batch_size] for start in range(0, end, batch_size)]
        return cls.from_indices(groups, full.take)

    @classmethod
    def staged_from_indices(
        cls,
        indices: Iterable[ArrayLike],
        bucket_size: int,
        load_bucket: Callable[[Indices], Loaded],
        make_batch: Callable[[Loaded, Indices], DataBatch],
        free_bucket: Callable[[Loaded], object] | None = None,
    ) -> BatchStream:
        """Make a stream like that of `from_indices`, whose rows are loaded ahead in buckets.

        Parameters
        ----------
        indices : iterable of arrays
            The row numbers of each batch. Empty arrays are passed over.
        bucket_size : int
            The number of batches whose rows are loaded together.
        load_bucket : callable
            It is called with the sorted union of a bucket's row numbers.
        make_batch : callable
            It is called with what was loaded and the positions of one batch's rows in that union.
        free_bucket : callable, optional
            It is called with what was loaded, after its last batch.

        Returns
        -------
        BatchStream

        Examples
        --------
        >>> stream = BatchStream.staged_from_indices(
        ...     [[3], [1]], 2, lambda rows: rows * 10, lambda loaded, at: DataBatch(loaded[at])
        ... )
        >>> [batch.data[0].tolist() for batch in stream]
        [[30], [10]]
        """
        _require_positive("bucket_size", bucket_size)
        groups = _non_empty(indices)
        buckets = [
            groups[start : start + bucket_size] for start in range(0, len(groups), bucket_size)
        ]

        def generate() -> Batches:
            unions = [np.unique(np.concatenate(bucket)) for bucket in buckets]
            with closing(iter(StagedLoader(unions, load_bucket, free_bucket))) as staged:
                for bucket, union in zip(buckets, unions, strict=True):
                    loaded = next(staged)
                    for rows in bucket:
                        yield make_batch(loaded, np.searchsorted(union, rows))
                    del loaded  # Or it would live on while the bucket after next is loading.

        return cls(generate)


def _non_empty(indices: Iterable[ArrayLike]) -> list[Indices]:
    groups = (np.asarray(rows) for rows in indices)
    return [rows.astype(np.int64, casting="same_kind", copy=False) for rows in groups if rows.size]


def _require_positive(name: str, value: int) -> None:
    if value < 1:
        raise ParamError(f"{name} must be 1 or more, not {value}.")
