"""Modules of PyTorch and Keras, in memory and in files, against their own results."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor, OnnxTransformer
from tests.support.pictures import encoded, noise
from tests.support.references import opened, scored
from tests.support.tables import DOUBLE, FLOAT, LONG, array, frame_of, score_with_spark

ROWS = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
COLUMNS = {name: (DOUBLE, values.tolist()) for name, values in zip("abc", ROWS.T, strict=True)}
VECTORS = {"x": (array(FLOAT), ROWS.tolist())}
FEATURES = {"inputCols": list("abc")}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))


def results_of(module, *rows):
    with torch.no_grad():
        return copy.deepcopy(module).eval()(*map(torch.tensor, rows)).numpy()


def is_exported(stage):
    return not stage._pinned_model().model.bundle.calls_library


def branching():
    class Branching(nn.Module):
        """No exporter follows NumPy."""

        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 1)

        def forward(self, x):
            if (x > 100).any():
                raise ValueError("too large")
            return self.layer(torch.from_numpy(np.sort(x.numpy(), axis=1)))

    return Branching()


def test_module_in_training_mode_is_scored_in_evaluation_and_left_alone(spark, tmp_path, caplog):
    module = network()
    expected = results_of(module, ROWS)
    state = torch.get_rng_state()
    stage = OnnxClassifier(model=module, **FEATURES)
    module[0].weight.data.zero_()
    got = score_with_spark(spark, stage, COLUMNS)
    np.testing.assert_allclose(got["rawPrediction"], expected, atol=1e-5)
    assert module.training
    assert not module[1].num_batches_tracked
    assert torch.equal(state, torch.get_rng_state())
    assert caplog.text.count("Exporting") == 1
    stage.save(tmp_path / "stage")
    assert not list((tmp_path / "stage").rglob("*pickle*"))
    assert score_with_spark(spark, OnnxClassifier.load(tmp_path / "stage"), COLUMNS) == got


def test_module_that_cannot_be_exported_runs_on_the_workers(spark, tmp_path):
    module = branching()
    columns = {"x": (array(FLOAT), [*ROWS.tolist(), None, [1.0, 200.0, 3.0]])}
    stage = OnnxRegressor(model=module, inputCol="x", errorCol="error")
    got = score_with_spark(spark, stage, columns)
    np.testing.assert_allclose(got["prediction"][:-2], results_of(module, ROWS)[:, 0], atol=1e-6)
    assert got["prediction"][-2:] == [None, None]
    assert "too large" in got["error"][-1]
    assert "its own library" in str(stage.describe())
    stage.save(tmp_path / "stage")
    loaded = OnnxRegressor.load(tmp_path / "stage")
    with pytest.raises(ModelError, match="allowPickle"):
        loaded.transform(frame_of(spark, **columns))
    assert score_with_spark(spark, loaded.setAllowPickle(True), columns) == got


def test_engine_library_exports_nothing(score_alone, caplog):
    module = network()
    got = score_alone(module, VECTORS, inputCol="x", engine="library")["output"]
    np.testing.assert_allclose(got, results_of(module, ROWS), atol=1e-6)
    assert "Exporting" not in caplog.text


def test_sequences_of_any_length_and_two_inputs(spark):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(20, 4)
            self.lstm = nn.LSTM(4, 5, batch_first=True)
            self.head = nn.Linear(8, 1)

        def forward(self, words, extra):
            return self.head(torch.cat([self.lstm(self.words(words))[0][:, -1], extra], 1))

    module = Tagger()
    words = [[1, 2, 19], [4], [5, 6, 7, 8, 9], [0, 3, 3]]
    extra = ROWS[:4].tolist()
    columns = {"words": (array(LONG), words), "extra": (array(FLOAT), extra)}
    got = score_with_spark(spark, OnnxRegressor(model=module), columns)["prediction"]
    expected = [results_of(module, [a], [b]).item() for a, b in zip(words, extra, strict=True)]
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_module_that_looks_up_one_of_its_columns(score_alone):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.plans = nn.Embedding(4, 2)
            self.head = nn.Linear(4, 1)

        def forward(self, x):
            return self.head(torch.cat([self.plans(x[:, 0].long()), x[:, 1:]], 1))

    module = Mixed()
    rows = np.column_stack([np.arange(7) % 4, ROWS[:, 1:]]).astype(np.float32)
    columns = COLUMNS | {"a": (DOUBLE, rows[:, 0].tolist())}
    got = score_alone(module, columns, OnnxRegressor, **FEATURES)["prediction"]
    np.testing.assert_allclose(got, results_of(module, rows)[:, 0], atol=1e-5)


def test_wrong_number_of_columns_is_explained(score_alone):
    with pytest.raises(ModelError, match=r"accepts no rows.*cannot be multiplied"):
        score_alone(network(), COLUMNS, inputCols=["a", "b"])


def test_picture_module_with_torchvision_s_preset():
    import torchvision

    module = nn.Sequential(
        nn.Conv2d(3, 4, 5, stride=3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    )
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    files = [encoded(noise(*size)) for size in [(60, 90), (301, 257)]]
    expected = results_of(module, np.stack([prepare(opened(file)) for file in files]))
    got = scored(OnnxClassifier, module, files, imageConfig=prepare)["rawPrediction"]
    np.testing.assert_allclose(got, expected, atol=1e-5)


def save_program(module, path):
    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(module, (torch.ones(2, 3),), dynamic_shapes=(rows,))
    torch.export.save(program, path)


SAVERS = {
    "model.pt2": save_program,
    "script.pt": lambda module, path: torch.jit.script(module).save(path),
    "traced.pt": lambda module, path: torch.jit.trace(module, torch.ones(2, 3)).save(path),
    "whole.pth": torch.save,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", SAVERS)
def test_files_of_pytorch(name, tmp_path, score_alone):
    module = network().eval()
    SAVERS[name](module, tmp_path / name)
    with pytest.raises(ModelError, match="allowPickle"):
        score_alone(tmp_path / name, COLUMNS, **FEATURES)
    for engine in ("auto", "library"):
        got = score_alone(tmp_path / name, COLUMNS, allowPickle=True, engine=engine, **FEATURES)
        np.testing.assert_allclose(got["output"], results_of(module, ROWS), atol=1e-5)
    assert is_exported(OnnxTransformer(model=tmp_path / name, allowPickle=True, **FEATURES))


def test_file_of_weights_alone_is_explained(tmp_path, score_alone):
    torch.save(network().state_dict(), tmp_path / "weights.pt")
    with pytest.raises(ModelError, match="only weights"):
        score_alone(tmp_path / "weights.pt", COLUMNS, allowPickle=True, **FEATURES)


def keras_network(*layers):
    import keras

    dense = [keras.layers.Dense(4, "relu"), keras.layers.Dropout(0.5)]
    return keras.Sequential([keras.Input((3,)), *layers, *dense, keras.layers.Dense(2, "softmax")])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_keras_model_and_its_file(tmp_path, score_alone):
    model = keras_network()
    model.save(tmp_path / "model.keras")
    for source in (model, tmp_path / "model.keras"):
        got = score_alone(source, COLUMNS, OnnxClassifier, **FEATURES)["probability"]
        np.testing.assert_allclose(got, model.predict(ROWS, verbose=0), atol=1e-5)
    assert is_exported(OnnxClassifier(model=model))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_keras_file_with_a_lambda_needs_permission(tmp_path, score_alone):
    import keras

    model = keras_network(keras.layers.Lambda(lambda x: x * 2))
    model.save(tmp_path / "model.keras")
    with pytest.raises(ModelError, match="allowPickle"):
        score_alone(tmp_path / "model.keras", COLUMNS, **FEATURES)
    got = score_alone(tmp_path / "model.keras", COLUMNS, allowPickle=True, **FEATURES)["output"]
    np.testing.assert_allclose(got, model.predict(ROWS, verbose=0), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flavour", ["pytorch", "keras"])
def test_mlflow_flavours(flavour, tmp_path, score_alone):
    mlflow = pytest.importorskip("mlflow")
    options = {"pip_requirements": []}
    if flavour == "keras":
        model = keras_network()
        expected = model.predict(ROWS, verbose=0)
    else:
        model = network().eval()
        expected = results_of(model, ROWS)
        options["input_example"] = ROWS[:2]
    getattr(mlflow, flavour).save_model(model, str(tmp_path / "logged"), **options)
    got = score_alone(tmp_path / "logged", VECTORS, inputCol="x", allowPickle=True)
    np.testing.assert_allclose(next(iter(got.values())), expected, atol=1e-5)
