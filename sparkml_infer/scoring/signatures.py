"""The lists of arguments that a stage takes as a function.

Spark wants a function's result type before it has seen a column. So a plan is made for each likely
signature, and the worker takes the first that fits what arrives.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.arguments import NUMBER_ARGUMENT, STRING_ARGUMENT, Argument, ArgumentType
from sparkml_infer.inputs.binding import named_by_inputs
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.registry import claim_inputs
from sparkml_infer.model.variables import STRING, Variable, row_shape, tensor_dtype
from sparkml_infer.scoring.keyed_planner import KEY_TYPES
from sparkml_infer.scoring.model import Model, ScoringRequest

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
        schema = T.StructType(
            [T.StructField(argument.name, argument.planned_type) for argument in self.arguments]
        )
        return Columns(schema, case_sensitive=len(set(map(str.lower, names))) < len(names))


def signatures(request: ScoringRequest, count: int | None) -> list[Signature]:
    """List the signatures, the likeliest first. `count` is the call's number of arguments."""
    if request.members:
        return _with_key(request, count)
    stated = [
        Signature(replace(request, input_columns=names), _distinct(arguments))
        for kind in request.model.input_kinds
        for names, arguments in kind.signatures(request)
    ]
    candidates = stated or _of_inputs(request, count)
    return list({signature.arguments: signature for signature in candidates}.values())


def _with_key(request: ScoringRequest, count: int | None) -> list[Signature]:
    """List the signatures of a model for each key: the key, and then what any model takes."""
    name = str(request.key_column)
    key = Argument(name, KEY_TYPES[type(next(iter(request.members)))])
    by_model = [signatures(member, count and count - 1) for _, member in request.by_key()]
    # The model that tells the most types apart comes first.
    by_model.sort(key=len, reverse=True)
    joined = []
    for signature in by_model[0]:
        arguments = {name: key} | {argument.name: argument for argument in signature.arguments}
        if signature.request.input_columns is None:
            for argument in (argument for first, *_ in by_model for argument in first.arguments):
                arguments.setdefault(argument.name, argument)
        if arguments[name].planned_type == T.NullType():
            arguments[name] = key
        whole = replace(request, input_columns=signature.request.input_columns)
        joined.append(replace(signature, request=whole, arguments=tuple(arguments.values())))
    return joined


def _of_inputs(request: ScoringRequest, count: int | None) -> list[Signature]:
    """List the signatures with arguments for each input, the decoded forms first."""
    model = request.model.select(request)
    decoded: dict[Variable, ArgumentType] = {}
    most_columns = 1
    for kind in model.input_kinds:
        for variable, argument_type in kind.argument_types(request, model.inputs).items():
            if variable not in decoded:
                decoded[variable] = argument_type
                most_columns = kind.most_columns
    fitting = []
    failures = []
    for types in [decoded, {}] if decoded else [{}]:
        spread = _spread(request, list(types or model.inputs), most_columns if types else count)
        for candidate in (request, *spread):
            for arrays in (None, True, False):
                try:
                    fitting.append(_signature(candidate, model, types, arrays))
                except SchemaError as failure:
                    failures.append(failure)
    if not fitting:
        raise failures[0]
    return fitting


def _spread(
    request: ScoringRequest, leads: Sequence[Variable], count: int | None
) -> Iterator[ScoringRequest]:
    """Yield a request in which a lone input takes several columns, if no Param names any."""
    if request.input_columns is not None or request.inputs or len(leads) != 1:
        return
    count = count or _width(leads[0])
    if count and 1 < count <= _MOST_UNNAMED:
        names = [f"{leads[0].name}_{number}" for number in range(1, count + 1)]
        yield replace(request, input_columns=names)


def _width(variable: Variable) -> int | None:
    """Return the number of values in a row, if that is fixed."""
    shape = row_shape(variable)
    if shape is None or None in shape:
        return None
    return math.prod(filter(None, shape))


def _signature(
    request: ScoringRequest,
    model: Model,
    decoded: dict[Variable, ArgumentType],
    arrays: bool | None,
) -> Signature:
    """Make one signature. Tensors come as `arrays` or scalars, or with None as their shapes say."""
    chosen_columns = dict(named_by_inputs(request, model.inputs))
    if request.input_columns is not None and model.inputs:
        chosen_columns[next(iter(decoded or model.inputs))] = request.input_columns
    offered: dict[str, Argument] = {}
    for variable in (*decoded, *model.inputs):
        names = chosen_columns.get(variable, [variable.name])
        if tensor_dtype(variable) == STRING:
            plain = STRING_ARGUMENT
        else:
            plain = NUMBER_ARGUMENT
        depth = 0
        if variable not in decoded:
            depth = _depth(variable, len(names), arrays)
        argument_type = decoded.get(variable, plain)
        offered = {name: Argument(name, argument_type, depth) for name in names} | offered
    columns = Signature(request, tuple(offered.values())).columns
    by_kind = claim_inputs(request, model, columns).values()
    claims = [claim for kind_claims in by_kind for claim in kind_claims]
    claims.sort(key=lambda claim: model.inputs.index(claim.lead))
    arguments = [offered[name] for claim in claims for name in claim.names]
    return Signature(request, _distinct(arguments), decodes=bool(decoded))


def _depth(variable: Variable, count: int, arrays: bool | None) -> int:
    if arrays is None:
        if _width(variable) is None:
            arrays = count == 1
        else:
            arrays = count != _width(variable)
    if not arrays:
        return 0
    if count > 1:
        return 1
    return len(row_shape(variable) or ()) or 1


def _distinct(arguments: Sequence[Argument]) -> tuple[Argument, ...]:
    """Drop repeated arguments, since a column that feeds several inputs is given once."""
    return tuple(dict.fromkeys(arguments))
