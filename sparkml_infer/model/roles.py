"""Telling the inputs of a text model apart by their names."""

import re
from collections.abc import Sequence
from typing import Literal

from sparkml_infer.model.configs import POOLING_MASK
from sparkml_infer.model.variables import Variable

Role = Literal["ids", "mask", "types", "positions", "pooled"]
IDS: Role = "ids"
MASK: Role = "mask"
TYPES: Role = "types"
POSITIONS: Role = "positions"
#: The tokens that are pooled, in our own export of a model that leaves its prompt out.
POOLED: Role = "pooled"

_NAMES = {
    IDS: ("input_ids", "input_word_ids", "token_ids", "tokens", "ids"),
    MASK: ("attention_mask", "input_mask", "padding_mask", "mask"),
    TYPES: ("token_type_ids", "segment_ids", "input_type_ids", "type_ids"),
    POSITIONS: ("position_ids",),
    POOLED: (POOLING_MASK,),
}
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names}


def role_of(variable: Variable) -> Role | None:
    """Return an input's role, from its name.

    TensorFlow's exporter writes `input_ids` as `serving_default_input_ids:0`.
    """
    name = re.sub(r"^serving_default_|:\d+$", "", variable.name.lower())
    if not _is_a_list_a_row(variable):
        return None
    return _ROLE_OF.get(name)


def with_role(role: Role, variables: Sequence[Variable]) -> Variable | None:
    return next((variable for variable in variables if role_of(variable) == role), None)


def ids_input(variables: Sequence[Variable]) -> Variable | None:
    """Return the input that is named for token ids, or else the only one that could take them."""
    able = [
        variable
        for variable in variables
        if _is_a_list_a_row(variable)
        and role_of(variable) is None
        and str(variable.dtype) in ("int32", "int64")
    ]
    return with_role(IDS, variables) or (able[0] if len(able) == 1 else None)


def _is_a_list_a_row(variable: Variable) -> bool:
    is_numeric = not isinstance(variable.dtype, str) and variable.dtype.kind in "biuf"
    return is_numeric and (variable.shape is None or len(variable.shape) == 2)
