"""The stage that predicts numbers."""

from sparkml_infer.pyspark_internals import set_defaults
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.stages.task_stages import OnnxPredictor
from sparkml_infer.tasks.base import Task


class OnnxRegressor(OnnxPredictor):
    """Predict numbers.

    It appends `prediction`, which is a double, or an array of doubles for several targets.

    Parameters
    ----------
    model : str, path, bytes, model object or function
        A file, a folder or a URI, any fitted model, or a function of a pandas DataFrame.
    inputCol, inputCols, inputs : optional
        The input columns. By default, columns are matched to the model's inputs by name.
    predictionCol : str, default "prediction"
        The column for the result.
    contributionsCol : str, optional
        A column for each feature's SHAP value.
    reasonsCol, numReasons : optional
        A column for the input columns with the largest SHAP values, and how many. The default is 3.
    modelOutput : str, optional
        The output to read, if the model has several that fit.
    **params
        Any of the Params that every stage has. ``explainParams()`` lists them.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sparkml_infer import OnnxRegressor
    >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
    >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
    >>> stage.transform(spark.sql("SELECT 2 AS rooms")).first()
    Row(rooms=2, prediction=250.0)
    """

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        task = pinned.model.regressor_task(
            pinned, self._chosen_output(pinned), self.getPredictionCol()
        )
        return [task, *self._explaining_tasks(pinned)]

    def _reads_past_positions(self) -> bool:
        return self.getInputCol() is not None  # A pair is read as by a cross-encoder.

    def _keep_earlier_defaults(self) -> None:
        super()._keep_earlier_defaults()
        if self.getModelOutput() is None:  # A cross-encoder then gives logits.
            (output,) = self._own_tasks(self._pinned_model())[0].tensors
            set_defaults(self, {"modelOutput": output})
