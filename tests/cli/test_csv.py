"""CSV as people save it."""

import csv
import io

import pytest
from pyspark.ml.linalg import Vectors

from tests.support import models, texts
from tests.support.sessions import with_settings
from tests.support.tables import NAN, STRING, VECTOR, frame_of, same

CLEAN = 'zip,a,b,note\n00501,1.5,1,"Zoë, ""Z"""\n#2,5,2, NA \n'
EXPECTED = [
    {"zip": "00501", "a": "1.5", "b": "1", "note": 'Zoë, "Z"', "y": 0.5},
    {"zip": "#2", "a": "5", "b": "2", "note": " NA ", "y": 3.0},
]
SEMICOLONS = 'zip;a;b;note\n00501;1.5;1;"Zoë, ""Z"""\n#2;5;2; NA \n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.replace("zip", '"zip"').rstrip("\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
        CLEAN.replace("zip,a,b,note", " ZIP , A,B ,Note"),
        SEMICOLONS.replace("zip;a", '"zip";"a"'),
        "Sales report,,,\n,,,\n" + CLEAN,
    ],
)
def test_same_result_as_the_clean_file(job, content):
    job.write("in.csv", content)
    rows = job.score("--input @in.csv")
    assert [{key.lower(): value for key, value in row.items()} for row in rows] == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause", "flags"),
    [
        (CLEAN.encode("cp1252"), "--encoding windows-1252", "--encoding windows-1252"),
        (CLEAN.replace('""Z""', r"\"Z\""), "--read-option 'escape=", "--read-option 'escape=\\'"),
    ],
    ids=["windows", "backslashes"],
)
def test_message_names_a_flag_that_works(job, content, cause, flags):
    job.write("in.csv", content)
    assert cause in job.refusal("--input @in.csv")
    assert job.score(f"--input @in.csv {flags}") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n3\n4,5\n", "1 of 3 lines do not have the header's 2 value(s): in.csv has '3'"),
        ("a,b\n1,2\n3,4,5\n", "in.csv has '3,4,5'"),
        ('a,b,note\n1,2,"open\n3,4,lost\n', "never closed"),
        ('a,b,note\n1,2,"open\n3,4,"lost"\n', "never closed"),
        ('a,b,note\n1,2,5" nail\n3,4,"open\n5,6,x\n7,8,y\n', "in.csv has '3,4,\"open' in line 3"),
        ("a,b,A\n1,2,3\n", "repeats a name"),
        ("a,b\n1,2\n1d,2\n", "Column 'a' holds '1d', which is no number"),
        ("a,b\n1,2\nNA,2\n", "--read-option nullValue="),
        (f"a,b\n{'[' * 40},2\n", "level(s) of arrays"),
        ("", "is empty"),
    ],
)
def test_what_would_be_misread_is_refused(job, content, cause):
    job.write("in.csv", content)
    assert cause in job.refusal("--input @in.csv")


def test_title_is_skipped_in_every_file(job):
    for name in "ab":
        job.write(f"in/{name}.csv", f'Report "{name}\n\n{CLEAN}')
    assert job.score("--input @in --skip-lines 1") == EXPECTED * 2
    job.write("in.parquet", {"a": [1], "b": [1]})
    assert "is for CSV" in job.refusal("--input @in.parquet --skip-lines 1 --output @x", code=2)


def test_rows_of_nulls_are_rows(job):
    job.write("in.csv", 'a,b\n3,1\nNA,NA\n"",""\n')
    summary = job.run("--input @in.csv --read-option nullValue=NA --output @out").output
    assert "Rows without a result: 2" in summary
    assert [row["y"] for row in job.rows()] == [2, None, None]


def test_large_file_with_values_of_several_lines(job, spark):
    """Spark cuts it into parts, some of which start inside a value."""
    notes = [f'5" nail {row}' if row % 2 else f"{row},0,x\n{row}" for row in range(5000)]
    cells = [note if '"' in note else f'"{note}"' for note in notes]
    lines = "a,b,note\n" + "".join(f"{row},0,{cell}\n" for row, cell in enumerate(cells))
    job.write("in.csv", lines)
    with with_settings(spark, {"spark.sql.files.maxPartitionBytes": "30000"}):
        rows = job.score("--input @in.csv")
        assert spark.conf.get("spark.sql.files.maxPartitionBytes") == "30000"
        job.write("in.csv", f"{lines}1,2\n")
        assert "'1,2' in line 7,502" in job.refusal("--input @in.csv --output @other")
    assert [(row["y"], row["note"]) for row in rows] == list(enumerate(notes))
    assert len(list((job / "out").glob("part-*"))) == 2


