"""Exported networks give what PyTorch does."""

import numpy as np
import pytest

from sparkml_infer import OnnxClassifier
from tests.support.tables import FLOAT, LONG, array

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", params=["dynamic", "fixed"])
def network(request, tmp_path_factory):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)]
    module, path = nn.Sequential(*layers).eval(), tmp_path_factory.mktemp("torch") / "net.onnx"
    axes = ({0: torch.export.Dim("batch")},) if request.param == "dynamic" else None
    torch.onnx.export(module, (torch.ones(8, 3, 4, 4),), path, dynamic_shapes=axes, verbose=False)
    return module, path


def test_logits_become_probabilities(score, network):
    module, path = network
    images = torch.randn(21, 3, 4, 4)
    rows = {"image": (array(FLOAT, 3), images.tolist())}
    results = score(path, rows, OnnxClassifier, inputCol="image")
    expected = module(images).detach()
    np.testing.assert_allclose(results["rawPrediction"], expected, atol=1e-5)
    np.testing.assert_allclose(results["probability"], expected.softmax(dim=1), atol=1e-5)
    assert results["prediction"] == expected.argmax(dim=1).tolist()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(20, 4), nn.LSTM(4, 3, batch_first=True)

    def forward(self, tokens):
        steps, (last, _) = self.lstm(self.embedding(tokens))
        return steps, last


def test_recurrent_network_whose_state_has_the_batch_second(score_alone, tmp_path):
    module, path = Tagger().eval(), tmp_path / "tagger.onnx"
    torch.onnx.export(
        module,
        (torch.ones(1, 5, dtype=torch.long),),
        path,
        input_names=["tokens"],
        output_names=["steps", "last"],
        dynamic_axes={"tokens": {0: "batch", 1: "length"}},
        dynamo=False,
    )
    rows = [[1, 2], [3, 4, 5], [6, 7]]
    results = score_alone(path, {"tokens": (array(LONG), rows)})
    for row, steps, last in zip(rows, results["steps"], results["last"], strict=True):
        expected_steps, expected_last = module(torch.tensor([row]))
        np.testing.assert_allclose(steps, expected_steps[0].detach(), atol=1e-5)
        np.testing.assert_allclose(last, expected_last[:, 0].detach(), atol=1e-5)
