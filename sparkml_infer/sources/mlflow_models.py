"""MLflow's registry, and the MLmodel file that describes a logged model."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from sparkml_infer.errors import ModelError, format_names, require
from sparkml_infer.storage.uris import Uri

SCHEMES = ("models", "runs")

#: {flavour: the key that names its file}
_FILES = {
    **dict.fromkeys(["onnx", "lightgbm", "xgboost", "catboost"], "data"),
    "sklearn": "pickled_model",
}
_RECIPES = {
    "spark": "onnxmltools.convert_sparkml(model, initial_types=types)",
    "pytorch": "torch.onnx.export(model, example_inputs, path)",
    "tensorflow": "tf2onnx.convert.from_keras(model)",
    "keras": "model.export(path, format='onnx')",
}
_SAVED_AS_FOLDERS = ("transformers", "sentence_transformers")


@dataclass(frozen=True)
class MLmodel:
    #: The model's file, relative to the model's folder.
    graph: str
    signature: list[str] | None
    #: The class that a CatBoost model was saved from, which its own file does not keep.
    class_name: str | None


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
        columns = json.loads((described.get("signature") or {}).get("inputs") or "[]")
        flavour = next((name for name in _FILES if name in flavours), None)
        graph = flavour and flavours[flavour][_FILES[flavour]]
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"The MLmodel file of {origin} is damaged: {error!r}") from None
    if graph is None and (library := next(filter(flavours.__contains__, _SAVED_AS_FOLDERS), None)):
        raise ModelError(
            f"The MLflow model {origin} is not ONNX but {format_names(flavours)}. Load it with "
            f"mlflow.{library}.load_model, call save_pretrained(folder), and give that folder."
        )
    if graph is None:
        recipe = next((_RECIPES[name] for name in flavours if name in _RECIPES), "its own exporter")
        raise ModelError(
            f"The MLflow model {origin} is not ONNX but {format_names(flavours)}. Load it "
            f"yourself, export it with {recipe}, and log the result with mlflow.onnx.log_model."
        )
    if graph.endswith(".pkl"):
        raise ModelError(
            f"The MLflow model {origin} is a Python pickle, which is never loaded. If you trust "
            f"it, load it with mlflow.{flavour}.load_model and pass the object as the model."
        )
    names = [column.get("name") for column in columns if column.get("type") != "tensor"]
    is_named = bool(names) and all(isinstance(name, str) for name in names)
    return MLmodel(graph, names if is_named else None, flavours[flavour].get("model_type"))
