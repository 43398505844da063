"""Which rows run together, and what padding does to them."""

import tracemalloc
import weakref

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from sparkml_infer import DeviceError, InvalidRowError, load_model
from sparkml_infer.inputs.base import BATCH_BYTES
from tests.support import models
from tests.support.tables import FLOAT, LONG, VECTOR, array


def rows_of(*lengths):
    return {"x": (array(FLOAT), [[1.0] * length for length in lengths])}


def test_rows_are_grouped_by_shape(score_alone):
    assert score_alone(models.batch_size(), rows_of(1, 2, 1, 3, 1)) == {"y": [3, 1, 3, 1, 3]}


def test_batch_size_is_kept(score_alone):
    assert score_alone(models.batch_size(), rows_of(*[1] * 5), batchSize=2) == {"y": [2] * 4 + [1]}


def test_automatic_batch_size_follows_the_byte_budget(score_alone):
    quarter = BATCH_BYTES["cpu"] // 4 // 4
    results = score_alone(models.batch_size("[N,L]"), rows_of(*[quarter] * 6, 5 * quarter))
    assert results == {"y": [4, 4, 4, 4, 2, 2, 1]}


def test_budget_counts_the_widest_inner_tensor(score_alone):
    body = """wide = Expand(x, shape) total = ReduceSum<keepdims=0>(wide, axes)
              rows = Shape(total) y = Expand(rows, rows)"""
    width = BATCH_BYTES["cpu"] // 4 // 3
    model = models.model("(float[N,1] x) => (int64[N] y)", body, shape=[1, width], axes=[1])
    assert score_alone(model, rows_of(*[1] * 4)) == {"y": [3, 3, 3, 1]}


def test_padding_fills_rows_of_like_length_with_the_value(score_alone):
    results = score_alone(
        models.row_sum(shape="[N,L]"), rows_of(1, 9, 2, 7), padValue=100, batchSize=2
    )
    assert results == {"y": [101, 9, 2, 207]}


def test_pad_value_for_each_input(score_alone):
    model = models.model(
        "(int64[N,L] ids, int64[N,L] mask) => (int64[N] y, int64[N,L] z)",
        "kept = Mul(ids, mask) y = ReduceSum<keepdims=0>(kept, axes) z = Add(ids, mask)",
        axes=[1],
    )
    columns = {"ids": (array(LONG), [[1, 2, 3], [4]]), "mask": (array(LONG), [[1, 1, 1], [1]])}
    results = score_alone(model, columns, padValue={"ids": 99, "mask": 0})
    assert results == {"y": [6, 4], "z": [[2, 3, 4], [5]]}


def test_output_is_cut_back_to_the_input_that_it_follows(score_alone):
    model = models.model(
        "(float[N,?] a, float[N,?] b) => (float[N,?] p, float[N,?] q)", "p = Neg(a) q = Neg(b)"
    )
    a, b = [[1.0], [2.0] * 3, [3.0] * 2], [[4.0] * 2, [5.0], [6.0] * 3]
    results = score_alone(model, {"a": (array(FLOAT), a), "b": (array(FLOAT), b)}, padValue=0)
    assert results == {"p": [[-1], [-2] * 3, [-3] * 2], "q": [[-4] * 2, [-5], [-6] * 3]}


def test_padding_on_two_axes_is_cut_after_a_transpose(score_alone):
    model = models.model("(float[N,H,W] x) => (float[N,?,?] y)", "y = Transpose<perm=[0,2,1]>(x)")
    rows = [[[1.0, 2.0, 3.0]], [[4.0], [5.0]]]
    results = score_alone(model, {"x": (array(FLOAT, 2), rows)}, padValue=0)
    assert results == {"y": [[[1], [2], [3]], [[4, 5]]]}


def test_padding_that_cannot_be_cut_gives_way_to_grouping(score_alone, caplog):
    model = models.model("(float[N,L] x) => (float[N,?] y)", "y = Concat<axis=1>(x, x)")
    assert score_alone(model, rows_of(1, 2), padValue=0) == {"y": [[1, 1], [1, 1, 1, 1]]}
    assert "grouped by shape instead" in caplog.text


def test_short_rows_are_padded_to_a_fixed_length(score_alone):
    results = score_alone(models.row_sum(), rows_of(2, 4, 5), padValue=10, handleInvalid="keep")
    assert results == {"y": [22, 4, None]}


