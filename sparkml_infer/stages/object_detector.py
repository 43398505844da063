"""The stage that finds objects in pictures."""

from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Plain, accessors, declare
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.detection import DetectionTask


class OnnxObjectDetector(OnnxStage):
    """Find objects in pictures.

    It appends `detections`, which is an array of `label`, `score`, `xmin`, `ymin`, `xmax` and
    `ymax`. The best comes first, and boxes are in pixels of the upright picture.

    Parameters
    ----------
    model : str, path or bytes
        An ONNX file, a model's folder, a URI or ``hf://owner/repo``.
    inputCol : str
        The column of image files, or of their paths if `pathRoot` is set.
    outputCol : str, default "detections"
        The column for the result.
    threshold : float, default 0.5
        What a detection's score must exceed.
    **params
        Any of the Params that every stage has. ``explainParams()`` lists them.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sparkml_infer import OnnxObjectDetector
    >>> stage = OnnxObjectDetector(
    ...     model="hf://facebook/detr-resnet-50",
    ...     inputCol="path",
    ...     pathRoot=str(files("sklearn.datasets.images")),
    ... )
    >>> df = spark.createDataFrame([("china.jpg",)], "path string")
    >>> "boat" in [each.label for each in stage.transform(df).first().detections]
    True
    """

    outputCol: Plain[str] = declare(
        check.name, "the column for the detections.", default="detections"
    )
    getOutputCol, setOutputCol = accessors(outputCol)
    threshold: Plain[float] = declare(
        check.share, "what a detection's score must exceed.", default=0.5
    )
    getThreshold, setThreshold = accessors(threshold)

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        graph = pinned.model.as_graph(pinned, "OnnxObjectDetector")
        return [DetectionTask.of(graph, self.getOutputCol(), self.getThreshold())]
