"""Binding columns of any type to a Python model, which takes them as a pandas DataFrame."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.inputs.arguments import NUMBER_ARGUMENT, Argument, ArgumentType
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
from sparkml_infer.inputs.columns import (
    NUMBER_TYPE,
    Columns,
    holds_numbers,
    innermost,
    is_number,
    is_text,
    is_wide_number,
)
from sparkml_infer.inputs.features.claims import (
    FeatureList,
    check_can_be_joined,
    check_type,
    is_joined,
)
from sparkml_infer.inputs.features.frame_encoder import FrameEncoder, HeavyFrameEncoder
from sparkml_infer.inputs.features.kind import ARGUMENT_TYPES, FeatureBinding, joined_names
from sparkml_infer.inputs.tensors.kind import TensorOptions
from sparkml_infer.model.native import Feature, NativeModel
from sparkml_infer.model.python_model import (
    POSITIONS,
    TABLE,
    ColumnHint,
    FrameColumn,
    FrameLayout,
    PythonManifest,
)
from sparkml_infer.model.variables import STRING, Variable

#: A function's worker alone sees these types, so they are planned as unknown.
_ANY = ArgumentType("any", T.NullType(), ())
_LIBRARY_TYPES = {
    **ARGUMENT_TYPES,
    "number": ArgumentType("any number", T.NullType(), (is_number,)),
    "any": _ANY,
}
#: The libraries compute with all of these as doubles.
_WIDE_NUMBER = ArgumentType("double or integer", T.DoubleType(), (is_wide_number,))


@dataclass(frozen=True)
class FrameBinding(FeatureBinding):
    #: Its form and its use of categories and dates are still to be tried.
    layout: FrameLayout
    #: The columns that are read. One whose type is not known has NullType.
    fields: Mapping[str, T.StructField]
    #: The user's name for each of the layout's columns.
    column_names: Sequence[str]

    @property
    def has_known_types(self) -> bool:
        return not any(isinstance(field.dataType, T.NullType) for field in self.fields.values())


@dataclass(frozen=True, eq=False)
class FrameKind(InputKind):
    manifest: PythonManifest
    copy: NativeModel | None
    #: Finds the columns that a model without features asks for.
    find_columns: Callable[[InputRequest, Columns], Sequence[str]]

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> list[Claim]:
        features = self._features(request, columns)
        if not features.features:
            return []
        claims = features.claim(request, columns)
        if is_joined(claims):
            return claims
        pairs = zip(features.features, claims, strict=True)
        return [
            _retyped(claim, request, columns) if feature.kind == "any" else claim
            for feature, claim in pairs
        ]

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> FrameBinding:
        request = context.request
        columns = context.columns
        fields = {}
        plans = {}
        for claim in claims:
            for name in claim.names:
                field = columns.get(name) if columns else T.StructField(name, T.NullType())
                fields[name] = field
                plans[field.name] = ColumnPlan(
                    field.name, context.fills.get((claim.lead.name, name))
                )
        features = self.manifest.features or [Feature(claim.lead.name, "any") for claim in claims]
        if claims and is_joined(claims):
            layout = self._joined_layout(list(fields.values()), is_checked=columns is not None)
        else:
            layout = FrameLayout(
                tuple(
                    self._column(feature, fields[claim.names[0]] if claim.names else None)
                    for feature, claim in zip(features, claims, strict=True)
                )
            )
        layout = replace(
            layout,
            zero_as_missing=request.options_of(TensorOptions).zero_as_missing,
            constant=self.manifest.constant,
        )
        inputs = [
            BoundInput(InputPlan(TABLE, tuple(plans.values()), ()), ()),
            BoundInput(InputPlan(POSITIONS, (), ()), ()),
        ]
        names = [
            column.name if self.manifest.has_names else column.source or column.name
            for column in layout.columns
        ]
        by_name = {field.name: field for field in fields.values()}
        fed_names = self.manifest.fed_names or names
        encoder = HeavyFrameEncoder() if self.manifest.is_heavy else FrameEncoder()
        column_names: Sequence[str] = [column.source or column.name for column in layout.columns]
        if layout.joined:
            column_names = joined_names(context, claims[0], column_names, self.manifest.has_names)
        owners = self.manifest.fed_names or column_names
        return FrameBinding(inputs, [encoder], fed_names, owners, layout, by_name, column_names)

    def signatures(
        self, request: InputRequest
    ) -> Iterator[tuple[Sequence[str] | None, Sequence[Argument]]]:
        """Yield the signatures that our copy of the model takes, and then the library's."""
        features = self._features(request, None)
        if not features.features:
            raise ask_for_columns(self.manifest)
        if self.copy and self.copy.predictor.forest and not self.copy.fed_names:
            yield from features.signatures(request, ARGUMENT_TYPES, NUMBER_ARGUMENT)
            return
        if self.copy:
            types = {**ARGUMENT_TYPES, "number": _WIDE_NUMBER}
            yield from features.signatures(request, types, _WIDE_NUMBER)
        yield from features.signatures(request, _LIBRARY_TYPES, _ANY)

    def describe(self, request: InputRequest, columns: Columns | None) -> list[InputRow]:
        features = self._features(request, columns)
        if not features.features:
            return [InputRow(Variable("columns", "any", None), "any", ["(from inputCols)"])]
        claims = self.claim(request, (), columns)
        return features.describe(claims, shows_missing=self.copy is not None)

    def column_uses(
        self, context: BindContext, binding: Binding
    ) -> Iterator[tuple[str, ColumnUse | str]]:
        assert isinstance(binding, FrameBinding)
        features = {feature.name: feature for feature in self.manifest.features}
        by_source = {column.source: features.get(column.name) for column in binding.layout.columns}
        for name, field in binding.fields.items():
            feature = by_source.get(name) or Feature(name, "any")
            hint = self.manifest.hints.get(feature.name, ColumnHint())
            known = hint.values if hint.is_category and hint.values else None
            if holds_numbers(field.dataType):
                yield name, ColumnUse("numbers")
                if known and is_number(field.dataType):
                    yield name, ColumnUse("categories", known=known)
            elif not is_text(field.dataType):
                yield name, f"Values of the type {field.dataType.simpleString()} are not counted."
            elif feature.kind == "text":
                yield name, ColumnUse("text")
            else:
                yield name, ColumnUse("categories", known=known)

    def _features(self, request: InputRequest, columns: Columns | None) -> FeatureList:
        if self.manifest.features:
            return FeatureList(self.manifest.features, self.manifest.has_names)
        names = request.input_columns or list(request.inputs)
        if not names and columns is not None:
            names = self.find_columns(request, columns)
        return FeatureList([Feature(name, "any") for name in dict.fromkeys(names)], True)

    def _column(self, feature: Feature, field: T.StructField | None) -> FrameColumn:
        if field is None:
            return FrameColumn(feature.name, None)
        check_type(feature, field)
        hint = self.manifest.hints.get(feature.name, ColumnHint())
        is_known = not isinstance(field.dataType, T.NullType)
        # A step of the user's own has then made the booster's column from one of another type.
        if hint.levels and is_known and isinstance(hint.levels[0], str) != is_text(field.dataType):
            hint = replace(hint, levels=None)
        number_type = hint.number_type or (field.metadata or {}).get(NUMBER_TYPE)
        return FrameColumn(feature.name, field.name, replace(hint, number_type=number_type))

    def _joined_layout(self, fields: Sequence[T.StructField], is_checked: bool) -> FrameLayout:
        features = self.manifest.features
        names = tuple(field.name for field in fields)
        if is_checked:
            check_can_be_joined(features, names)
        if all(is_number(field.dataType) or is_text(field.dataType) for field in fields):
            raise SchemaError(
                f"The model takes {len(features)} a row, but {format_names(names)} hold "
                f"{len(names)} value(s). Give a column for each feature, or an array of them all."
            )
        number_type = self.manifest.hints.get(features[0].name, ColumnHint()).number_type
        hint = ColumnHint(number_type=number_type)
        return FrameLayout(
            tuple(FrameColumn(feature.name, None, hint) for feature in features), names
        )


def ask_for_columns(manifest: PythonManifest, reason: str = "") -> SchemaError:
    return SchemaError(
        f"The {manifest.title} does not show which columns it takes{reason}. Set inputCols to "
        "them, in the order of training."
    )


def _retyped(claim: Claim, request: InputRequest, columns: Columns | None) -> Claim:
    """Give a feature of any type that of its column, which its fill must have too."""
    element: T.DataType = T.NullType()
    if columns is not None:
        element = innermost(columns.get(claim.names[0]).dataType)[0]
    fill = request.fill_nulls
    if isinstance(fill, Mapping):
        fill = fill.get(claim.names[0], fill.get(claim.lead.name))
    if is_text(element) or (isinstance(element, T.NullType) and isinstance(fill, str)):
        variable = Variable(claim.lead.name, STRING, ("N",))
        return replace(claim, lead=variable, filled_as=variable)
    return claim
