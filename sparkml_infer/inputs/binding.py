"""The input seam on the driver: a kind claims columns, and binds them to model inputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar

from sparkml_infer.engines.base import Precision
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.inputs.arguments import Argument, ArgumentType
from sparkml_infer.inputs.base import ColumnUse, Encoder, InputPlan, Splitting
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.matching import candidates
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.limits import Limit, Limits
from sparkml_infer.model.probe_result import ProbeResult
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    RowShape,
    Scalar,
    Variable,
    find_variable,
    holds,
    names_text,
    tensor_dtype,
)

OneOrEach: TypeAlias = Scalar | Mapping[str, Scalar] | None

#: {(model input, column): fill}
Fills: TypeAlias = dict[tuple[str, str], Scalar]


class FedModel(Protocol):
    """The part of a model that binding needs to know."""

    @property
    def inputs(self) -> Sequence[Variable]: ...

    @property
    def input_kinds(self) -> Sequence[InputKind]: ...


class KindOptions(Protocol):
    """The values of one input kind's Params."""

    @property
    def set_params(self) -> Sequence[str]:
        """The names of the Params that the user has set."""


Options = TypeVar("Options", bound=KindOptions)


@dataclass(frozen=True)
class InputRequest:
    """The part of a stage's request that says how columns feed the model."""

    #: The whole model, by whose inputs Params name and number them.
    model: FedModel
    options: RuntimeOptions
    #: The columns of a model with one input.
    input_columns: Sequence[str] | None
    inputs: Mapping[str, Sequence[str]]
    #: The columns that the model was trained on, in order, if it says.
    signature: Sequence[str] | None
    #: The files beside the model, with the user's tokenizer in place of its own.
    configs: Configs
    kind_options: Sequence[KindOptions]
    #: How a task wants each row to be cut into several, if one does.
    splitting: Splitting | None
    limits: Limits
    fill_nulls: OneOrEach

    def options_of(self, kind: type[Options]) -> Options:
        return next(options for options in self.kind_options if isinstance(options, kind))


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
    #: False for a feature that the model drops, which needs no column.
    is_used: bool = True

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
    #: The graph that is run, for a kind that learns from trial runs. Other models have none.
    graph: ModelBundle | None
    #: None for a description, which checks nothing and takes the declared shapes.
    columns: Columns | None
    fills: Fills
    #: The inputs of the kinds that were bound before.
    others: Sequence[BoundInput]


@dataclass(frozen=True)
class Binding:
    """A plan for feeding some inputs. A kind that knows more about its values overrides methods."""

    inputs: Sequence[BoundInput]
    encoders: Sequence[Encoder]

    @property
    def facts(self) -> Mapping[str, str]:
        """Facts for a description, by topic."""
        return {}

    @property
    def pads_dynamic_axis(self) -> bool:
        padded = (bound for bound in self.inputs if bound.plan.pad_value is not None)
        return any(None in bound.known_shape for bound in padded)

    def may_be_padded(self) -> bool:
        """Whether rows may be padded. If not, only rows of equal length run together."""
        return True

    def refine(self, probe_result: ProbeResult) -> ProbeResult:
        """Add what the probe cannot know."""
        return probe_result

    def for_gpu(
        self, bundle: ModelBundle, precision: Precision
    ) -> tuple[ModelBundle, Sequence[Encoder]]:
        """Return a graph that is faster on a GPU and keeps the inputs' order, and its encoders."""
        return bundle, self.encoders


class InputRow(NamedTuple):
    """A line of a description, for a kind whose columns are not the model's inputs."""

    variable: Variable
    declared_type: str
    #: The columns that feed the input. There are none if the model does not use it.
    columns: Sequence[str]


class InputKind(ABC):
    """A way to make model inputs from columns. A model lists the kinds that can feed it."""

    #: Whether it makes its values from texts or files, and does not read them from the columns.
    decodes: ClassVar[bool] = False
    limits: ClassVar[Sequence[Limit]] = ()
    #: The most columns that a function may give one of the inputs that it decodes.
    most_columns: ClassVar[int] = 1

    @abstractmethod
    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> Sequence[Claim]:
        """Choose the `needed` inputs that it feeds. Without `columns`, only Params tell."""

    @abstractmethod
    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        """Plan the claimed inputs. With no claims, it refuses Params that then do nothing."""

    def argument_types(
        self, request: InputRequest, needed: Sequence[Variable]
    ) -> Mapping[Variable, ArgumentType]:
        """Return the SQL type of each input that it expects to decode when called as a function."""
        return {}

    def signatures(
        self, request: InputRequest
    ) -> Iterator[tuple[Sequence[str] | None, Sequence[Argument]]]:
        """Yield the likely `inputCols` and arguments of a function, if not one for each input."""
        return iter(())

    def describe(self, request: InputRequest, columns: Columns | None) -> Sequence[InputRow]:
        """Return the lines of a description, if they are not one for each input."""
        return ()

    def column_uses(
        self, context: BindContext, binding: Binding
    ) -> Iterator[tuple[str, ColumnUse | str]]:
        """Yield how a report counts each column, or why it does not. A column may count twice."""
        for bound in binding.inputs:
            for column in bound.plan.columns:
                yield column.name, "Its kind of input is not counted."


