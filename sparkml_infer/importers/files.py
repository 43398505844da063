"""Telling a booster's file, a skops file or a pickle from its first bytes, and loading it."""

import codecs
import contextlib
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from sparkml_infer.engines.native.boosters import import_library
from sparkml_infer.engines.python.loading import missing_module
from sparkml_infer.errors import ModelError, first_line, format_names
from sparkml_infer.importers.from_catboost import LINKS_OF_CLASSES, loss_of
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.importers.soundness.catboost_files import check_catboost
from sparkml_infer.importers.soundness.lightgbm_text import check_lightgbm
from sparkml_infer.importers.soundness.skops_archive import check_skops
from sparkml_infer.importers.soundness.xgboost_json import check_xgboost
from sparkml_infer.model.limits import Limits

#: The names under which LightGBM, XGBoost, CatBoost and skops usually save a model.
NATIVE_SUFFIXES = (".cb", ".cbm", ".lgb", ".skops", ".ubj", ".xgb")
#: Beside skops' own list, the types that the supported models hold. A file's own word is not taken.
_TRUSTED = re.compile(
    r"catboost\.core\.CatBoost\w*|(lightgbm\.basic|xgboost\.core)\.Booster"
    r"|lightgbm\.sklearn\.LGBM\w+|xgboost\.sklearn\.XGB\w+"
    r"|collections\.OrderedDict|functools\.partial|numpy\.dtype"
    r"|sklearn\.utils\.validation\.check_array|sklearn\.tree\._tree\.Tree"
    r"|sklearn\.(_loss|calibration|compose|ensemble|metrics|model_selection|neighbors"
    r"|neural_network|gaussian_process|preprocessing|svm|utils\._bunch|utils\._encode)"
    r"(\.[a-z_]+)*\._?[A-Z]\w+"
    r"|sklearn\.compose\._column_transformer\.make_column_selector"
    r"|sklearn\.feature_selection\._(univariate_selection|mutual_info)\.(chi2|[fr]_[a-z]+|mutual_\w+)"
    r"|sklearn\.metrics\._(classification|ranking|regression)\.[a-z]\w+"
)
#: Pickle's protocols, and what joblib compresses with.
_PICKLE = re.compile(
    rb"\x80[\x02-\x05]|c[a-z_.]+\r?\n\w+\r?\n|x[\x01^\x9c\xda]|BZh|\xfd7zXZ|\]\x00\x00|\x04\"M\x18|ZF0x"
)
_GZIP = b"\x1f\x8b"


def load_file(
    data: bytes, origin: str, limits: Limits, allows_pickle: bool, class_name: str | None = None
) -> Any:
    """Return the object that a file holds, or None if these are not the bytes of one.

    `class_name` is the class that a CatBoost model was saved from, if that is known.
    """
    try:
        if _is_pickle(data):
            return _unpickle(data, origin, allows_pickle)
        load = _loader(data)
        if load is None:
            return None
        if load is _catboost:
            load = partial(_catboost, class_name=class_name)
        if load is load_skops:  # The archive's reader stops at the size that each entry declares.
            entries = zipfile.ZipFile(BytesIO(data)).infolist()
            limits.check_model(sum(entry.file_size for entry in entries), origin)
            load = partial(load_skops, trusts_all=allows_pickle)
        with quietly():
            return load(data.removeprefix(codecs.BOM_UTF8))
    except ModelError:
        raise
    except ImportError as error:
        raise missing_module(error) from None
    except Exception as error:  # The libraries raise errors of many kinds.
        raise ModelError(
            f"The model {origin} is cut off or damaged, or is of a newer release of its library "
            f"({first_line(error)}). Copy or save it again."
        ) from None


def needs_permission(origin: str, content: str) -> ModelError:
    return ModelError(
        f"The model {origin} {content}, and loading it can run any code. If you trust it, set "
        "allowPickle=True."
    )


def _is_pickle(data: bytes) -> bool:
    start = data[:4096]
    if start.startswith(_GZIP):
        with contextlib.suppress(zlib.error):
            start = zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(start, 256)
    return _PICKLE.match(start) is not None


def _unpickle(data: bytes, origin: str, allows_pickle: bool) -> Any:
    if not allows_pickle:
        raise needs_permission(origin, "is a Python pickle")
    try:
        model = joblib.load(BytesIO(data))
    except AttributeError as error:
        raise ModelError(
            f"The model {origin} names a class or function that is not defined here "
            f"({first_line(error)}). Define or import it first, with the library versions that "
            "the model was saved with."
        ) from None
    if model is None:
        raise ModelError(f"The pickle {origin} holds None, and no model.")
    return model


