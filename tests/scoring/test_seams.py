"""A new kind of model, input kind, engine or task needs only what docs/architecture.md says."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
import pytest

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor, OnnxTransformer
from sparkml_infer.batching.arrays import DenseRows
from sparkml_infer.engines.base import CPU
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.inputs import registry
from sparkml_infer.inputs.base import ColumnPlan, Encoder, InputPlan
from sparkml_infer.inputs.binding import Binding, BoundInput, Claim, InputKind
from sparkml_infer.inputs.columns import is_text
from sparkml_infer.inputs.tensors.kind import TensorKind
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult, RowCost
from sparkml_infer.model.variables import DOUBLE, Variable
from sparkml_infer.model_kinds import registry as model_registry
from sparkml_infer.model_kinds.onnx_graph import planning
from sparkml_infer.scoring.model import Analysis, EnginePlan, Model, make_reference
from sparkml_infer.storage import store
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, Task
from sparkml_infer.tasks.regression.task import RegressionTask
from tests.support import models
from tests.support.tables import FLOAT, STRING, frame_of

DOUBLING = models.scale(2.0, "[N]")


@dataclass(frozen=True)
class Lengths(Encoder):
    name: str

    def encode(self, batch, plans, faults, resources):
        values = pc.utf8_length(batch.column(self.name)).to_numpy().astype(np.float32)
        rows = DenseRows.between(values, np.arange(len(values) + 1))
        return {self.name: (rows, np.empty((len(values), 0), np.int64))}


class LengthKind(InputKind):
    def claim(self, request, needed, columns):
        return [Claim([v.name], v) for v in needed if is_text(columns.get(v.name).dataType)]

    def bind(self, context, claims):
        plans = [InputPlan(each.lead, (ColumnPlan(each.lead.name),), ()) for each in claims]
        return Binding([BoundInput(p, ()) for p in plans], [Lengths(c.lead.name) for c in claims])


def test_an_input_kind_feeds_a_model_beside_the_others(score_alone, monkeypatch):
    monkeypatch.setattr(registry, "INPUT_KINDS", (LengthKind(), *registry.INPUT_KINDS))
    columns = {"a": (STRING, ["four", "é"]), "b": (FLOAT, [1.0, 3.0])}
    assert score_alone(models.difference(), columns) == {"y": [3.0, -2.0]}


class Tripling:
    files, device = (), CPU

    def open(self, folder, placement):
        return self

    def run(self, batch):
        if (batch.data[0] < 0).any():
            raise InvalidRowError("It is negative.")
        return {"y": batch.data[0] * 3}


def test_an_engine_takes_only_its_models_and_gets_bad_rows_found(score_alone, monkeypatch):
    def plan_engine(bundle, device, options):
        return Tripling() if "Mul" in bundle.operators else None

    monkeypatch.setattr(planning, "ENGINES", (plan_engine, *planning.ENGINES))
    columns = {"x": (FLOAT, [1.0, -1.0, 2.0])}
    assert score_alone(DOUBLING, columns, handleInvalid="keep") == {"y": [3.0, None, 6.0]}
    assert score_alone(models.identity(), columns) == {"y": [1.0, -1.0, 2.0]}


class Signs(Task):
    tensors = ("y",)

    def make_head(self, probe_result):
        return SimpleNamespace(
            layouts=[probe_result.outputs["y"]],
            fields={"sign": Field(DOUBLE, 0)},
            columns=[ResultColumn("sign", ("sign",))],
            decisions={},
            finish=lambda tensors, _: {"sign": NestedValues.of_tensor(np.sign(tensors["y"]))},
        )


def test_a_task_gives_its_own_columns(score_alone):
    class SignStage(OnnxTransformer):
        def _own_tasks(self, model):
            return [Signs()]

    columns = {"x": (FLOAT, [4.0, None, -2.0])}
    assert score_alone(DOUBLING, columns, SignStage) == {"sign": [1.0, None, -1.0]}


@dataclass(frozen=True)
class ScalingSpec:
    files: tuple
    device = CPU

    def open(self, folder, placement):
        factor = float(Fraction((folder / self.files[0]).read_text()))
        return SimpleNamespace(device=CPU, run=lambda batch: {"y": batch.data[0] * factor})


@dataclass(frozen=True)
class FractionModel(Model):
    """A toy that is no graph: a fraction, by which it multiplies a column."""

    stored_suffix = ".fraction"
    inputs = (Variable("x", DOUBLE, ("N",)),)
    outputs = (Variable("y", DOUBLE, ("N",)),)
    input_kinds = (TensorKind(),)

    file: Path

    @classmethod
    def from_object(cls, opened):
        source = opened.value
        if not isinstance(source, Fraction):
            return None
        file = store.put_bytes(str(source).encode(), cls.stored_suffix)
        return make_reference(str(source), cls(file))

    @classmethod
    def from_saved(cls, main, files, origin):
        return cls(main)

    @property
    def paths(self):
        return [self.file]

    def analyse(self, request, columns, *, checks):
        binding = registry.bind_inputs(request, self, columns, checks=checks)
        layout = OutputLayout("y", DOUBLE, (), follows={}, usual_shape=())
        return Analysis(request, self, binding, ProbeResult({"y": layout}, RowCost(1, 8, 8)))

    def plan_engine(self, analysis, columns, has_gpus):
        return EnginePlan(ScalingSpec((self.file.name,)), analysis.binding.encoders)

    def regressor_task(self, pinned, output, column):
        return RegressionTask("y", column)


@pytest.fixture
def fractions(monkeypatch):
    monkeypatch.setattr(model_registry, "MODEL_KINDS", (FractionModel, *model_registry.MODEL_KINDS))


def test_a_kind_of_model_is_scored_and_described(fractions, score_alone):
    columns = {"x": (FLOAT, [4.0, None, -2.0])}
    assert score_alone(Fraction(1, 2), columns) == {"y": [2.0, None, -1.0]}
    assert score_alone(DOUBLING, columns) == {"y": [8.0, None, -4.0]}
    assert "double[N]" in str(OnnxRegressor(model=Fraction(1, 2)).describe())
    with pytest.raises(ModelError, match="has no classes"):
        score_alone(Fraction(1, 2), columns, OnnxClassifier)


@pytest.mark.only_on("local")
def test_a_kind_of_model_is_saved_and_takes_every_route(fractions, spark, tmp_path, monkeypatch):
    # Workers cannot import this module, so its spec must travel by value.
    monkeypatch.setattr(ScalingSpec, "__module__", "__main__")
    OnnxRegressor(model=Fraction(1, 2)).save(tmp_path / "stage")
    stage = OnnxRegressor.load(tmp_path / "stage")
    frame = frame_of(spark, x=(FLOAT, [4.0]))
    frame.write.parquet(str(tmp_path / "rows"))
    assert stage.transform(frame).first().prediction == 2
    assert stage.transformParquet(spark, tmp_path / "rows").first().prediction == 2
    assert frame.select(stage.udf()("x")).first()[0] == 2
    assert stage.profile(frame).histograms["prediction"].max_value == 2
