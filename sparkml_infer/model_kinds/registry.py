"""The kinds of model."""

from collections.abc import Sequence

from sparkml_infer.model_kinds.imported.model import ImportedModel
from sparkml_infer.model_kinds.neural.model import NeuralModel
from sparkml_infer.model_kinds.onnx_graph.model import OnnxModel
from sparkml_infer.model_kinds.python.model import PythonModel
from sparkml_infer.scoring.model import Model

#: They are asked in this order. The last takes any file, and says why it is no model.
MODEL_KINDS: Sequence[type[Model]] = (ImportedModel, NeuralModel, PythonModel, OnnxModel)
