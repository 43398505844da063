"""A new input kind, engine or task needs only what docs/architecture.md says."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc

from sparkml_infer import OnnxTransformer
from sparkml_infer.batching.arrays import DenseRows
from sparkml_infer.engines.base import CPU
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.inputs import registry
from sparkml_infer.inputs.base import ColumnPlan, Encoder, InputPlan
from sparkml_infer.inputs.binding import Binding, BoundInput, Claim
from sparkml_infer.inputs.columns import is_text
from sparkml_infer.model.variables import DOUBLE
from sparkml_infer.scoring import planner
from sparkml_infer.tasks.base import Field, Nested, ResultColumn, Task
from tests.support import models
from tests.support.tables import FLOAT, STRING

DOUBLING = models.scale(2.0, "[N]")


@dataclass(frozen=True)
class Lengths(Encoder):
    name: str

    def encode(self, batch, plans, faults, resources):
        values = pc.utf8_length(batch.column(self.name)).to_numpy().astype(np.float32)
        rows = DenseRows.between(values, np.arange(len(values) + 1))
        return {self.name: (rows, np.empty((len(values), 0), np.int64))}


class LengthKind:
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

    monkeypatch.setattr(planner, "ENGINES", (plan_engine, *planner.ENGINES))
    columns = {"x": (FLOAT, [1.0, -1.0, 2.0])}
    assert score_alone(DOUBLING, columns, handleInvalid="keep") == {"y": [3.0, None, 6.0]}
    assert score_alone(models.identity(), columns) == {"y": [1.0, -1.0, 2.0]}


class Signs(Task):
    tensors = ("y",)

    def make_head(self, behaviour):
        return SimpleNamespace(
            layouts=[behaviour.outputs["y"]],
            fields={"sign": Field(DOUBLE, 0)},
            columns=[ResultColumn("sign", ("sign",))],
            reading={},
            finish=lambda tensors, _: {"sign": Nested.of_tensor(np.sign(tensors["y"]))},
        )


def test_a_task_gives_its_own_columns(score_alone):
    class SignStage(OnnxTransformer):
        def _own_tasks(self, model):
            return [Signs()]

    columns = {"x": (FLOAT, [4.0, None, -2.0])}
    assert score_alone(DOUBLING, columns, SignStage) == {"sign": [1.0, None, -1.0]}
