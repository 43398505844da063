"""MLflow's registry, and the MLmodel file that describes a logged model."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import yaml

from sparkml_infer.errors import ModelError, format_names, require
from sparkml_infer.storage.files import Files
from sparkml_infer.storage.uris import Uri

SCHEMES = ("models", "runs")

#: {flavour: the key that names its file}
_FILES = {
    **dict.fromkeys(["onnx", "lightgbm", "xgboost", "catboost"], "data"),
    "sklearn": "pickled_model",
}


_NEURAL_FILES = {"keras": "data/model.keras", "pytorch": "data/model.pt2"}
#: The tasks of transformers' pipelines whose models the stages read themselves.
EXPORTED_TASKS = (
    *("feature-extraction", "image-classification", "image-feature-extraction", "ner"),
    *("object-detection", "sentiment-analysis", "text-classification", "token-classification"),
    *("zero-shot-classification", "zero-shot-image-classification"),
)


@dataclass(frozen=True)
class MLmodel:
    #: The model's file, relative to its folder. None if the pyfunc flavour has to load the folder.
    graph: str | None
    #: The inputs and outputs of its signature, as MLflow writes them.
    inputs: Sequence[Mapping[str, Any]]
    outputs: Sequence[Mapping[str, Any]]
    #: The class that a CatBoost model was saved from, which its own file does not keep.
    class_name: str | None
    #: The folders that together are a model of Hugging Face's, if `graph` is the first of them.
    folders: Sequence[str] = ()

    @property
    def signature(self) -> list[str] | None:
        """The names of its columns, in order."""
        names = [column.get("name") for column in self.inputs if column.get("type") != "tensor"]
        if not (names and all(isinstance(name, str) for name in names)):
            return None
        return list(map(str, names))


def download(uri: Uri, folder: Path) -> tuple[str, Path]:
    """Return the URI with any alias or stage replaced by its version, and the local copy."""
    mlflow = require("mlflow", "mlflow", f"The model {uri}")
    try:
        if uri.scheme == "runs":
            path = uri.path
        else:
            path = _with_version(uri)
        local = mlflow.artifacts.download_artifacts(uri.with_secrets(path), dst_path=str(folder))
    except (mlflow.MlflowException, OSError) as error:
        reason = uri.scrub(str(error))
    else:
        return str(uri).removesuffix(uri.path) + path, Path(local)
    raise ModelError(f"MLflow cannot give the model {uri}: {reason}") from None


def _with_version(uri: Uri) -> str:
    """Resolve an alias or a stage once, so that the version recorded is the one downloaded."""
    from mlflow import MlflowClient

    match = re.fullmatch(r"/([^/@]+)(?:@([^/]+)|/([^/]+))/?", uri.path)
    if match is None or (match[3] or "").isdecimal():
        return uri.path
    name, alias, stage = match.groups()
    # models://profile@databricks/name names the registry too.
    client = MlflowClient(registry_uri=f"{uri.host}://{uri.credentials}" if uri.host else None)
    if alias:
        return f"/{name}/{client.get_model_version_by_alias(name, alias).version}"
    versions = client.get_latest_versions(name, None if stage.lower() == "latest" else [stage])
    if not versions:
        raise ModelError(f"The registered model {name!r} has no version in the stage {stage!r}.")
    return f"/{name}/{max(int(version.version) for version in versions)}"


def read_mlmodel(path: Path, origin: str) -> MLmodel:
    try:
        described = yaml.safe_load(path.read_bytes())
        flavours = described["flavors"]
        signature = described.get("signature") or {}
        inputs, outputs = (json.loads(signature.get(key) or "[]") for key in ("inputs", "outputs"))
        flavour = next((name for name in _FILES if name in flavours), None)
        graph = flavours[flavour][_FILES[flavour]] if flavour else None
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"The MLmodel file of {origin} is damaged: {error!r}") from None
    if "spark" in flavours:
        raise ModelError(
            f"The MLflow model {origin} is a Spark ML model. Load it with mlflow.spark.load_model, "
            "and call its own `transform`."
        )
    if graph is None and "python_function" not in flavours:
        raise ModelError(
            f"The MLflow model {origin} has no pyfunc flavour, only {format_names(flavours)}. Load "
            "it yourself, and pass the object as the model."
        )
    settings = flavours.get(flavour, {})
    if settings.get("code") and str(graph).endswith((".pkl", ".skops")):
        graph = None  # It names classes of the code that was logged beside it.
    folders = []
    if graph is None and not flavours["python_function"].get("code"):
        graph = next((file for name, file in _NEURAL_FILES.items() if name in flavours), None)
        folders = _hub_folders(flavours)
    return MLmodel(next(iter(folders), graph), inputs, outputs, settings.get("model_type"), folders)


def _hub_folders(flavours: Mapping[str, Any]) -> list[str]:
    if "sentence_transformers" in flavours:
        return ["model.sentence_transformer"]
    settings = flavours.get("transformers", {})
    if settings.get("task") not in EXPORTED_TASKS or settings.get("peft_adaptor"):
        return []
    parts = (f"components/{name}" for name in settings.get("components", ()))
    return [settings.get("model_binary", "model"), *parts]


def with_present_file(logged: MLmodel, files: Files, folder: PurePath) -> MLmodel:
    """Leave a neural model to MLflow's loader if it was saved in another way than the usual one."""
    if logged.folders:
        is_present = any(
            ".safetensors" in name for name in files.names(folder / logged.folders[0]) or ()
        )
    else:
        is_present = logged.graph not in _NEURAL_FILES.values() or bool(
            files.fetch(folder / str(logged.graph))
        )
    if is_present:
        return logged
    return replace(logged, graph=None, folders=())
