"""The kinds of model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparkml_infer.model_kinds.imported.model import ImportedModel
from sparkml_infer.model_kinds.keyed import KeyedModel
from sparkml_infer.model_kinds.neural.model import NeuralModel
from sparkml_infer.model_kinds.onnx_graph.model import OnnxModel
from sparkml_infer.model_kinds.python.model import PythonModel
from sparkml_infer.scoring.model import Model, ModelReference, make_reference

#: The kinds are asked in this order. The last takes any file, and says why it is no model.
MODEL_KINDS: Sequence[type[Model]] = (
    KeyedModel,
    ImportedModel,
    NeuralModel,
    PythonModel,
    OnnxModel,
)


def restore(entry: Mapping[str, Any], files: Mapping[str, Path]) -> ModelReference:
    """Pin a saved model, given its entry in the metadata and the stored files by name."""
    main = files[entry["graph"]]
    kinds = {kind.stored_suffix: kind for kind in MODEL_KINDS}
    model = kinds[main.suffix].from_saved(main, files, entry["origin"])
    companions = {name: files[stored] for name, stored in entry["companions"].items()}
    return make_reference(entry["origin"], model, companions, entry["signature"])
