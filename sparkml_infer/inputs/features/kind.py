"""Choosing the column of each feature: by its name where the model knows it, and else by order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.inputs.arguments import NUMBER_ARGUMENT, STRING_ARGUMENT, Argument, ArgumentType
from sparkml_infer.inputs.base import ColumnPlan, ColumnUse, InputPlan
from sparkml_infer.inputs.binding import (
    BindContext,
    Binding,
    BoundInput,
    Claim,
    InputKind,
    InputRequest,
    InputRow,
    named_columns,
)
from sparkml_infer.inputs.columns import Columns, is_text, is_vector, is_whole_number
from sparkml_infer.inputs.features.encoder import FeatureEncoder
from sparkml_infer.inputs.features.uses import feature_uses
from sparkml_infer.inputs.matching import candidates, candidates_among, rival_columns
from sparkml_infer.inputs.tensors.checks import check_order
from sparkml_infer.inputs.tensors.kind import TensorKind, TensorOptions
from sparkml_infer.model import configs
from sparkml_infer.model.native import BIAS, CONTRIBUTIONS, FEATURES, Feature, NativeModel
from sparkml_infer.model.probe_result import ProbeResult
from sparkml_infer.model.variables import DOUBLE, STRING, Variable, type_text

_WANTED = {"number": "numbers", "category": "strings", "text": "strings, whole numbers or booleans"}


_ANY = ArgumentType("any type", T.DoubleType(), ())
_ARGUMENT_TYPES = {
    "number": NUMBER_ARGUMENT,
    "category": STRING_ARGUMENT,
    "text": ArgumentType("string or integer", T.StringType(), (is_text, is_whole_number)),
    "unused": _ANY,
}


@dataclass(frozen=True)
class FeatureBinding(Binding):
    #: Of the values that the predictor takes.
    fed_names: Sequence[str]

    def refine(self, probe_result: ProbeResult) -> ProbeResult:
        if CONTRIBUTIONS not in probe_result.outputs:
            return probe_result
        keys = (*self.fed_names, BIAS)
        if len(set(keys)) < len(keys):
            raise SchemaError(f"contributionsCol needs distinct names, not {format_names(keys)}.")
        layout = replace(probe_result.outputs[CONTRIBUTIONS], map_keys=keys)
        return replace(probe_result, outputs={**probe_result.outputs, CONTRIBUTIONS: layout})


@dataclass(frozen=True, eq=False)
class FeatureKind(InputKind):
    """The features of an imported model: a column for each, or arrays that hold them all."""

    model: NativeModel
    #: Where the model's files lie.
    folder: Path

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> list[Claim]:
        """Claim a column for each feature, or else the arrays or Vectors that hold them all."""
        model = self.model
        column_names = request.input_columns
        if FEATURES in request.inputs and all(
            feature.name != FEATURES for feature in model.features
        ):
            column_names = named_columns(request, needed[:1])[needed[0]]
        elif column_names is None and not (model.has_names or request.inputs):
            if columns is None or FEATURES in columns:
                column_names = [FEATURES]
            else:
                column_names = _refuse_unnamed(model)
        if column_names is None:
            return _by_name(request, model, columns)
        is_scalar = columns is None or all(
            _is_scalar(columns.get(name).dataType) for name in column_names
        )
        used = [feature for feature in model.features if feature.kind != "unused"]
        if (
            is_scalar
            and model.has_names
            and all(candidates_among(feature.name, column_names) for feature in used)
        ):
            return _claims(
                model,
                [
                    (candidates_among(feature.name, column_names) or [""])[0]
                    for feature in model.features
                ],
            )
        if columns is not None and model.has_names:
            fields = [columns.get(name) for name in column_names]
            check_order(fields, [feature.name for feature in model.features], "The model")
        if is_scalar and len(column_names) == len(model.features):
            return _claims(model, column_names)
        return [Claim(column_names, needed[0], filled_as=needed[0])]

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        model = self.model
        names = [feature.name for feature in model.features]
        if _is_joined(claims):
            bound = _bind_joined(context, model, claims[0])
            columns = None
        else:
            if context.columns is not None:
                _check_codes_are_named(context.request)
                _check_texts_are_placed(model, claims, context.columns)
            pairs = zip(model.features, claims, strict=True)
            columns = [
                _column(context, feature, claimed.names[0]) if claimed.names else None
                for feature, claimed in pairs
            ]
            bound = _bind_each(context, model, columns)
            if not model.has_names:
                names = [
                    column.name if column else name
                    for column, name in zip(columns, names, strict=True)
                ]
        return FeatureBinding(
            bound, [FeatureEncoder(model.features, columns)], model.fed_names or names
        )

    def signatures(
        self, request: InputRequest
    ) -> Iterator[tuple[Sequence[str] | None, Sequence[Argument]]]:
        features = self.model.features
        names = request.input_columns
        is_open = names is None and not request.inputs
        if is_open and not self.model.has_names:
            names = [feature.name for feature in features]
        claims = self.claim(replace(request, input_columns=names), self.model.inputs, None)
        if _is_joined(claims):
            yield names, [Argument(name, NUMBER_ARGUMENT, 1) for name in claims[0].names]
            return
        types = {
            (claim.names or [feature.name])[0]: _ARGUMENT_TYPES[feature.kind]
            for feature, claim in zip(features, claims, strict=True)
        }
        arguments = [
            Argument(name, types.get(name, _ANY)) for name in dict.fromkeys(names or types)
        ]
        if names is None:
            yield names, [argument for argument in arguments if argument.type != _ANY]
        yield names, arguments
        if is_open:
            yield [FEATURES], [Argument(FEATURES, NUMBER_ARGUMENT, 1)]
        elif names is not None and len(arguments) == 1:
            yield names, [Argument(arguments[0].name, NUMBER_ARGUMENT, 1)]

    def describe(self, request: InputRequest, columns: Columns | None) -> list[InputRow]:
        claims = self.claim(request, self.model.inputs, columns)
        if _is_joined(claims):
            return [InputRow(claims[0].lead, type_text(claims[0].lead), claims[0].names)]
        rows = []
        for feature, claim in zip(self.model.features, claims, strict=True):
            if feature.categories:
                declared = f"{len(feature.categories)} categories"
            else:
                declared = feature.kind
            if feature.takes_missing and claim.names:
                declared += ", or missing"
            rows.append(InputRow(claim.lead, declared, claim.names))
        return rows

    def column_uses(
        self, context: BindContext, binding: Binding
    ) -> Iterator[tuple[str, ColumnUse]]:
        (encoder,) = binding.encoders
        assert isinstance(encoder, FeatureEncoder)
        assert context.columns is not None
        if encoder.columns is None:
            return TensorKind().column_uses(context, binding)
        return feature_uses(self.model, self.folder, encoder.columns, context.columns)


def _variable(feature: Feature) -> Variable:
    return Variable(
        feature.name, STRING if feature.kind in ("category", "text") else DOUBLE, ("N",)
    )


def _is_scalar(data_type: T.DataType) -> bool:
    return not (is_vector(data_type) or isinstance(data_type, T.ArrayType))


def _refuse_unnamed(model: NativeModel) -> Sequence[str]:
    raise SchemaError(
        f"The model was fitted without feature names. Set inputCols to its {len(model.features)} "
        "columns in the order of training, or inputCol to an array or a Vector of them."
    )


def _claims(model: NativeModel, names: Sequence[str]) -> list[Claim]:
    claims = []
    for feature, name in zip(model.features, names, strict=True):
        variable = _variable(feature)
        is_used = feature.kind != "unused"
        claims.append(Claim([name] if is_used else [], variable, (), variable, is_used))
    return claims


def _by_name(request: InputRequest, model: NativeModel, columns: Columns | None) -> list[Claim]:
    known = [feature.name for feature in model.features]
    for key, value in request.inputs.items():
        if key not in known or len(value) > 1:
            raise SchemaError(
                "inputs is {feature: column}, and the model's features are "
                f"{format_names(known)}. Correct the entry {key!r}."
            )
    names = []
    lacking: list[str] = []
    for feature in model.features:
        matches = request.inputs.get(feature.name)
        if matches is None:
            if columns:
                matches = candidates(_variable(feature), columns)
            else:
                matches = [feature.name]
            if columns and len(matches) == 1 and _renames_features(model):
                names_in_schema = (field.name for field in columns.fields)
                rivals = rival_columns(matches[0], names_in_schema, known)
                matches += [
                    name for name in rivals if name.replace(" ", "_").lower() == matches[0].lower()
                ]
        if len(matches) > 1 and feature.kind != "unused":
            raise SchemaError(
                f"The feature {feature.name!r} fits the columns {format_names(matches)}. "
                f"Rename all but one, or choose with inputs={{{feature.name!r}: column}}."
            )
        names.append(matches[0] if matches else "")
        if not matches and feature.kind != "unused":
            lacking.append(feature.name)
    if lacking:
        raise SchemaError(
            f"No column is named like the model's feature {format_names(lacking)}. The DataFrame "
            f"has {columns}. Rename them, or set inputs={{feature: column}}, inputCols or inputCol."
        )
    return _claims(model, names)


def _renames_features(model: NativeModel) -> bool:
    """Return whether the names are LightGBM's, which puts underscores for spaces."""
    return model.predictor.library == "lightgbm" and not model.fed_names


