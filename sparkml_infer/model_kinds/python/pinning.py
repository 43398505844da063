"""Storing a Python object, and learning from the stored copy what it takes and gives."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparkml_infer.engines.base import CPU, Device, cached_engine
from sparkml_infer.engines.python.adapters import PipelineAdapter, adapted, on_cpu
from sparkml_infer.engines.python.loading import library_versions, load_stored
from sparkml_infer.engines.python.parts import packages_of, split_pipeline
from sparkml_infer.errors import ModelError, UnclearModelError, UnsupportedModelError, first_line
from sparkml_infer.importers.column_hints import FittedColumns, fitted_columns
from sparkml_infer.importers.files import load_skops
from sparkml_infer.importers.fingerprints import fingerprint
from sparkml_infer.importers.importing import fed_names, import_model
from sparkml_infer.importers.python_objects import (
    capabilities_of,
    check_is_fitted,
    import_explained,
    import_trees,
)
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.model.native import NativeModel
from sparkml_infer.model.python_model import ObjectFormat, PythonManifest
from sparkml_infer.model_kinds.imported.model import ImportedModel, unclear_model
from sparkml_infer.pyspark_internals import cloudpickle
from sparkml_infer.sources.model_files import ModelObject
from sparkml_infer.storage import store

logger = logging.getLogger(__name__)

_METHODS = ("predict", "predict_proba", "transform")
#: {MLflow's type: Arrow's}
_NUMBER_TYPES = {"double": "double", "float": "float", "integer": "int32", "long": "int64"}


@dataclass
class OpenedObject:
    """The driver's own copy of a model, which it runs only on made-up rows."""

    model: Any
    #: The file that workers load. They need no skops.
    shipped: Path
    device: Device = CPU
    #: The trials that were made, by their layout, columns and outputs.
    trials: dict[object, Any] = field(default_factory=dict)


def open_object(path: Path, format: ObjectFormat) -> OpenedObject:
    def load() -> OpenedObject:
        with quietly():
            if format != "skops":
                return OpenedObject(adapted(load_stored(path, format)), path)
            try:
                model = load_skops(path.read_bytes())
            except ModelError:
                raise
            except Exception as error:  # The libraries raise errors of many kinds.
                raise ModelError(
                    f"The saved model cannot be loaded ({first_line(error)}). Install the versions "
                    "of its libraries that it was saved with."
                ) from error
        return OpenedObject(model, _pickled(model, "in the saved stage"))

    return cached_engine(path, path.stat().st_size, load)


def is_python_model(source: ModelObject) -> bool:
    model = source.value
    packages = packages_of(model)
    if isinstance(model, type):
        raise ModelError(f"The model {source.origin} is a class. Give a fitted object of it.")
    if "pyspark" in packages:
        raise ModelError(
            f"The model {source.origin} is Spark's own. Call its own `transform`, once it is "
            "fitted."
        )
    if "pandas" in packages:  # A DataFrame has a `transform` too.
        return False
    return callable(model) or any(hasattr(model, method) for method in _METHODS)


