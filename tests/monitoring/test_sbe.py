import contextlib
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_infer import (
    Histogram,
    ParamError,
    PersistenceError,
    StatsType,
    decode_histograms,
    encode_histograms,
)

EXAMPLE = Histogram(StatsType.ACTIVATIONS, 0, 1, [5, 7])
ENTRY = "03 0000000000000000 000000000000f03f 02000000"
EXAMPLE_BYTES = bytes.fromhex(f"15000100 {ENTRY} 04000200 05000000 07000000")
NULLS = Histogram(None, None, None, [None, 4_294_967_293], states_bins=False)
NULL_BYTES = bytes.fromhex(
    "15000100 ff 000000000000f87f 000000000000f87f 00000080 04000200 feffffff fdffffff"
)


@st.composite
def histograms(draw):
    ends = sorted(draw(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2)))
    return Histogram(
        draw(st.none() | st.sampled_from(StatsType)),
        *(draw(st.sampled_from([end, None])) for end in ends),
        draw(st.lists(st.none() | st.integers(0, 4_294_967_293), max_size=8)),
        states_bins=draw(st.booleans()),
    )


@pytest.mark.parametrize(
    ("group", "data"), [([EXAMPLE], EXAMPLE_BYTES), ([NULLS], NULL_BYTES), ([], b"\x15\0\0\0")]
)
def test_known_bytes(group, data):
    assert encode_histograms(iter(group)) == data
    assert decode_histograms(data) == decode_histograms(bytearray(data)) == group


@settings(deadline=None)
@given(st.lists(histograms(), max_size=4))
def test_round_trip_and_every_cut(group):
    data = encode_histograms(group)
    assert decode_histograms(data) == group
    for length in range(len(data)):
        with pytest.raises(PersistenceError, match="cut off"):
            decode_histograms(data[:length])


@settings(deadline=None)
@given(st.lists(histograms(), max_size=3), st.integers(0, 10**6), st.integers(0, 255))
def test_damage_gives_histograms_or_our_error(group, position, byte):
    data = bytearray(encode_histograms(group))
    data[position % len(data)] = byte
    with contextlib.suppress(PersistenceError):
        decoded = decode_histograms(data)
        assert decode_histograms(encode_histograms(decoded)) == decoded


def test_longer_blocks_are_honoured():
    longer = f"{ENTRY} aabbcc 06000200 05000000 dddd 07000000 eeee"
    assert decode_histograms(bytes.fromhex(f"18000200 {longer} {longer}")) == [EXAMPLE] * 2


@pytest.mark.parametrize(
    ("offset", "replacement", "cause"),
    [
        (0, "1400", "entries of 20 bytes"),
        (2, "ffff", "65,535 entries"),
        (2, "0000", "33 more follow"),
        (4, "04", "not a valid StatsType"),
        (5, "0000000000000040", "minimum 2.0 is above"),
        (21, "ffffff7f", "2,147,483,647 bins has 2 counts"),
        (21, "ffffffff", "-1 bins"),
        (25, "0000", "entries of 0 bytes"),
        (29, "ffffffff", "count is above"),
    ],
)
def test_bytes_outside_the_format(offset, replacement, cause):
    data, new = bytearray(EXAMPLE_BYTES), bytes.fromhex(replacement)
    data[offset : offset + len(new)] = new
    with pytest.raises(PersistenceError, match=cause):
        decode_histograms(data)


def test_counts_past_the_buffer_allocate_nothing():
    data = struct.pack("<HHBddiHH", 21, 65_534, 3, 0, 1, 65_534, 65_535, 65_534)
    tracemalloc.start()
    try:
        with pytest.raises(PersistenceError, match="cut off"):
            decode_histograms(data)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_largest_group_fits_and_a_larger_one_is_refused():
    widest = Histogram(None, 0, 1, [1] * 65_534)
    assert decode_histograms(encode_histograms([widest])) == [widest]
    for group in (
        [EXAMPLE] * 65_535,
        [Histogram(None, 0, 1, [1] * 65_535)],
        [Histogram(None, 0, 1, [4_294_967_294])],
    ):
        with pytest.raises(ParamError, match="SBE holds"):
            encode_histograms(group)


def test_what_the_form_cannot_hold_is_warned_of(caplog):
    apart = Histogram(StatsType.ACTIVATIONS, 0, 1, [5, 7], nan=2, above=1)
    assert encode_histograms([apart]) == EXAMPLE_BYTES
    assert "no place for the 3 values" in caplog.text