def named_columns(
    request: InputRequest, needed: Sequence[Variable]
) -> dict[Variable, Sequence[str]]:
    """Return the columns that Params give. Names and positions are those of the whole model."""
    if request.input_columns is not None:
        if len(needed) > 1:
            raise SchemaError(
                f"inputCol and inputCols feed a model with one input, but this one has "
                f"{names_text(needed)}. Unset them to match columns by name, or use "
                "inputs={model input: column}."
            )
        return dict.fromkeys(needed, request.input_columns)
    inputs = request.model.inputs
    chosen_columns: dict[Variable, Sequence[str]] = {}
    for key, names in request.inputs.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            reversed_ = any(find_variable(name, inputs, ARGUMENT_PREFIX) for name in names)
            raise SchemaError(
                f"The model has no input {key!r}. Its inputs are {names_text(inputs)}. inputs is "
                "{model input: column}" + (", so this entry looks reversed." if reversed_ else ".")
            )
        # The input that is fed may have its batch axis moved to the front.
        variable = next(
            (needed_input for needed_input in needed if needed_input.name == variable.name),
            variable,
        )
        if variable in chosen_columns:
            raise SchemaError(f"inputs names the input {variable.name!r} twice. Remove one.")
        chosen_columns[variable] = names
    return chosen_columns


def named_by_inputs(
    request: InputRequest, needed: Sequence[Variable]
) -> Mapping[Variable, Sequence[str]]:
    return named_columns(replace(request, input_columns=None), needed)


def names_for(
    lead: Variable,
    request: InputRequest,
    chosen_columns: Mapping[Variable, Sequence[str]],
    columns: Columns | None,
) -> Sequence[str]:
    alike = []
    if columns:
        alike = candidates(lead, columns)
    return request.input_columns or chosen_columns.get(lead) or (alike if len(alike) == 1 else [])


def checked_claim(
    claimed: Claim, chosen_columns: Mapping[Variable, Sequence[str]], columns: Columns | None
) -> Claim:
    for follower in claimed.followers:
        if list(chosen_columns.get(follower, claimed.names)) != list(claimed.names):
            raise SchemaError(
                f"The input {follower.name!r} is made from {format_names(claimed.names)}, along "
                f"with {claimed.lead.name!r}. Remove it from inputs."
            )
    if columns is None:
        return claimed
    return replace(claimed, names=[columns.get(name).name for name in claimed.names])


def choose_fills(
    request: InputRequest, names: Mapping[Variable, Sequence[str]], columns: Columns
) -> Fills:
    """Return the fill value of each column. A column's own entry wins over its input's."""
    pairs = [(variable, name) for variable in names for name in names[variable]]
    fill_nulls = request.fill_nulls
    inputs = request.model.inputs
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
        named_input = find_variable(key, [*inputs, *names], ARGUMENT_PREFIX)
        chosen = of_column or [
            pair for pair in pairs if named_input and pair[0].name == named_input.name
        ]
        if not chosen and named_input is None:
            raise SchemaError(
                f"fillNulls names {key!r}, which is neither an input ({names_text(list(names))}) "
                f"nor a column that feeds one ({format_names(name for _, name in pairs)})."
            )
        for variable, name in chosen:
            able_to_hold(f"fillNulls[{key!r}]", value, [variable])
            (by_column if of_column else by_input)[variable.name, name] = value
    return by_input | by_column


def able_to_hold(param: str, value: Scalar, variables: Sequence[Variable]) -> list[Variable]:
    able = [variable for variable in variables if holds(tensor_dtype(variable), value)]
    if not able:
        raise SchemaError(
            f"{param} is {value!r}, which does not fit the input {', '.join(map(str, variables))}. "
            "Give a value of the input's type."
        )
    return able