def pin_object(source: ModelObject) -> tuple[PythonManifest, list[str]]:
    """Return an object's manifest, and the features that our copy of it takes as codes."""
    check_is_fitted(source.value, source.origin)
    format: ObjectFormat = "mlflow" if source.archive else "pickle"
    file = source.archive or _pickled(on_cpu(source.value), source.origin)
    source.limits.check_model(file.stat().st_size, source.origin)
    model = open_object(file, format).model
    try:
        with quietly():
            columns = fitted_columns(model)
    except UnclearModelError as error:
        raise unclear_model(source.origin, error) from error
    with_none = [name for name, hint in columns.hints.items() if hint.is_missing_none]
    copy = None
    coded: list[str] = []
    refusal = ""
    try:
        copy, coded = import_model(model, source.signature, with_none)
    except UnsupportedModelError as error:
        refusal = str(error)
    if source.logged:
        _apply_signature(columns, source.logged.inputs, source.signature, model)
    transformers, last = split_pipeline(model)
    trees = import_trees(model, copy)
    last_trees = next((native for part, native in trees.values() if part is last), None)
    capabilities = capabilities_of(last, copy or last_trees)
    explained = import_explained(model, last_trees)
    manifest = PythonManifest(
        title=getattr(model, "__name__", type(model).__name__).strip("<>"),
        digest=_digest(source, copy),
        file=file.name,
        format=format,
        versions=library_versions(model),
        features=copy.features if copy else columns.features,
        has_names=columns.has_names,
        hints=columns.hints,
        forms=columns.forms,
        feeds_booster=columns.feeds_booster,
        prefers_levels=columns.prefers_levels or columns.feeds_booster,
        constant=columns.constant,
        later_names=columns.later_names,
        classes=capabilities.classes,
        has_probabilities=capabilities.has_probabilities,
        has_margin=capabilities.has_margin,
        is_regressor=capabilities.is_regressor,
        is_multi_label=capabilities.is_multi_label,
        is_heavy=isinstance(model, PipelineAdapter),
        logged_outputs=source.logged.outputs if source.logged and source.archive else [],
        copy=_stored_name(copy),
        refusal=refusal,
        trees={
            place: str(_stored_name(native))
            for place, (_, native) in trees.items()
            if native.predictor.forest
        },
        last_trees=_stored_name(last_trees),
        explained=_stored_name(explained),
        fed_names=_fed_names(transformers, explained),
    )
    return manifest, coded


def _digest(source: ModelObject, copy: NativeModel | None) -> str:
    if copy is not None:
        return copy.digest
    if source.archive:
        return str(source.digest)
    return fingerprint(source.value)


def _pickled(model: Any, origin: str) -> Path:
    try:
        return store.put_bytes(cloudpickle.dumps(model), ".pickle")
    except Exception as error:  # The object's own code may raise anything.
        raise ModelError(
            f"The model {origin} cannot be sent to the workers, since it cannot be pickled "
            f"({first_line(error)}). It must not hold a SparkSession, a DataFrame, a lock or an "
            "open connection."
        ) from error


def _stored_name(native: NativeModel | None) -> str | None:
    if native is None:
        return None
    return ImportedModel.stored(native).file.name


def _fed_names(transformers: Sequence[Any], last: NativeModel | None) -> list[str]:
    if last is None:
        return []
    names = [feature.name for feature in last.features]
    with quietly():
        return fed_names(transformers, names if last.has_names else None, len(names))


def _apply_signature(
    columns: FittedColumns,
    inputs: Sequence[Mapping[str, Any]],
    names: Sequence[str] | None,
    model: Any,
) -> None:
    """Add what an MLflow signature shows. The pyfunc flavour refuses numbers of other types."""
    is_pyfunc = "mlflow" in packages_of(model)
    is_one_tensor = is_pyfunc and len(inputs) == 1 and not inputs[0].get("name")
    tensor = inputs[0].get("tensor-spec") if is_one_tensor else None
    if tensor and len(tensor["shape"]) == 2 and tensor["shape"][1] > 0:
        columns.names = [f"x{place}" for place in range(tensor["shape"][1])]
        columns.forms = ["matrix"]
        for name in columns.names:
            columns.note(name, number_type=tensor["dtype"].replace("object", "string"))
    if names is None:
        return
    if columns.names is None:
        columns.names = list(names)
    elif not columns.has_names and len(names) == len(columns.names):
        columns.rename(names)
    columns.has_names |= columns.names == list(names)
    for name, logged in zip(names, inputs, strict=False):
        if logged["type"] in _NUMBER_TYPES:
            columns.kinds.setdefault(name, "number")
        elif logged["type"] == "string" and is_pyfunc:
            columns.kinds.setdefault(name, "category")
        if is_pyfunc:
            columns.note(name, number_type=_NUMBER_TYPES.get(logged["type"]))