def _check_codes_are_named(request: InputRequest) -> None:
    """Refuse to take a column for a feature's codes only because it has the feature's name."""
    if configs.CODED_FEATURES not in request.configs or request.input_columns is not None:
        return
    note = request.configs.files[configs.CODED_FEATURES]
    coded = configs.read_json(note, configs.CODED_FEATURES, list)
    if unnamed := [name for name in coded if name not in request.inputs]:
        raise SchemaError(
            f"The model does not keep the categories of {format_names(unnamed)}, so it takes the "
            "codes that it was trained on, and not the values. Name the columns that hold those "
            f"codes, as in inputs={{{unnamed[0]!r}: column}}, or train it with XGBoost 3.1 or "
            "later."
        )


def _is_joined(claims: Sequence[Claim]) -> bool:
    return len(claims[0].lead.shape or ()) > 1


def _check_texts_are_placed(model: NativeModel, claims: Sequence[Claim], columns: Columns) -> None:
    """Refuse a LightGBM model whose levels were placed on other features than the strings."""
    fed_features = [
        (feature, claim.names[0])
        for feature, claim in zip(model.features, claims, strict=True)
        if claim.names
    ]
    assumed = {name for feature, name in fed_features if feature.kind == "category"}
    texts = {name for _, name in fed_features if is_text(columns.get(name).dataType)}
    if _renames_features(model) and assumed - texts and texts - assumed:
        raise SchemaError(
            "LightGBM does not record which features its categories belong to. Its values suggest "
            f"{format_names(sorted(assumed - texts))}, but the strings are in "
            f"{format_names(sorted(texts - assumed))}. Correct the columns' types, or train it "
            "with unordered categories and with no others in categorical_feature."
        )


