"""Opening a stored Python model in this process, and keeping it to a number of threads."""

import functools
import importlib
import pickle
import socket
import sys
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sparkml_infer.engines.python.parts import LIBRARIES, library_classes, library_of, walk
from sparkml_infer.errors import ModelError, first_line, require
from sparkml_infer.model.python_model import ObjectFormat
from sparkml_infer.storage import store

_INSTALLED_AS = {"sklearn": "scikit-learn"}
#: These flavours keep an object that shows and gives more than its pyfunc wrapper does.
_OPENED_FLAVOURS = tuple(
    f"mlflow.{library}"
    for library in (
        *LIBRARIES,
        "statsmodels",
        "pytorch",
        "transformers",
        "sentence_transformers",
        "keras",
    )
)


class _PrivateUnpickler(pickle.Unpickler):
    """Gives the model classes of its own.

    cloudpickle would find a notebook's class again by an id, and replace its methods with copies.
    """

    def find_class(self, module: str, name: str) -> Any:
        value = super().find_class(module, name)
        if "cloudpickle" in module and name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return lambda *arguments: value(*arguments[:-2], None, arguments[-1])
        return value


def load_stored(path: Path, format: ObjectFormat) -> Any:
    """Load a pickle or an MLflow model, which may run any code."""
    try:
        if format == "mlflow":
            return _load_mlflow(path)
        with path.open("rb") as file:
            return _PrivateUnpickler(file).load()
    except ImportError as error:
        raise missing_module(error) from None
    except ModelError:
        raise
    except Exception as error:  # The model's own code may raise anything.
        raise ModelError(
            f"The model cannot be loaded on {socket.gethostname()} ({type(error).__name__}: "
            f"{first_line(error)}). Check that Python and the libraries there are those that it "
            "was made with."
        ) from error


def _load_mlflow(archive: Path) -> Any:
    pyfunc = require("mlflow.pyfunc", "mlflow", "This MLflow model")
    folder = store.own_folder() / archive.stem  # The model may read its files at any time.
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    loader = pyfunc.Model.load(str(folder)).flavors["python_function"]["loader_module"]
    if loader in _OPENED_FLAVOURS:
        return importlib.import_module(loader).load_model(str(folder))
    return pyfunc.load_model(str(folder))


def missing_module(error: ImportError) -> ModelError:
    package = str(error.name or "it").partition(".")[0]
    return ModelError(
        f"The model needs a module that {sys.executable} on {socket.gethostname()} lacks "
        f"({error}). Install {_INSTALLED_AS.get(package, package)} on the driver and every worker. "
        "Send a module of your own with addPyFile, or with addArtifact over Spark Connect."
    )


def library_versions(model: object) -> dict[str, str]:
    """Return the installed versions of the known libraries that a model has parts of."""
    libraries = {library_of(part) for _, part in walk(model)}
    return {name: _version(name) for name in LIBRARIES if name in libraries}


def check_versions(versions: Mapping[str, str]) -> None:
    """Refuse a worker whose libraries might read the driver's pickle otherwise."""
    for library, wanted in versions.items():
        if (installed := _version(library)) != wanted:
            name = _INSTALLED_AS.get(library, library)
            raise ModelError(
                f"The worker on {socket.gethostname()} has {name} {installed}, but the driver has "
                f"{wanted}, so the model might give other results. Install {name}=={wanted} for "
                f"{sys.executable} on every worker."
            )


def _version(library: str) -> str:
    try:
        return str(importlib.import_module(library).__version__)
    except ImportError as error:
        raise missing_module(error) from None


def limit_threads(model: object, threads: int) -> None:
    """Change the settings with which the parts of a model would take all of the machine's cores."""
    for _, part in list(walk(model)):
        classes = library_classes(part)
        if "CatBoost" in classes:
            for name in filter(functools.partial(hasattr, part), ("predict", "predict_proba")):
                vars(part)[name] = _with_options(getattr(part, name), thread_count=threads)
        elif "XGBModel" in classes:
            part.set_params(n_jobs=threads)
        elif "Booster" in classes and library_of(part) == "xgboost":
            part.set_param({"nthread": threads})
        elif "LGBMModel" in classes or getattr(part, "__dict__", {}).get("n_jobs") is not None:
            vars(part)["n_jobs"] = threads


def _with_options(method: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return functools.update_wrapper(functools.partial(method, **options), method)
