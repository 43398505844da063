"""The stage that predicts numbers."""

from sparkml_infer.model.bundle import ModelReference
from sparkml_infer.stages.base import OnnxPredictor
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.regression.task import RegressionTask


class OnnxRegressor(OnnxPredictor):
    """Appends `prediction`: a double, or an array of doubles for several targets::

    OnnxRegressor(model="price.onnx", inputCols=["rooms", "area"]).transform(df)
    """

    def _own_tasks(self, model: ModelReference) -> list[Task]:
        task = RegressionTask.of(model, self._chosen_output(model), self.getPredictionCol())
        return [task, *self._contributions(model)]
