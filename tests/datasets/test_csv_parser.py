"""The parser alone, given lines as Spark cuts them."""

import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_infer.datasets.csv_parser import Dialect, Parser
from sparkml_infer.errors import DataError


def parse(data, header="ab", lines_in_a_batch=2, **dialect):
    lines = (data.encode() if isinstance(data, str) else data).removesuffix(b"\n").split(b"\n")
    table = pa.table({"line": lines, "file": ["f.csv"] * len(lines), "start": [0] * len(lines)})
    parser = Parser(Dialect(**dialect), list(header), list(header))
    batches = parser.parse(table.to_batches(lines_in_a_batch))
    return [list(row.values()) for batch in batches for row in batch.to_pylist()]


@settings(max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.lists(st.text('ab,"\n \\é\u0a0a', max_size=5), min_size=2, max_size=2), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-16", "utf-16-be", "utf-32"]),
    st.integers(1, 4),
)
def test_whatever_was_written_is_read_back(rows, ending, encoding, lines_in_a_batch):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows([["a", "b"], *rows])
    got = parse(text.getvalue().encode(encoding), "ab", lines_in_a_batch, encoding=encoding)
    assert got == [[cell or None for cell in row] for row in rows]


@pytest.mark.parametrize(
    ("text", "dialect", "expected"),
    [
        ('a,b\n5" nail,1\n"x\ny",2\n', {}, [['5" nail', "1"], ["x\ny", "2"]]),
        ("a,b\n1,red\r\n2,blue\n3,x\r", {}, [["1", "red"], ["2", "blue"], ["3", "x"]]),
        ('a,b\r\n1,"x\r\ny"\r\n2,"x\r\ny"\n', {}, [["1", "x\ny"], ["2", "x\r\ny"]]),
        ("a,b\n,\n \nNA,NA\n", {"null": "NA"}, [[None, None]]),
        ('a||b\n"1||2"||3|4\n', {"separator": "||"}, [["1||2", "3|4"]]),
        ('a,b\n#c\n"x\n#y",2\n', {"comment": "#"}, [["x\n#y", "2"]]),
        ('a,b\n"x\\"\\\\",C:\\d\n\\\\s,1', {"escape": "\\"}, [['x"\\', "C:\\d"], ["\\\\s", "1"]]),
        ('a,b\n"x,y"\n', {"quote": ""}, [['"x', 'y"']]),
        ("a,b\n1\n2,3\n", {"drops_malformed": True}, [["2", "3"]]),
        ("a,b\n 1 , 2 \n", {"strips_start": True, "strips_end": True}, [["1", "2"]]),
    ],
)
def test_dialects(text, dialect, expected):
    assert parse(text, **dialect) == expected


ODD_LINES = [
    *("", " ", ",", " ,\u2003", ",x", "é,", '"q",1', '"1', '2",3', "#c,1", "\ufeffx,1", "NA, 2 "),
    *("1,2\r", "1,2\r3,4", "1", "1,2,3", "C:\\d,\\", "1;2", "\0,1", "\x1c,\x85"),
]
DIALECTS = [
    *({}, {"comment": "#"}, {"escape": "\\"}, {"quote": ""}, {"drops_malformed": True}),
    *({"null": "NA", "strips_start": True}, {"skip_lines": 70}, {"encoding": "utf-8"}),
]


@settings(max_examples=300, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 279), st.sampled_from(ODD_LINES), max_size=3), st.data())
def test_long_runs_of_plain_lines_give_what_short_ones_do(odd, data):
    dialect = data.draw(st.sampled_from(DIALECTS))
    lines = [odd.get(number, f"{number},x") for number in range(280)]
    lines.insert(dialect.get("skip_lines", 0), "a,b")

    def outcome(lines_in_a_batch):
        try:
            return parse("\n".join(lines), "ab", lines_in_a_batch, **dialect)
        except DataError as error:
            # Which of two faults is met first depends on the batches.
            return str(error) if len(odd) == 1 else "refused"

    assert outcome(70) == outcome(7)


def test_quoted_empty_value_in_a_file_of_one_column():
    assert parse('a\n1\n""\n\n2\n', "a") == [["1"], [None], ["2"]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('a,b\n1,2\n3,"x"y\n', "in line 3.*lone quote"),
        ('a,b\n1,5" nail\n2,"open\n3,4\n', "in line 3.*never closed"),
        (b"a,b\n1,2\n3,4\n5,\xe9\n", "not UTF-8.* in line 4"),
        ("b,a\n1,2\n", "same header"),
        ("a,b\n1,2,3\n", "malformed: f.csv has '1,2,3' in line 2"),
    ],
)
def test_faults_name_their_line(data, message):
    with pytest.raises(DataError, match=message):
        parse(data)