def test_space_after_every_separator_is_no_part_of_a_value(job):
    job.model(models.identity("string"))
    job.write("in.csv", 'id, x\n1, Paris\n2, "Rome, Italy"\n')
    assert [row["y"] for row in job.score("--input @in.csv")] == ["Paris", "Rome, Italy"]


def test_text_is_tokenised_and_arrays_of_ids_are_not(job):
    texts.save_tokenizer(job.path)
    job.model(texts.text_model("int64[N,L] y", "y = Identity(input_ids)", mask=False))
    job.write("in.csv", 'text,ids\n"a\nb","[7, 8]"\n')
    assert job.score("--input @in.csv --input-col text")[0]["y"] == texts.ids_of("a b")
    assert job.score("--input @in.csv --input-col ids", "other")[0]["y"] == [7, 8]


def test_decimal_commas(job):
    job.write("in.csv", "a;b;c\n1,5;-1;2,5\n")
    assert "--decimal-comma" in job.refusal("--input @in.csv")
    flags = "--input @in.csv --separator ';' --decimal-comma"
    assert job.score(flags) == [{"a": "1,5", "b": "-1", "c": "2,5", "y": 2.5}]
    job.write("in.csv", "a;b\n1.500;1\n")
    assert "Thousands separators" in job.refusal(f"{flags} --output @other")


def test_line_breaks_in_quotes(job):
    job.write("in.csv", 'a,b,note\r\n2,1,"one\n3,4,two\n"\r\n5,1,x\r\n')
    assert [(r["note"], r["y"]) for r in job.score("--input @in.csv")] == [
        ("one\n3,4,two\n", 1),
        ("x", 4),
    ]


def test_unreadable_value_is_kept_with_its_reason_and_never_filled(job):
    job.write("in.csv", "a,b\nabc,1\n,1\n TRUE ,nan\n-Inf,1e2\n")
    rows = job.score("--input @in.csv --error-col why --fill-nulls 3")
    assert same([row["y"] for row in rows], [None, 2.0, NAN, -float("inf")])
    assert (rows[0]["a"], rows[0]["why"]) == ("abc", "Column 'a' holds 'abc', which is no number.")


def test_integers_stay_exact(job):
    job.model(models.identity("int64", "[N,1]"))
    job.write("in.csv", f"x\n{2**53 + 1}\n2.0\n1.9\n1e30\n{2**63}\nnan\n")
    rows = job.score("--input @in.csv --handle-invalid keep")
    assert [row["y"] for row in rows] == [[2**53 + 1], [2], None, None, None, None]


def test_string_input_gets_the_text(job):
    job.model(models.identity("string"))
    job.write("in.csv", "x\n00501\n[1]\n")
    assert [row["y"] for row in job.score("--input @in.csv")] == ["00501", "[1]"]


def test_files_and_partition_folders(job):
    job.write("in/zip=00501/0.csv", ",a,b\n0,2,1\n")
    job.write("in/zip=00502/1.csv", ",A,B\n0,5,1\n")
    rows = job.score("--input @in")
    assert sorted((row["zip"], row["y"]) for row in rows) == [("00501", 1), ("00502", 4)]
    job.write("in/zip=00502/2.csv", ",b,a\n0,1,5\n")
    assert "the same header" in job.refusal("--input @in --output @other")


def test_unnamed_columns_and_no_header(job):
    job.write("in.csv", "a,b,,\n3,1,,\n")
    assert job.score("--input @in.csv")[0]["y"] == 2
    job.write("in.csv", "3,1\n")
    flags = "--input @in.csv --read-option header=false --inputs '{a: _c0, b: _c1}'"
    assert job.score(flags, "other") == [{"_c0": "3", "_c1": "1", "y": 2}]


def test_header_alone_is_no_error(job):
    job.write("in.csv", "a,b\n")
    assert "Rows scored: 0" in job.score("--input @in.csv", "out.csv")
    assert job.text("out.csv") == "a,b,y\n"


