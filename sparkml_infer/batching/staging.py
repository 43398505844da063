"""Loading ahead in the background."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Bucket = TypeVar("Bucket")
Loaded = TypeVar("Loaded")


class StagedLoader(Generic[Bucket, Loaded]):
    """Yields `load(bucket)` for each bucket, loading the next one while this one is in use.

    At most two are loaded at a time. Each goes to `free` when the consumer asks for the next or
    stops early. A failed load is raised in the consumer, when that bucket's turn comes.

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
