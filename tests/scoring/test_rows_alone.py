"""A row's results do not depend on the rows beside it, unless the user batches them."""

import numpy as np
import pytest

from sparkml_infer import ModelError
from tests.support import models
from tests.support.tables import FLOAT, array

ROWS = [[0.3, 1.0], [250.0, -7.0], [0.01, 0.02], [4.0, 3.0], [9.0, 0.5]]
COLUMN = {"x": (array(FLOAT), ROWS)}
CENTRED = "mean = ReduceMean<axes=[0]>(x) half = Mul(mean, share) y = Sub(x, half)"
QUANTISED = "q, step, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, step, zero)"


def graph(body, batch="N"):
    return models.model(f"(float[{batch},2] x) => (float[{batch},2] y)", body, share=0.5)


@pytest.mark.parametrize(("body", "batch"), [(CENTRED, "N"), (QUANTISED, "N"), (QUANTISED, 4)])
def test_each_row_is_scored_as_if_alone(score_alone, caplog, body, batch):
    alone = [score_alone(graph(body), {"x": (array(FLOAT), [row])})["y"][0] for row in ROWS]
    caplog.clear()
    assert score_alone(graph(body, batch), COLUMN)["y"] == alone
    assert "each row is scored alone" in caplog.text
    assert score_alone(graph(body, batch), COLUMN, batchSize=4)["y"] != alone


def test_fixed_batch_that_mixes_its_rows_is_refused(score_alone):
    body = "y, mean, spread = BatchNormalization<training_mode=1>(x, one, none, none, one)"
    weights = {"one": np.ones(2, np.float32), "none": np.zeros(2, np.float32)}
    model = models.model("(float[4,2] x) => (float[4,2] y)", body, **weights)
    with pytest.raises(ModelError, match=r"mixes rows.*Export it in evaluation mode"):
        score_alone(model, COLUMN)