def test_one_large_file_goes_to_several_tasks_in_order(job):
    job.write("in.csv", "a,b\n" + "".join(f"{row},0\n" for row in range(5000)))
    assert [row["y"] for row in job.score("--input @in.csv")] == list(range(5000))
    assert len(list((job / "out").glob("part-*"))) == 2


def test_hundreds_of_columns(job):
    job.model(models.row_sum(shape="[N,300]"))
    names = ",".join(f"c {n}.x" for n in range(300))
    job.write("in.csv", f"{names}\n{','.join(map(str, range(300)))}\n")
    (row,) = job.score(f"--input @in.csv --input-cols '{names}'")
    assert list(row.values()) == [*map(str, range(300)), sum(range(300))]


@pytest.mark.parametrize("format", ["csv", "tsv", "json", "orc"])
def test_arrays_and_vectors_can_be_read_back(job, spark, format):
    vectors = [Vectors.dense(0.1, NAN), Vectors.sparse(2, {1: 1e-30}), None]
    frame_of(spark, id=(STRING, "abc"), x=(VECTOR, vectors)).write.parquet(str(job / "in"))
    job.model(models.identity("double", "[N,2]"))
    job.score("--input @in", f"out.{format}")
    for column in "xy":
        rows = job.score(f"--input @out.{format} --input-col {column} --output-col z", column)
        assert same([row["z"] for row in rows], [[0.1, NAN], [0.0, 1e-30], None])


@pytest.mark.parametrize(
    ("element", "shape", "cell", "expected"),
    [
        ("int64", "[N,?]", f"[{2**53 + 1}, 2]", [2**53 + 1, 2]),
        ("float", "[N,?,?]", "[[1], [2]]", [[1.0], [2.0]]),
        ("string", "[N,?]", '["a", "b"]', ["a", "b"]),
    ],
)
def test_kinds_of_arrays(job, element, shape, cell, expected):
    job.model(models.identity(element, shape))
    cells = [cell, cell[:-1], cell + " 3"]
    job.write("in.csv", "x\n" + "".join('"{}"\n'.format(c.replace('"', '""')) for c in cells))
    rows = job.score("--input @in.csv --error-col why")
    assert [row["y"] for row in rows] == [expected, None, None]
    assert all("no array" in row["why"] for row in rows[1:])


def test_formulas_stay_text_and_numbers_stay_numbers(job):
    kept = ["-1.5", "+3", "-1,5", " plain ", "a=b", 'say "hi"\nagain']
    guarded = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    notes = kept + guarded
    job.write("in.parquet", {"=name": notes, "a": [-1] * len(notes), "b": [1] * len(notes)})
    job.score("--input @in.parquet", "out.csv")
    header, *rows = csv.reader(io.StringIO(job.text("out.csv")))
    assert header == ["'=name", "a", "b", "y"]
    assert [row[0] for row in rows] == kept + [f"'{note}" for note in guarded]
    assert {row[3] for row in rows} == {"-2.0"}


SHORT = "id,a,b\n007,3,1\né,5.5,2\n"


@pytest.mark.parametrize(
    "content",
    [
        SHORT.replace(",", ";"),
        "Sales, by region\r\n\r\nExported\t\t\r\n" + SHORT.replace(",", "\t"),
        "sep=,\n" + SHORT,
        "sep=:\n" + SHORT.replace(",", ":"),
        "Title,,\n" + SHORT,
        ("\ufeff" + SHORT.replace(",", "\t").replace("\n", "\r\n")).encode("utf-16-le"),
        ("\ufeffTitle\n" + SHORT).encode("utf-16-be"),
    ],
)
def test_header_and_separator_are_found_by_the_models_columns(job, content):
    job.write("in.csv", content)
    assert job.score("--input @in.csv") == [
        {"id": "007", "a": "3", "b": "1", "y": 2},
        {"id": "é", "a": "5.5", "b": "2", "y": 3.5},
    ]


def test_value_that_equals_the_only_needed_name_is_no_header(job):
    job.model(models.identity())
    job.write("in.csv", "kind,size\nw,1\nx,2\ny,3\n")
    assert "No column is named like" in job.refusal("--input @in.csv")
