"""The parts of a Python model. They are told by their classes' names, so no library is imported."""

import contextlib
import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

BOOSTER_LIBRARIES = ("catboost", "lightgbm", "xgboost")
LIBRARIES = (*BOOSTER_LIBRARIES, "sklearn")

_ANSWERING = {"decision_function", "predict", "predict_proba", "transform"}
_KNOWN_PACKAGES = (*LIBRARIES, "imblearn")
_BOOSTERS = {"Booster", "CatBoost", "LGBMModel", "XGBModel"}
_TREES = {"BaseDecisionTree", "BaseForest", "BaseGradientBoosting", "BaseHistGradientBoosting"}
_ENSEMBLES = {"AdaBoostClassifier", "BaseBagging"}
_PLAIN_VALUES = (str, bytes, int, float, type, types.ModuleType, type(None))
_DATA_PACKAGES = ("numpy", "pandas", "scipy", "pyarrow", "logging", "torch", "transformers")
_MOST_PARTS = 100_000


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def packages_of(model: object) -> set[str]:
    """Return the packages of an object's class and of its bases."""
    return set(map(package_of, type(model).__mro__))


def library_of(model: object) -> str | None:
    packages = packages_of(model)
    return next((name for name in LIBRARIES if name in packages), None)


def library_classes(model: object) -> set[str]:
    """Return the names of the known libraries' classes that an object is an instance of."""
    return {kind.__name__ for kind in type(model).__mro__ if package_of(kind) in _KNOWN_PACKAGES}


def answers_as_library(model: object) -> bool:
    """Return whether an object is a known library's, and no subclass has changed its answers."""
    others = (kind for kind in type(model).__mro__ if package_of(kind) not in _KNOWN_PACKAGES)
    is_changed = any(_ANSWERING & vars(kind).keys() for kind in others)
    return bool(library_of(model)) and not is_changed


def is_booster(model: object) -> bool:
    return answers_as_library(model) and bool(library_classes(model) & _BOOSTERS)


def is_tree_model(model: object) -> bool:
    if not (answers_as_library(model) and hasattr(type(model), "predict")):
        return False
    classes = library_classes(model)
    if classes & _ENSEMBLES:
        return all(hasattr(member, "tree_") for member in vars(model).get("estimators_", ()))
    return bool(classes & (_BOOSTERS | _TREES))


def transformers_of(pipeline: Any) -> list[Any]:
    """Return a pipeline's steps, without the samplers that act only while it is fitted."""
    return [step for _, step in pipeline.steps if not hasattr(step, "fit_resample")]


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """Return a model's transformers, and the part after them that predicts, if one does."""
    if model is None or isinstance(model, str):
        return [], None
    if answers_as_library(model) and "best_estimator_" in getattr(model, "__dict__", ()):
        return split_pipeline(model.best_estimator_)
    if answers_as_library(model) and "Pipeline" in library_classes(model):
        transformers: list[Any] = []
        last = None
        for step in transformers_of(model):
            if last is not None:
                transformers.append(last)
            inner, last = split_pipeline(step)
            transformers += inner
        return transformers, last
    predicts = hasattr(model, "predict") or hasattr(model, "predict_proba")
    if hasattr(model, "transform") and not predicts:
        return [model], None
    return [], model


def walk(model: object) -> Iterator[tuple[str, Any]]:
    """Yield a model and the objects that it holds, each with its place. Trees are not entered."""
    seen: set[int] = set()
    pending = deque([("", model)])
    while pending and len(seen) < _MOST_PARTS:
        place, part = pending.popleft()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield place, part
        if not is_tree_model(part):
            pending.extend((f"{place}/{key}", member) for key, member in members_of(part))


def members_of(part: Any) -> Iterator[tuple[object, Any]]:
    """Yield the objects that an object holds itself, without plain values and data."""
    for key, member in _members(part):
        if not isinstance(member, _PLAIN_VALUES) and package_of(type(member)) not in _DATA_PACKAGES:
            yield key, member


def _members(part: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(part, list | tuple):
        return enumerate(part)
    if isinstance(part, dict):
        return part.items()
    if isinstance(part, types.MethodType):
        return [("self", part.__self__)]
    if isinstance(part, functools.partial):
        return [("function", part.func), *enumerate(part.args), *part.keywords.items()]
    if isinstance(part, types.FunctionType):
        return _captured(part)
    return list(getattr(part, "__dict__", {}).items())


def _captured(function: types.FunctionType) -> Iterator[tuple[object, Any]]:
    """Yield what a function was pickled with. A module's own function shares all with others."""
    if function.__globals__ is getattr(sys.modules.get(function.__module__), "__dict__", None):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield name, cell.cell_contents
    yield from enumerate(function.__defaults__ or ())
    yield from ((name, value) for name, value in function.__globals__.items() if name[:2] != "__")