def test_pad_value_for_tokens_does_not_complete_features(score_alone):
    model = models.model(
        "(float[N,L] t, float[N,2] x) => (float[N,2] y, float[N,L] z)", "y = Neg(x) z = Neg(t)"
    )
    with pytest.raises(InvalidRowError, match="Column 'x' has 1 value"):
        score_alone(model, {"t": (array(FLOAT), [[1.0]]), **rows_of(1)}, padValue=0)


def test_sparse_vectors_are_made_dense_one_batch_at_a_time(score_alone):
    size, count = 100_000, 2000  # 800 MB if dense.
    vectors = [Vectors.sparse(size, {row: row}) for row in range(count)]
    tracemalloc.start()
    results = score_alone(models.row_sum(shape=f"[N,{size}]"), {"x": (VECTOR, vectors)})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert results == {"y": list(range(count))}
    assert peak < 20 << 20


@pytest.mark.parametrize("batch_size", [None, 3])
def test_only_the_rows_that_make_the_runtime_throw_fail(score_alone, batch_size):
    indices = np.random.default_rng(0).integers(0, 4, 50).tolist()
    results = score_alone(
        models.lookup(), {"x": (LONG, indices)}, errorCol="why", batchSize=batch_size
    )
    assert results["y"] == [[10, 20, 30, None][index] for index in indices]
    assert all("out of data bounds" in reason for reason in results["why"] if reason)
    with pytest.raises(InvalidRowError, match=r"out of data bounds.*column 'x'"):
        score_alone(models.lookup(), {"x": (LONG, indices)}, handleInvalid="error", errorCol="why")


def test_bad_row_that_fills_a_fixed_batch_fails_alone(score_alone):
    model = models.lookup()
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_value = 4
    results = score_alone(model, {"x": (LONG, [0, 1, 2, 0, 1, 9])}, handleInvalid="keep")
    assert results == {"y": [10, 20, 30, 10, 20, None]}


def greedy(most_rows):
    """Tells each row how many ran with it, and asks for petabytes if there are too many."""
    body = """rows = Shape<end=1>(x) over = Greater(rows, most) size = Where(over, huge, one)
        big = ConstantOfShape(size) zero = ReduceSum(big) whole = Cast<to=7>(zero)
        count = Add(rows, whole) counts = Expand(count, rows) y = Add(x, counts)"""
    signature = "(int64[N] x) => (int64[N] y)"
    return models.model(signature, body, most=[most_rows], huge=[2**50], one=[1])


@pytest.mark.parametrize("batch_size", [None, 20])
def test_batch_is_halved_until_it_fits_the_memory(score_alone, device, batch_size, caplog):
    columns = {"x": (LONG, list(range(0, 4000, 100)))}
    results = score_alone(greedy(6), columns, errorCol="why", batchSize=batch_size, device=device)
    assert results == {"y": list(range(5, 4005, 100)), "why": [None] * 40}
    # Later batches are not tried at a size that has failed.
    assert caplog.text.count("are halved") == (2 if batch_size else 3)


def test_other_models_make_room_first(score_alone, caplog):
    other = weakref.ref(load_model(models.scale(41.0), "cpu"))
    assert score_alone(greedy(4), {"x": (LONG, [0] * 8)}) == {"y": [4] * 8}
    assert other() is None
    assert caplog.text.index("unloaded") < caplog.text.index("halved")


@pytest.mark.gpu
def test_batch_past_the_memory_cap_gives_the_cpus_values(score_alone, caplog):
    body = "wide = MatMul(x, w) y = ReduceMax<axes=[1]>(wide)"
    weights = np.random.default_rng(0).random((1, 1 << 18), np.float32)
    model = models.model("(float[N,1] x) => (float[N,1] y)", body, w=weights)
    columns, cap = {"x": (FLOAT, [float(n) for n in range(512)])}, {"gpu_mem_limit": 64 << 20}
    options = {"batchSize": 512, "providerOptions": {"CUDAExecutionProvider": cap}}
    assert score_alone(model, columns, device="cuda", **options) == score_alone(model, columns)
    assert "are halved" in caplog.text


def test_running_out_of_memory_is_no_fault_of_a_row(score_alone):
    body = "big = ConstantOfShape(x) y = ReduceSum<keepdims=1>(big)"
    model = models.model("(int64[1] x) => (float[1] y)", body)
    with pytest.raises(DeviceError, match="ran out of memory"):
        score_alone(model, {"x": (LONG, [1, 2**50])}, handleInvalid="keep")
