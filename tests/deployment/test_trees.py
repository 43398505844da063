"""Trees on executors that have no Numba, and on ones that are assigned a GPU."""

import pytest

from sparkml_infer import ModelError, OnnxClassifier
from tests.support.customers import TEST, TRAIN, TWO, assert_close, columns_of
from tests.support.tables import score_with_spark

pytestmark = pytest.mark.only_on("cluster", "gpu-cluster")
NAMES = ["plan", "income"]


@pytest.fixture(scope="module")
def forest():
    kind = pytest.importorskip("sklearn.ensemble").RandomForestClassifier
    return kind(5, random_state=0).fit(TRAIN[NAMES], TWO)


def test_an_export_needs_neither_numba_nor_the_gpu(spark, forest):
    rows = TRAIN[NAMES][:1].to_numpy("float32")
    stage = OnnxClassifier(model=pytest.importorskip("skl2onnx").to_onnx(forest, rows))
    results = score_with_spark(spark, stage.setInputCols(NAMES), columns_of(TEST))
    assert_close(results["probability"], forest.predict_proba(TEST[NAMES]))


def test_a_forest_says_what_the_workers_lack(spark, forest):
    with pytest.raises(ModelError, match=r"numba.*`trees` extra"):
        score_with_spark(spark, OnnxClassifier(model=forest), columns_of(TEST))
