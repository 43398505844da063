"""Histograms as a Simple Binary Encoding group. docs/monitoring.md describes the layout."""

import logging
import math
import struct
from collections.abc import Iterable

from sparkml_infer.errors import ParamError, PersistenceError
from sparkml_infer.monitoring.histogram import APART, Histogram, StatsType

logger = logging.getLogger(__name__)

MOST_ENTRIES = 65_534
MOST_COUNTED = 4_294_967_293

_HEADER = struct.Struct("<HH")
_ENTRY = struct.Struct("<Bddi")
_COUNT = struct.Struct("<I")
_NULL_TYPE = 255
_NULL_BINS = -(2**31)
_NULL_COUNT = 4_294_967_294


def encode_histograms(histograms: Iterable[Histogram]) -> bytes:
    """Encode histograms as a group of Simple Binary Encoding (SBE).

    The form holds only the bins, so values outside them are left out with a warning.

    Parameters
    ----------
    histograms : iterable of Histogram
        At most 65,534 of them.

    Returns
    -------
    bytes

    Examples
    --------
    >>> encode_histograms([Histogram(StatsType.ACTIVATIONS, 0, 1, [5, 7])])[-12:].hex(" ", 4)
    '04000200 05000000 07000000'
    """
    histogram_list = list(histograms)
    encoded = b"".join(
        [_header(_ENTRY, len(histogram_list), "histograms"), *map(_encode, histogram_list)]
    )
    if apart := sum(getattr(histogram, name) for histogram in histogram_list for name in APART):
        logger.warning(
            "SBE has no place for the %d values that are NaN, infinite or outside the bins.", apart
        )
    return encoded


def decode_histograms(data: bytes | bytearray | memoryview) -> list[Histogram]:
    """Decode a group of histograms. Fields that a later writer added are skipped.

    Parameters
    ----------
    data : bytes
        The whole group, and nothing else.

    Returns
    -------
    list of Histogram

    Examples
    --------
    >>> data = encode_histograms([Histogram(StatsType.ACTIVATIONS, 0, 1, [5, 7])])
    >>> decode_histograms(data)[0].counts
    (5, 7)
    """
    reader = _Reader(memoryview(data).cast("B"))
    try:
        block, count = reader.header(_ENTRY)
        histograms = [_decode(reader, block) for _ in range(count)]
        reader.check_at_end()
    except ValueError as error:
        raise PersistenceError(f"The bytes are not a group of histograms. {error}") from None
    return histograms


def _header(block: struct.Struct, count: int, description: str) -> bytes:
    if count > MOST_ENTRIES:
        raise ParamError(
            f"SBE holds at most {MOST_ENTRIES:,} {description} in a group, not {count:,}."
        )
    return _HEADER.pack(block.size, count)


def _encode(histogram: Histogram) -> bytes:
    header = _header(_COUNT, len(histogram.counts), "bins")
    if (most := max(filter(None, histogram.counts), default=0)) > MOST_COUNTED:
        raise ParamError(f"SBE holds counts up to {MOST_COUNTED:,}, not {most:,}. Use JSON.")
    entry = _ENTRY.pack(
        _NULL_TYPE if histogram.stat_type is None else histogram.stat_type,
        math.nan if histogram.min_value is None else histogram.min_value,
        math.nan if histogram.max_value is None else histogram.max_value,
        len(histogram.counts) if histogram.states_bins else _NULL_BINS,
    )
    counts = [_NULL_COUNT if count is None else count for count in histogram.counts]
    return entry + header + struct.pack(f"<{len(counts)}I", *counts)


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def take(self, size: int) -> memoryview:
        start = self._position
        self._position += size
        if self._position > len(self._data):
            raise ValueError(
                f"They are cut off: {size:,} are needed from byte {start:,} of {len(self._data):,}."
            )
        return self._data[start : self._position]

    def header(self, known: struct.Struct) -> tuple[int, int]:
        block, count = _HEADER.unpack(self.take(_HEADER.size))
        if block < known.size or count > MOST_ENTRIES:
            raise ValueError(
                f"A group has {count:,} entries of {block} bytes, but the format has at most "
                f"{MOST_ENTRIES:,} of at least {known.size}."
            )
        return block, count

    def check_at_end(self) -> None:
        if left := len(self._data) - self._position:
            raise ValueError(f"{left:,} more follow its end.")


def _decode(reader: _Reader, entry_size: int) -> Histogram:
    kind, low, high, bins = _ENTRY.unpack_from(reader.take(entry_size))
    block, count = reader.header(_COUNT)
    if bins not in (count, _NULL_BINS):
        raise ValueError(f"A histogram of {bins:,} bins has {count:,} counts.")
    blocks = reader.take(block * count)
    counts = [value for (value,) in struct.iter_unpack(f"<I{block - _COUNT.size}x", blocks)]
    if max(counts, default=0) > _NULL_COUNT:
        raise ValueError(f"A count is above {MOST_COUNTED:,}.")
    return Histogram(
        None if kind == _NULL_TYPE else StatsType(kind),
        low,
        high,
        [None if value == _NULL_COUNT else value for value in counts],
        states_bins=bins != _NULL_BINS,
    )
