"""The input seam on the driver: a kind claims columns, and binds them to model inputs."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.inputs.base import Encoder, InputPlan, Splitting, Value
from sparkml_infer.inputs.columns import Columns, last_name
from sparkml_infer.model.behaviour import Behaviour
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    RowShape,
    Variable,
    find_variable,
    holds,
    names_text,
    tensor_dtype,
)

OneOrEach: TypeAlias = Value | Mapping[str, Value] | None

#: {(model input, column): fill}
Fills: TypeAlias = dict[tuple[str, str], Value]


@dataclass(frozen=True)
class InputRequest:
    """The part of a stage's request that says how columns feed the model."""

    #: The whole model, by whose inputs Params name and number them.
    bundle: ModelBundle
    options: RuntimeOptions
    #: The columns of a model with one input.
    input_columns: Sequence[str] | None
    inputs: Mapping[str, Sequence[str]]
    #: The columns that the model was trained on, in order, if it says.
    signature: Sequence[str] | None
    #: Those beside the model, with the user's tokenizer in place of its own.
    configs: Configs
    max_length: int | None
    #: Whether a model with relative positions reads more tokens than its config has positions by
    #: default. It does in transformers, and does not in sentence-transformers.
    reads_past_positions: bool
    #: None: that of the configs.
    prompt: str | None
    splitting: Splitting | None
    image_config: Mapping[str, Any] | None
    path_root: str | None
    limits: Limits
    pad_value: OneOrEach
    fill_nulls: OneOrEach
    zero_as_missing: bool


@dataclass(frozen=True)
class Claim:
    """Columns, and the inputs that a kind makes of them."""

    names: Sequence[str]
    #: The input that takes the values, the token ids or the pixels.
    lead: Variable
    #: The inputs that follow from it, such as a mask.
    followers: Sequence[Variable] = ()
    #: The lead, in the type that a value of fillNulls must have. None: no value can stand in.
    filled_as: Variable | None = None

    @property
    def variables(self) -> list[Variable]:
        return [self.lead, *self.followers]


@dataclass(frozen=True)
class BoundInput:
    plan: InputPlan
    #: The plan's row shape, with the dynamic axes that the schema pins down filled in.
    known_shape: RowShape


@dataclass(frozen=True)
class BindContext:
    request: InputRequest
    #: The part of the model that is run.
    bundle: ModelBundle
    #: None for a description, which checks nothing and takes the declared shapes.
    columns: Columns | None
    fills: Fills
    #: The inputs of the kinds that were bound before.
    others: Sequence[BoundInput]


@dataclass(frozen=True)
class Binding:
    """How some inputs are fed. A kind that knows more about its values overrides the methods."""

    inputs: Sequence[BoundInput]
    encoders: Sequence[Encoder]

    @property
    def facts(self) -> Mapping[str, str]:
        """By topic, for a description."""
        return {}

    def may_be_padded(self) -> bool:
        """If not, rows of equal length run together."""
        return True

    def refine(self, behaviour: Behaviour) -> Behaviour:
        """Add what the probe cannot know."""
        return behaviour

    def for_gpu(self, bundle: ModelBundle, precision: str) -> tuple[ModelBundle, Sequence[Encoder]]:
        """A graph that is faster there, with its inputs in the same order, and what feeds it."""
        return bundle, self.encoders


class InputKind(Protocol):
    """A module with these two functions, which `registry.py` lists."""

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> Sequence[Claim]:
        """Those of the `needed` inputs that it feeds. Without `columns`, only Params tell."""

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        """It is also called with no claims, so that it can refuse Params that then do nothing."""


def named_columns(
    request: InputRequest, needed: Sequence[Variable]
) -> dict[Variable, Sequence[str]]:
    """The columns that Params give. Names and positions are those of the whole model."""
    if request.input_columns is not None:
        if len(needed) > 1:
            raise SchemaError(
                f"inputCol and inputCols feed a model with one input, but this one has "
                f"{names_text(needed)}. Unset them to match columns by name, or use "
                "inputs={model input: column}."
            )
        return dict.fromkeys(needed, request.input_columns)
    inputs = request.bundle.inputs
    named: dict[Variable, Sequence[str]] = {}
    for key, names in request.inputs.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            reversed_ = any(find_variable(name, inputs, ARGUMENT_PREFIX) for name in names)
            raise SchemaError(
                f"The model has no input {key!r}. Its inputs are {names_text(inputs)}. inputs is "
                "{model input: column}" + (", so this entry looks reversed." if reversed_ else ".")
            )
        # The input that is fed may have its batch axis moved to the front.
        variable = next((fed for fed in needed if fed.name == variable.name), variable)
        if variable in named:
            raise SchemaError(f"inputs names the input {variable.name!r} twice. Remove one.")
        named[variable] = names
    return named