def _loader(data: bytes) -> Callable[[bytes], Any] | None:
    start = data[:256].removeprefix(codecs.BOM_UTF8).lstrip()
    if re.match(rb"tree[ \t]*[\r\n]", start):
        return _lightgbm
    if start.startswith(b"{"):
        if b"learner" in start or b"Config" in start:
            return _xgboost
        if b'"features_info"' not in data:
            return None
        return _catboost
    if start.startswith(b"PK") and zipfile.is_zipfile(BytesIO(data)):
        if "schema.json" not in zipfile.ZipFile(BytesIO(data)).namelist():
            return None
        return load_skops
    if not start.startswith(b"CBM1"):
        return None
    return _catboost


def _lightgbm(data: bytes) -> Any:
    text = "\n".join(line.rstrip().decode() for line in data.splitlines())
    last_line = text.rstrip().rpartition("\n")[2]
    if not last_line.startswith(("end of parameters", "pandas_categorical:")):
        raise ValueError("it ends too early")
    check_lightgbm(text)
    # With these sizes LightGBM reads the trees in threads, where an error ends the process.
    text = re.sub(r"(?m)^tree_sizes=.*\n", "", text, count=1)
    return import_library("lightgbm").Booster(model_str=text.rstrip() + "\n")


def _xgboost(data: bytes) -> Any:
    document = check_xgboost(data)
    library = import_library("xgboost")
    booster = library.Booster(model_file=bytearray(data))
    _check_is_read_whole(document, booster, library.__version__)
    # A wrapper notes itself in the file. It then stops at the best iteration, as it did before.
    noted = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if noted is None:
        return booster
    wrappers = {"classifier": library.XGBClassifier, "ranker": library.XGBRanker}
    wrapper = wrappers.get(noted, library.XGBRegressor)()
    wrapper.load_model(bytearray(data))
    return wrapper.set_params(enable_categorical=True)


def _check_is_read_whole(document: Mapping[str, Any], booster: Any, installed: str) -> None:
    """Refuse a file of a newer XGBoost if this one passes over some of it, as it does silently."""
    version = [int(number) for number in document.get("version", ())]
    if version[:2] <= [int(number) for number in installed.split(".")[:2]]:
        return
    reloaded = json.loads(booster.save_raw("json"))["learner"]
    for part in ("gradient_booster", "learner_model_param"):
        if lost := _first_loss(document["learner"][part], reloaded[part], part):
            raise ModelError(
                f"The model was saved by XGBoost {'.'.join(map(str, version))}, and the installed "
                f"XGBoost {installed} would lose its {lost!r}. Upgrade XGBoost."
            )


def _first_loss(saved: Any, reloaded: Any, name: str) -> str | None:
    """Return the name of the first value that a library did not keep of what was saved."""
    if isinstance(saved, dict):
        losses = (
            _first_loss(value, (reloaded or {}).get(key), key) for key, value in saved.items()
        )
        return next(filter(None, losses), None)
    if isinstance(saved, list) and saved and isinstance(saved[0], dict):  # All have one form.
        return _first_loss(saved[0], reloaded[0] if reloaded else None, name)
    if name == "base_score":  # Newer releases write a list of numbers into the text.
        before, after = (np.array(text.strip("[]").split(","), float) for text in (saved, reloaded))
        if np.allclose(before, after, rtol=1e-6, atol=0):
            return None
        return name
    if reloaded is None and np.size(saved):
        return name
    return None


def _catboost(data: bytes, class_name: str | None = None) -> Any:
    check_catboost(data)
    library = import_library("catboost")
    format = "cbm" if data.startswith(b"CBM1") else "json"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model")
        path.write_bytes(data)
        model = library.CatBoost().load_model(str(path), format)
        if class_name == "CatBoost":  # Its `predict` applies no link.
            return model
        has_classes = loss_of(model) in LINKS_OF_CLASSES or len(model.classes_)
        if has_classes:
            kind = library.CatBoostClassifier
        else:
            kind = library.CatBoostRegressor
        return kind().load_model(str(path), format)


def load_skops(data: bytes, trusts_all: bool = False) -> Any:
    import_library("skops.io")
    from skops import io

    check_skops(zipfile.ZipFile(BytesIO(data)))
    types = io.get_untrusted_types(data=data)
    unknown = [name for name in types if not _TRUSTED.fullmatch(name)]
    if unknown and not trusts_all:
        raise ModelError(
            f"The skops file holds {format_names(unknown)}, which could run code. If you trust it, "
            "set allowPickle=True."
        )
    return io.loads(data, trusted=types)


def as_skops(model: object) -> bytes | None:
    """Return a model as a skops file, if that can be loaded again with the trusted types alone."""
    try:
        from skops import io

        with quietly():
            data: bytes = io.dumps(model)
            load_skops(data)
    except Exception:  # skops is not installed, or the model holds other code.
        return None
    return data
