"""The Params that the stages of some tasks share."""

from sparkml_infer.errors import ParamError
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Plain, accessors, declare
from sparkml_infer.scoring.model import ModelReference, tensor_name
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.contributions import ContributionsTask, ReasonsTask


class OnnxTaskStage(OnnxStage):
    modelOutput: Plain[str | None] = declare(
        check.name, "the output or inner tensor to read; else the one that fits."
    )
    getModelOutput, setModelOutput = accessors(modelOutput)

    def _chosen_output(self, pinned: ModelReference) -> str | None:
        key = self.getModelOutput()
        if key is None:
            return None
        return tensor_name(pinned.model, key)


class OnnxLongTextStage(OnnxTaskStage):
    overlap: Plain[int] = declare(
        check.count, "the tokens that two pieces of a long text share.", default=32
    )
    getOverlap, setOverlap = accessors(overlap)

    def _reads_past_positions(self) -> bool:
        return False


class OnnxPredictor(OnnxTaskStage):
    predictionCol: Plain[str] = declare(
        check.name, "the column for the prediction.", default="prediction"
    )
    getPredictionCol, setPredictionCol = accessors(predictionCol)
    contributionsCol: Plain[str | None] = declare(
        check.name, "a column for each feature's SHAP value."
    )
    getContributionsCol, setContributionsCol = accessors(contributionsCol)
    reasonsCol: Plain[str | None] = declare(
        check.name, "a column for the input columns with the largest SHAP values."
    )
    getReasonsCol, setReasonsCol = accessors(reasonsCol)
    numReasons: Plain[int] = declare(check.positive, "how many reasons a row gets.", default=3)
    getNumReasons, setNumReasons = accessors(numReasons)

    def _explaining_tasks(self, pinned: ModelReference) -> list[Task]:
        contributions = self.getContributionsCol()
        reasons = self.getReasonsCol()
        if contributions is None and reasons is None:
            return []
        explained = pinned.model.explained
        if explained is None:
            raise ParamError(
                f"{'contributionsCol' if contributions else 'reasonsCol'} needs SHAP values, and "
                f"the model {pinned.origin} has none. These have them, given as they are and not "
                "as an export: LightGBM, XGBoost and CatBoost; scikit-learn's trees, forests and "
                "boosting; a pipeline that ends in one of those; and a linear model whose pipeline "
                "knows the mean of each feature, as it does with a StandardScaler as the last step "
                "before it. If a stage of scikit-learn's was saved by release 0.2.0, make it again."
            )
        tasks: list[Task] = []
        if contributions is not None:
            tasks.append(ContributionsTask(contributions))
        if reasons is not None:
            tasks.append(ReasonsTask(explained, reasons, self.getNumReasons()))
        return tasks
