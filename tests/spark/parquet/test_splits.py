from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_infer.spark.parquet.footers import DataFile
from sparkml_infer.spark.parquet.survey import split

MB = 1 << 20


def file_of(name, *groups):
    """Each of `groups` is (rows, bytes)."""
    return DataFile(name, 0, b"", tuple(g[0] for g in groups), tuple(g[1] for g in groups))


def rows_of(tasks):
    return [sum(len(piece.rows) for piece in task) for task in tasks]


GROUPS = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 900 * MB)), max_size=4)


@settings(derandomize=True, deadline=None)
@given(st.lists(GROUPS, max_size=5), st.integers(1, 40), st.integers(1, 500 * MB))
def test_every_row_is_in_one_task_and_in_order(layouts, slots, task_bytes):
    files = [file_of(str(index), *groups) for index, groups in enumerate(layouts)]
    tasks = split(files, slots, task_bytes)
    dealt = [(piece.file.uri, row) for task in tasks for piece in task for row in piece.rows]
    assert dealt == [(file.uri, row) for file in files for row in range(sum(file.group_rows))]
    assert all(rows_of(tasks))


def test_tasks_are_even_in_bytes_and_not_in_rows():
    files = [file_of("wide", *[(1000, 100 * MB)] * 2), file_of("narrow", *[(4000, 100 * MB)] * 2)]
    assert rows_of(split(files, 2, 256 * MB)) == [2000, 8000]


def test_tasks_come_in_whole_waves():
    assert rows_of(split([file_of("a", *[(1000, 50 * MB)] * 24)], 4, 256 * MB)) == [3000] * 8


def test_small_files_share_a_task():
    files = [file_of(str(index), (100, 1000)) for index in range(1000)]
    assert [len(task) for task in split(files, 2, 256 * MB)] == [500, 500]


def test_one_row_group_is_not_decoded_by_every_core_of_a_cluster():
    assert len(split([file_of("a", (1_000_000, 100 * MB))], 1000, 256 * MB)) == 16