def _bind_joined(context: BindContext, model: NativeModel, claimed: Claim) -> list[BoundInput]:
    features = model.features
    texts = [feature.name for feature in features if feature.kind in ("category", "text")]
    if texts and context.columns is not None:
        raise SchemaError(
            f"The model's feature {format_names(texts)} is text, so each of its {len(features)} "
            f"features needs a column of its own, but it was given {format_names(claimed.names)}."
        )
    if any(feature.takes_missing for feature in features):
        fills = {(FEATURES, name): math.nan for name in _own_names(context, claimed.names)}
        context = replace(context, fills=fills | context.fills)
    return list(TensorKind().bind(context, [claimed]).inputs)


def _own_names(context: BindContext, names: Sequence[str]) -> list[str]:
    return [context.columns.get(name).name if context.columns else name for name in names]


def _bind_each(
    context: BindContext, model: NativeModel, columns: Sequence[ColumnPlan | None]
) -> list[BoundInput]:
    bound = []
    zero_as_missing = context.request.options_of(TensorOptions).zero_as_missing
    texts = [columns[position] for position in model.text_features]
    for variable, column_plans in zip(model.inputs, (columns, texts), strict=False):
        blanks = zero_as_missing and variable.name == FEATURES
        plan = InputPlan(
            variable,
            tuple(filter(None, column_plans)),
            (len(column_plans),),
            zero_as_missing=blanks,
        )
        bound.append(BoundInput(plan, plan.row_shape))
    return bound


def _column(context: BindContext, feature: Feature, name: str) -> ColumnPlan:
    if context.columns is None:
        return ColumnPlan(name)
    field = context.columns.get(name)
    kind = field.dataType
    if feature.kind == "number":
        fits = isinstance(kind, T.NumericType | T.BooleanType)
    else:
        fits = is_text(kind) or (
            feature.kind == "text" and isinstance(kind, T.IntegralType | T.BooleanType)
        )
    if not (fits or isinstance(kind, T.NullType)):
        raise SchemaError(
            f"Column {field.name!r} is {kind.simpleString()}, but the model's feature "
            f"{feature.name!r} was fitted on {_WANTED[feature.kind]}. Cast the column."
        )
    fill = context.fills.get((feature.name, name), math.nan if feature.takes_missing else None)
    return ColumnPlan(field.name, fill)
