import numpy as np
import pytest

from sparkml_infer import DataBatch, DataDesc, ParamError

X, Y = np.arange(6).reshape(3, 2), np.array([7, 8, 9])


def test_only_data_is_required():
    batch = DataBatch.Builder().set_data(X).build()
    assert batch.data[0] is X
    assert (batch.label, batch.index, batch.pad, batch.bucket_key) == (None, None, 0, None)
    with pytest.raises(ParamError, match="needs data"):
        DataBatch.Builder().set_label(Y).build()


def test_builder_sets_every_part():
    x, y = DataDesc("x", (3, 2), np.int64, "NC"), DataDesc("y", (3,))
    batch = (
        DataBatch.Builder()
        .set_data([X])
        .set_label(Y)
        .set_index([4, 5, 5])
        .set_pad(1)
        .set_bucket_key(2)
        .provide_data_desc(x)
        .provide_label_desc([y])
        .build()
    )
    assert (batch.data[0] is X, batch.label[0] is Y, batch.index.tolist()) == (
        True,
        True,
        [4, 5, 5],
    )
    assert (batch.pad, batch.bucket_key, batch.data_desc, batch.label_desc) == (1, 2, [x], [y])


@pytest.mark.parametrize(("layout", "axis"), [(None, 0), ("NT", 0), ("TN", 1), ("HW", 0)])
def test_batch_axis_is_where_n_stands(layout, axis):
    assert DataDesc("x", (3, 2), layout=layout).batch_axis == axis


def test_filler_rows_are_copies_of_real_ones():
    batch = DataBatch({"x": X}, Y, index=[4, 5, 6]).padded(5)
    assert batch.data[0].tolist() == [[0, 1], [2, 3], [4, 5], [4, 5], [4, 5]]
    assert batch.label[0].tolist() == [7, 8, 9, 9, 9]
    assert (batch.index.tolist(), batch.pad) == ([4, 5, 6, 6, 6], 2)
    assert batch.data_desc == [DataDesc("x", (5, 2), X.dtype)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataBatch([X, Y[:2]]), "equally many rows"),
        (lambda: DataBatch(X, index=[0]), "equally many rows"),
        (lambda: DataBatch(X, pad=4), "pad must be"),
        (lambda: DataBatch(X, pad=-1), "pad must be"),
        (lambda: DataBatch(X).padded(2), "cannot be padded"),
        (lambda: DataBatch(X, data_desc=[DataDesc("x", (2, 3))]), "give shapes"),
        (lambda: DataBatch({"x": X}, data_desc=[DataDesc("y", (3, 2))]), "must name"),
        (lambda: DataDesc("x", (3, 2), layout="NCH"), "one letter for each axis"),
    ],
)
def test_parts_that_disagree(make, message):
    with pytest.raises(ParamError, match=message):
        make()
