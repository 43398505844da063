"""The lists of arguments that a stage takes as a function.

Spark wants a function's result type before it has seen a column. So a plan is made for each likely
signature, and the worker takes the first that fits what arrives.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.arguments import Argument, Kind
from sparkml_infer.inputs.binding import named_by_inputs
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.features import kind as features
from sparkml_infer.inputs.registry import claim_inputs
from sparkml_infer.inputs.text import roles
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.native import FEATURES, NativeModel
from sparkml_infer.model.variables import STRING, Variable, row_shape, tensor_dtype
from sparkml_infer.scoring.planner import ScoringRequest, select_for

_FEATURE_KINDS: dict[str, Kind] = {"number": "number", "category": "string", "text": "token"}
#: A wider input is not planned for as one SQL argument for each value, unless inputCols says so.
_MOST_UNNAMED = 1000


@dataclass(frozen=True)
class Signature:
    request: ScoringRequest
    arguments: tuple[Argument, ...]
    #: Whether it takes texts or images, which a model that can is expected to do.
    decodes: bool = False

    @property
    def columns(self) -> Columns:
        names = [argument.name for argument in self.arguments]
        schema = T.StructType([T.StructField(a.name, a.planned_type) for a in self.arguments])
        return Columns(schema, case_sensitive=len(set(map(str.lower, names))) < len(names))


def signatures(request: ScoringRequest, count: int | None) -> list[Signature]:
    """The likeliest first. `count` is the number of arguments in the call, if that is known."""
    model = request.bundle.native
    found = _of_graph(request, count) if model is None else _of_features(request, model)
    return list({each.arguments: each for each in found}.values())


def _of_features(request: ScoringRequest, model: NativeModel) -> Iterator[Signature]:
    is_open = request.input_columns is None and not request.inputs
    each = request
    if is_open and not model.has_names:
        each = replace(request, input_columns=[feature.name for feature in model.features])
    claims = features.claim(each, model.inputs, None)
    if features.is_joined(claims):
        yield Signature(each, _distinct([Argument(n, "number", 1) for n in claims[0].names]))
        return
    kinds = {
        (claim.names or [feature.name])[0]: _FEATURE_KINDS.get(feature.kind, "unused")
        for feature, claim in zip(model.features, claims, strict=True)
    }
    arguments = _distinct(
        [Argument(n, kinds.get(n, "unused")) for n in each.input_columns or kinds]
    )
    if each.input_columns is None:
        yield Signature(each, tuple(a for a in arguments if a.kind != "unused"))
    yield Signature(each, arguments)
    if is_open:
        yield Signature(
            replace(request, input_columns=[FEATURES]), (Argument(FEATURES, "number", 1),)
        )
    elif each.input_columns is not None and len(arguments) == 1:
        yield Signature(each, (Argument(arguments[0].name, "number", 1),))


def _of_graph(request: ScoringRequest, count: int | None) -> Iterator[Signature]:
    bundle = select_for(request).bundle
    decoded, failures, found = _decoded_inputs(request, bundle.inputs), [], 0
    for kinds in [decoded, {}] if decoded else [{}]:
        for named in (request, *_spread(request, bundle.inputs, kinds, count)):
            for arrays in (None, True, False):
                try:
                    yield _signature(named, bundle, kinds, arrays)
                    found += 1
                except SchemaError as failure:
                    failures.append(failure)
    if not found:
        raise failures[0]


def _decoded_inputs(request: ScoringRequest, needed: Sequence[Variable]) -> dict[Variable, Kind]:
    """Those that the model's configs can make from a text or an image."""
    kinds: dict[Variable, Kind] = {}
    if configs.TOKENIZER in request.configs and (ids := roles.ids_input(needed)):
        kinds[ids] = "string"
    if request.image_config is not None or request.configs.image_settings() is not None:
        kind: Kind = "image" if request.path_root is None else "picture"
        kinds |= {v: kind for v in needed if v not in kinds and len(v.shape or "NCHW") == 4}
    return kinds


def _spread(
    request: ScoringRequest,
    needed: Sequence[Variable],
    kinds: dict[Variable, Kind],
    count: int | None,
) -> Iterator[ScoringRequest]:
    """Where no Param names columns, one input may take several: a pair of texts, or its values."""
    if request.input_columns is not None or request.inputs:
        return
    if list(kinds.values()) == ["string"]:
        (lead,), count = kinds, 2
    elif len(needed) == 1 and not kinds:
        (lead,) = needed
        count = count or _width(lead)
    else:
        return
    if count and 1 < count <= _MOST_UNNAMED:
        yield replace(request, input_columns=[f"{lead.name}_{at + 1}" for at in range(count)])


def _width(variable: Variable) -> int | None:
    """The values in a row, if that is fixed."""
    shape = row_shape(variable)
    return None if shape is None or None in shape else math.prod(filter(None, shape))


def _signature(
    request: ScoringRequest, bundle: ModelBundle, kinds: dict[Variable, Kind], arrays: bool | None
) -> Signature:
    """`arrays` says whether tensors come as arrays or as scalars. None: as their shapes suggest."""
    named = dict(named_by_inputs(request, bundle.inputs))
    if request.input_columns is not None and bundle.inputs:
        named[next(iter(kinds or bundle.inputs))] = request.input_columns
    offered: dict[str, Argument] = {}
    for variable in (*kinds, *bundle.inputs):
        names = named.get(variable, [variable.name])
        is_text = tensor_dtype(variable) == STRING
        kind: Kind = kinds.get(variable, "string" if is_text else "number")
        depth = 0 if variable in kinds else _depth(variable, len(names), arrays)
        offered = {name: Argument(name, kind, depth) for name in names} | offered
    columns = Signature(request, tuple(offered.values())).columns
    claims = [claim for own in claim_inputs(request, bundle, columns).values() for claim in own]
    claims.sort(key=lambda claim: bundle.inputs.index(claim.lead))
    arguments = [offered[name] for claim in claims for name in claim.names]
    return Signature(request, _distinct(arguments), decodes=bool(kinds))


def _depth(variable: Variable, count: int, arrays: bool | None) -> int:
    if arrays is None:
        arrays = count == 1 if _width(variable) is None else count != _width(variable)
    return 0 if not arrays else 1 if count > 1 else len(row_shape(variable) or ()) or 1


def _distinct(arguments: Sequence[Argument]) -> tuple[Argument, ...]:
    """A column that feeds several inputs is given once."""
    return tuple(dict.fromkeys(arguments))
