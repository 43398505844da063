"""What a task sends back: rows that Spark sums by their first three fields.

They are a task's output, so Spark counts those of one attempt only, unlike accumulators.
"""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

#: `key` is a measure and `slot` the partition. `text` is the device.
TASK = "task"
#: `key` is a kind of reason, and `text` one message of that kind.
REASON = "reason"
#: `key` is a histogram's name, for the last three. `low` and `high` span its finite values.
SPAN = "span"
#: `slot` is one of the histogram's slots.
COUNT = "count"
#: `slot` is 0 for rows and 1 for elements.
NULLS = "nulls"


class Tally(NamedTuple):
    kind: str
    key: str
    slot: int = 0
    #: Summed. A time is in nanoseconds.
    total: int = 0
    #: The least is kept of these two, and the greatest of `high`.
    text: str = ""
    low: float = 0.0
    high: float = 0.0


_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}
TALLY_TYPE = pa.struct([(name, _ARROW_TYPES[kind]) for name, kind in Tally.__annotations__.items()])


def to_arrow(tallies: Iterable[Tally]) -> pa.StructArray:
    return pa.array(list(tallies), TALLY_TYPE)
