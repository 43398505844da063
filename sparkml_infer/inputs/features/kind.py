"""Binding columns to the features of an imported model."""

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
)
from sparkml_infer.inputs.columns import Columns, is_text, is_whole_number
from sparkml_infer.inputs.features.claims import (
    FeatureList,
    check_can_be_joined,
    check_type,
    is_joined,
)
from sparkml_infer.inputs.features.encoder import FeatureEncoder
from sparkml_infer.inputs.features.uses import feature_uses
from sparkml_infer.inputs.tensors.checks import assembled_from
from sparkml_infer.inputs.tensors.kind import TensorKind, TensorOptions
from sparkml_infer.model import configs
from sparkml_infer.model.native import BIAS, CONTRIBUTIONS, FEATURES, Feature, NativeModel
from sparkml_infer.model.probe_result import ContributionsLayout, ProbeResult
from sparkml_infer.model.variables import Variable

_ENTRY_BYTES = 32

ARGUMENT_TYPES = {
    "number": NUMBER_ARGUMENT,
    "category": STRING_ARGUMENT,
    "text": ArgumentType("string or integer", T.StringType(), (is_text, is_whole_number)),
}


@dataclass(frozen=True)
class FeatureBinding(Binding):
    #: The names of the values that the predictor takes.
    fed_names: Sequence[str]
    #: For each of those, the name that it has in a reason.
    owners: Sequence[str]

    def refine(self, probe_result: ProbeResult) -> ProbeResult:
        if CONTRIBUTIONS not in probe_result.outputs:
            return probe_result
        keys = (*self.fed_names, BIAS)
        plain = replace(probe_result.outputs[CONTRIBUTIONS], map_keys=keys)
        layout = ContributionsLayout(**vars(plain), owners=tuple(self.owners))
        # Each entry of a map holds its key, and is copied on its way into Arrow.
        maps = math.prod((layout.usual_shape or ())[:-1])
        key_bytes = maps * sum(len(key.encode()) + _ENTRY_BYTES for key in keys)
        return replace(
            probe_result,
            outputs={**probe_result.outputs, CONTRIBUTIONS: layout},
            cost=replace(probe_result.cost, results=probe_result.cost.results + key_bytes),
        )


@dataclass(frozen=True, eq=False)
class FeatureKind(InputKind):
    """The features of an imported model: a column for each, or arrays that hold them all."""

    model: NativeModel
    #: Where the model's files lie.
    folder: Path

    @property
    def _features(self) -> FeatureList:
        model = self.model
        return FeatureList(model.features, model.has_names, _renames_features(model))

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> list[Claim]:
        return self._features.claim(request, columns)

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        model = self.model
        names = [feature.name for feature in model.features]
        if is_joined(claims):
            bound = _bind_joined(context, model, claims[0])
            columns = None
            column_names = joined_names(context, claims[0], names, model.has_names)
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
            column_names = [
                column.name if column else name for column, name in zip(columns, names, strict=True)
            ]
            if not model.has_names:
                names = column_names
        fed_names = model.fed_names or names
        # Stages of format 2 have no names for the values that reach scikit-learn's estimators.
        owners = [
            name if source is None else column_names[source]
            for name, source in zip(fed_names, model.fed_sources, strict=False)
        ]
        return FeatureBinding(bound, [FeatureEncoder(model.features, columns)], fed_names, owners)

    def signatures(
        self, request: InputRequest
    ) -> Iterator[tuple[Sequence[str] | None, Sequence[Argument]]]:
        return self._features.signatures(request, ARGUMENT_TYPES, NUMBER_ARGUMENT)

    def describe(self, request: InputRequest, columns: Columns | None) -> list[InputRow]:
        return self._features.describe(self._features.claim(request, columns), shows_missing=True)

    def column_uses(
        self, context: BindContext, binding: Binding
    ) -> Iterator[tuple[str, ColumnUse]]:
        (encoder,) = binding.encoders
        assert isinstance(encoder, FeatureEncoder)
        assert context.columns is not None
        if encoder.columns is None:
            return TensorKind().column_uses(context, binding)
        return feature_uses(self.model, self.folder, encoder.columns, context.columns)


def joined_names(
    context: BindContext, claimed: Claim, names: Sequence[str], has_names: bool
) -> Sequence[str]:
    """Return the names of features in a Vector: the model's, or else those of its assembler."""
    if has_names or context.columns is None:
        return names
    assembled = assembled_from([context.columns.get(name) for name in claimed.names])
    if len(assembled) == len(names) and all(assembled):
        return assembled
    return names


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
    if context.columns is not None:
        check_can_be_joined(features, claimed.names)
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
    check_type(feature, field)
    fill = context.fills.get((feature.name, name), math.nan if feature.takes_missing else None)
    return ColumnPlan(field.name, fill)
