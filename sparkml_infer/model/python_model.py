"""A model that is a Python object, and the frame that it takes. docs/saving.md has its file."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from sparkml_infer.model.native import Feature
from sparkml_infer.model.variables import STRING, Label, Scalar, Variable

#: The inputs. Every row names the Arrow batch that holds it, and its position there.
TABLE = Variable("table", STRING, ("N",))
POSITIONS = Variable("positions", "int64", ("N",))

#: What a model without classes of its own gives a classifier: probabilities or labels.
SCORES = "scores"
#: The model's result as an Arrow array, which may be of any type.
RESULT = "result"

#: A "series" is one column alone, and "records" are a dict for each row.
Form = Literal["frame", "matrix", "series", "records"]
#: How the object is stored. "mlflow" is a zip archive of a logged model's folder.
ObjectFormat = Literal["pickle", "skops", "mlflow"]


@dataclass(frozen=True)
class ColumnHint:
    """What a model shows about one of the columns that it was fitted on."""

    #: Values that it knows, such as an encoder's categories.
    values: tuple[Scalar, ...] = ()
    #: Whether those are all of its categories, and no mere examples.
    is_category: bool = False
    #: The levels, if it was fitted on a pandas column of categories.
    levels: tuple[Scalar, ...] | None = None
    #: What stood for a missing value, where that was not NaN.
    marker: Scalar | None = None
    is_missing_none: bool = False
    #: Whether its booleans or dates were Python objects.
    holds_objects: bool = False
    #: The Arrow type that numbers are converted to if they fit it.
    number_type: str | None = None


@dataclass(frozen=True)
class FrameColumn:
    #: The name by which the model knows the column.
    name: str
    #: The column that holds its values. None if the model drops it, or if the columns are joined.
    source: str | None
    hint: ColumnHint = ColumnHint()


@dataclass(frozen=True)
class FrameLayout:
    """How the columns of a batch become what the model takes."""

    columns: tuple[FrameColumn, ...]
    #: The arrays, Vectors and numbers that hold all the columns side by side, if some do.
    joined: tuple[str, ...] = ()
    form: Form = "frame"
    #: Whether columns with levels are given as categories, and whether those keep unseen values.
    uses_levels: bool = False
    keeps_unseen: bool = False
    dates_as_objects: bool = False
    zero_as_missing: bool = False
    time_zone: str = "UTC"
    #: Where a column of ones is added, as `add_constant` of statsmodels does.
    constant: int | None = None


@dataclass(frozen=True)
class PythonManifest:
    """What was learnt from an object when it was pinned. Files are named as they are stored."""

    title: str
    #: The model's hash, which stays the same when the object is stored in another format.
    digest: str
    file: str
    format: ObjectFormat
    #: {library: version}
    versions: Mapping[str, str]
    #: Empty if the model shows neither the names of its columns nor their number.
    features: Sequence[Feature]
    has_names: bool
    hints: Mapping[str, ColumnHint]
    #: The forms that it may take its rows in, the likeliest first.
    forms: Sequence[Form]
    #: Whether its columns reach a booster with no step in between.
    feeds_booster: bool
    #: Whether columns with levels are first tried as categories, and not as they are.
    prefers_levels: bool
    constant: int | None
    #: The names that later steps know, which help to find the columns of a model without features.
    later_names: Sequence[str]
    classes: Sequence[Label] | None
    has_probabilities: bool
    has_margin: bool
    is_regressor: bool
    is_multi_label: bool
    #: Whether it is a neural pipeline, which takes few rows at a time and may use a GPU.
    is_heavy: bool
    #: The outputs of its MLflow signature.
    logged_outputs: Sequence[Mapping[str, Any]]
    #: The file of our copy of the whole model, or else why there is none.
    copy: str | None
    refusal: str
    #: {place in the object: the file of the imported trees that stand there}
    trees: Mapping[str, str]
    #: The imported trees that give the model's results.
    last_trees: str | None
    #: The imported last part that gives SHAP values, and the names of the values that it takes.
    explained: str | None
    fed_names: Sequence[str]

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def parse(cls, data: bytes) -> PythonManifest:
        saved = json.loads(data)
        saved["features"] = [Feature(**feature) for feature in saved["features"]]
        saved["hints"] = {name: _parse_hint(hint) for name, hint in saved["hints"].items()}
        return cls(**saved)

    @property
    def imported(self) -> list[str]:
        """The main files of the parts that were imported."""
        parts = [self.copy, self.last_trees, self.explained, *self.trees.values()]
        return list(dict.fromkeys(filter(None, parts)))


def _parse_hint(saved: dict[str, Any]) -> ColumnHint:
    lists: dict[str, Any] = {
        key: tuple(value) for key, value in saved.items() if isinstance(value, list)
    }
    return ColumnHint(**saved | lists)
