"""Hiding the libraries' warnings in one thread, although Python's filters are the process's."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

# Each `catch_warnings` puts back the filters as it found them, so two that overlap leave the wrong
# ones for good. The libraries use it inside too.
_turn = threading.RLock()


class _InThisThread:
    """A stand-in for a filter's pattern, which matches every warning of the thread that made it."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    @property
    def pattern(self) -> str:
        """A real pattern for scikit-learn, which hands the filters on to its own threads."""
        if self.thread is None:
            return "(?!)"
        return ""

    def match(self, _message: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide warnings about made-up rows and the libraries' insides, which are not the user's."""
    pattern = _InThisThread()
    with _turn, warnings.catch_warnings(), np.errstate(all="ignore"):
        filters: Any = warnings.filters
        filters.insert(0, ("ignore", pattern, Warning, None, 0))
        try:
            yield
        finally:
            # Another thread's `catch_warnings` may put this filter back. It then matches nothing.
            pattern.thread = None