def candidates(variable: Variable, columns: Columns) -> list[str]:
    """The columns that are named like the input, or else the field of a struct that it names."""
    names = [field.name for field in columns.fields]
    if found := _closest(variable.name, names, names):
        return found
    return [columns.get(variable.name).name] if columns.finds(variable.name) else []


def candidates_among(wanted: str, given: Sequence[str]) -> list[str]:
    """The same among chosen columns, where a lone `user.age` also stands for `age`."""
    if found := _closest(wanted, given, given):
        return found
    fields = _closest(wanted, given, list(map(last_name, given)))
    return fields if len(fields) == 1 else []


def rival_columns(chosen: str, names: Iterable[str], claimed: Container[str]) -> list[str]:
    """Return the other columns that an exporter would have renamed to `chosen`, as `a b` to `a_b`.

    `claimed` are the names that the model has for its inputs.
    """
    others = (name for name in names if name.lower() != chosen.lower() and name not in claimed)
    return [name for name in others if _sanitised(name) == chosen.lower()]


def _closest(wanted: str, names: Sequence[str], known_as: Sequence[str]) -> list[str]:
    """Those that are equal to `wanted`, equal but for case, or equal once sanitised."""
    for spelling in (str, str.lower, _sanitised):
        sought, pairs = spelling(wanted), zip(names, known_as, strict=True)
        if found := [name for name, known in pairs if spelling(known) == sought]:
            return found
    return []


def _sanitised(name: str) -> str:
    """Exporters put underscores for punctuation, and one before a leading digit."""
    return re.sub(r"^(?=\d)|\W", "_", name.lower())


def named_by_inputs(
    request: InputRequest, needed: Sequence[Variable]
) -> Mapping[Variable, Sequence[str]]:
    return named_columns(replace(request, input_columns=None), needed)


def names_for(
    lead: Variable,
    request: InputRequest,
    named: Mapping[Variable, Sequence[str]],
    columns: Columns | None,
) -> Sequence[str]:
    alike = candidates(lead, columns) if columns else []
    return request.input_columns or named.get(lead) or (alike if len(alike) == 1 else [])


def checked_claim(
    claimed: Claim, named: Mapping[Variable, Sequence[str]], columns: Columns | None
) -> Claim:
    for follower in claimed.followers:
        if list(named.get(follower, claimed.names)) != list(claimed.names):
            raise SchemaError(
                f"The input {follower.name!r} is made from {listing(claimed.names)}, along with "
                f"{claimed.lead.name!r}. Remove it from inputs."
            )
    if columns is None:
        return claimed
    return replace(claimed, names=[columns.get(name).name for name in claimed.names])


def choose_fills(
    request: InputRequest, names: Mapping[Variable, Sequence[str]], columns: Columns
) -> Fills:
    """A column's own entry wins over its input's."""
    pairs = [(variable, name) for variable in names for name in names[variable]]
    fill_nulls, inputs = request.fill_nulls, request.bundle.inputs
    if fill_nulls is None:
        return {}
    if not pairs:
        raise SchemaError("fillNulls cannot stand in for an image. Unset it.")
    if not isinstance(fill_nulls, Mapping):
        able = able_to_hold("fillNulls", fill_nulls, list(names))
        return {(variable.name, name): fill_nulls for variable, name in pairs if variable in able}
    by_input: Fills = {}
    by_column: Fills = {}
    for key, value in fill_nulls.items():
        of_column = [pair for pair in pairs if columns.same(pair[1], key)]
        named = find_variable(key, inputs, ARGUMENT_PREFIX)
        chosen = of_column or [pair for pair in pairs if named and pair[0].name == named.name]
        if not chosen and named is None:
            raise SchemaError(
                f"fillNulls names {key!r}, which is neither an input ({names_text(inputs)}) "
                f"nor a column that feeds one ({listing(name for _, name in pairs)})."
            )
        for variable, name in chosen:
            able_to_hold(f"fillNulls[{key!r}]", value, [variable])
            (by_column if of_column else by_input)[variable.name, name] = value
    return by_input | by_column


def able_to_hold(param: str, value: Value, variables: Sequence[Variable]) -> list[Variable]:
    able = [variable for variable in variables if holds(tensor_dtype(variable), value)]
    if not able:
        raise SchemaError(
            f"{param} is {value!r}, which does not fit the input {', '.join(map(str, variables))}. "
            "Give a value of the input's type."
        )
    return able
