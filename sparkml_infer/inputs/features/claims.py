"""Choosing the column of each feature: by its name where the model knows it, and else by order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.inputs.arguments import Argument, ArgumentType
from sparkml_infer.inputs.binding import Claim, InputRequest, InputRow
from sparkml_infer.inputs.columns import Columns, is_number, is_text, is_vector, is_whole_number
from sparkml_infer.inputs.matching import candidates, candidates_among, rival_columns
from sparkml_infer.inputs.tensors.checks import check_order
from sparkml_infer.model.native import FEATURES, Feature
from sparkml_infer.model.variables import DOUBLE, STRING, Variable, type_text

_WANTED = {"number": "numbers", "category": "strings", "text": "strings, whole numbers or booleans"}
_UNUSED = ArgumentType("any type", T.DoubleType(), ())


@dataclass(frozen=True)
class FeatureList:
    """A model's features, which take a column each, or arrays or Vectors that hold them all."""

    features: Sequence[Feature]
    has_names: bool
    #: Whether the names are LightGBM's, which puts underscores for spaces.
    are_renamed: bool = False

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def claim(self, request: InputRequest, columns: Columns | None) -> list[Claim]:
        column_names = request.input_columns
        if FEATURES in request.inputs and FEATURES not in self.names:
            if len(request.inputs) > 1:
                raise SchemaError(f"inputs has the entry {FEATURES!r}, so it can have no other.")
            column_names = request.inputs[FEATURES]
        elif column_names is None and not (self.has_names or request.inputs):
            column_names = self._usual_columns(columns)
        if column_names is None:
            return self._by_name(request, columns)

        def fits(feature: Feature, name: str) -> bool:
            return (
                columns is None or _is_scalar(columns.get(name).dataType) or feature.kind == "any"
            )

        matches = [(candidates_among(name, column_names) or [""])[0] for name in self.names]
        used = (
            pair for pair in zip(self.features, matches, strict=True) if pair[0].kind != "unused"
        )
        if self.has_names and all(name and fits(feature, name) for feature, name in used):
            return self._claims(matches)
        if columns is not None and self.has_names:
            check_order(list(map(columns.get, column_names)), self.names, "The model")
        are_scalars = columns is None or all(
            _is_scalar(columns.get(name).dataType) for name in column_names
        )
        if are_scalars and len(column_names) == len(self.features):
            return self._claims(column_names)
        joined = Variable(FEATURES, DOUBLE, ("N", len(self.features)))
        return [Claim(column_names, joined, filled_as=joined)]

    def signatures(
        self, request: InputRequest, types: Mapping[str, ArgumentType], joined: ArgumentType
    ) -> Iterator[tuple[Sequence[str] | None, Sequence[Argument]]]:
        """Yield a function's likely arguments, given a type for each kind of feature."""
        names = request.input_columns
        is_open = names is None and not request.inputs
        if is_open and not self.has_names:
            names = self.names
        depth = int(bool(joined.checks))
        claims = self.claim(replace(request, input_columns=names), None)
        if is_joined(claims):
            yield names, [Argument(name, joined, depth) for name in claims[0].names]
            return
        by_name = {
            (claim.names or [feature.name])[0]: types.get(feature.kind, _UNUSED)
            for feature, claim in zip(self.features, claims, strict=True)
        }
        arguments = [
            Argument(name, by_name.get(name, _UNUSED)) for name in dict.fromkeys(names or by_name)
        ]
        if names is None:
            yield names, [argument for argument in arguments if argument.type != _UNUSED]
        yield names, arguments
        if is_open:
            yield [FEATURES], [Argument(FEATURES, joined, depth)]
        elif names is not None and len(arguments) == 1:
            yield names, [Argument(arguments[0].name, joined, depth)]

    def describe(self, claims: Sequence[Claim], shows_missing: bool) -> list[InputRow]:
        if is_joined(claims):
            return [InputRow(claims[0].lead, type_text(claims[0].lead), claims[0].names)]
        rows = []
        for feature, claim in zip(self.features, claims, strict=True):
            if feature.categories:
                declared = f"{len(feature.categories)} categories"
            else:
                declared = feature.kind
            if shows_missing and feature.takes_missing and claim.names:
                declared += ", or missing"
            rows.append(InputRow(claim.lead, declared, claim.names))
        return rows

    def _usual_columns(self, columns: Columns | None) -> list[str]:
        if columns is not None and FEATURES not in columns:
            raise SchemaError(
                "The model was fitted without feature names. Set inputCols to its "
                f"{len(self.features)} columns in the order of training, or inputCol to an array "
                "or a Vector of them."
            )
        return [FEATURES]

    def _claims(self, names: Sequence[str]) -> list[Claim]:
        claims = []
        for feature, name in zip(self.features, names, strict=True):
            variable = _variable(feature)
            is_used = feature.kind != "unused"
            claims.append(Claim([name] if is_used else [], variable, (), variable, is_used))
        return claims

    def _by_name(self, request: InputRequest, columns: Columns | None) -> list[Claim]:
        for key, value in request.inputs.items():
            if key not in self.names or len(value) > 1:
                raise SchemaError(
                    "inputs is {feature: column}, and the model's features are "
                    f"{format_names(self.names)}. Correct the entry {key!r}."
                )
        names = []
        lacking: list[str] = []
        for feature in self.features:
            matches = request.inputs.get(feature.name) or self._named_like(feature, columns)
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
                f"No column is named like the model's feature {format_names(lacking)}. The "
                f"DataFrame has {columns}. Rename them, or set inputs={{feature: column}}, "
                "inputCols or inputCol."
            )
        return self._claims(names)

    def _named_like(self, feature: Feature, columns: Columns | None) -> list[str]:
        if columns is None:
            return [feature.name]
        matches = candidates(_variable(feature), columns)
        if len(matches) == 1 and self.are_renamed:
            rivals = rival_columns(matches[0], (field.name for field in columns.fields), self.names)
            matches += [
                name for name in rivals if name.replace(" ", "_").lower() == matches[0].lower()
            ]
        return matches


def is_joined(claims: Sequence[Claim]) -> bool:
    return len(claims[0].lead.shape or ()) > 1


def check_type(feature: Feature, field: T.StructField) -> None:
    kind = field.dataType
    fits = {
        "number": is_number(kind),
        "category": is_text(kind),
        "text": is_text(kind) or is_whole_number(kind),
    }
    if not (fits.get(feature.kind, True) or isinstance(kind, T.NullType)):
        raise SchemaError(
            f"Column {field.name!r} is {kind.simpleString()}, but the model's feature "
            f"{feature.name!r} was fitted on {_WANTED[feature.kind]}. Cast the column."
        )


def check_can_be_joined(features: Sequence[Feature], names: Sequence[str]) -> None:
    if texts := [feature.name for feature in features if feature.kind in ("category", "text")]:
        raise SchemaError(
            f"The model's feature {format_names(texts)} is text, so each of its {len(features)} "
            f"features needs a column of its own, but it was given {format_names(names)}."
        )


def _variable(feature: Feature) -> Variable:
    is_string = feature.kind in ("category", "text")
    return Variable(feature.name, STRING if is_string else DOUBLE, ("N",))


def _is_scalar(data_type: T.DataType) -> bool:
    return not (is_vector(data_type) or isinstance(data_type, T.ArrayType))
