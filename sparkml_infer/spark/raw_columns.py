"""Finding the inputs that are given text or images in place of numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.images.encoder import PIXEL_MASK
from sparkml_infer.model import configs
from sparkml_infer.model.variables import Variable
from sparkml_infer.spark.column_types import is_image, is_text
from sparkml_infer.spark.matching import candidates, named_columns
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.text import roles


@dataclass(frozen=True)
class RawColumns:
    names: Sequence[str]
    #: The input that takes the token ids or the pixels.
    lead: Variable
    #: The inputs that follow from it, such as a mask.
    followers: Sequence[Variable]

    @property
    def variables(self) -> list[Variable]:
        return [self.lead, *self.followers]


def find_text(
    request: ScoringRequest, needed: Sequence[Variable], columns: Columns | None
) -> RawColumns | None:
    """Without `columns`, those that Params name are taken for text if there is a tokenizer."""
    lead = roles.ids_input(needed)
    if lead is None:
        return None
    named = _named(request, needed)
    names = _names_for(lead, request, named, columns)
    if columns is None:
        found = bool(names) and configs.TOKENIZER in request.configs
    else:
        found = bool(names) and all(is_text(columns.get(name).dataType) for name in names)
    if not found:
        return None
    if len(names) > 2:
        raise SchemaError(
            f"The input {lead} takes one text or a pair, not the columns {listing(names)}. "
            "Join them with concat_ws."
        )
    followers = [v for v in needed if roles.role_of(v) not in (None, roles.IDS)]
    return _checked(RawColumns(names, lead, followers), named, columns)


def find_images(
    request: ScoringRequest, needed: Sequence[Variable], columns: Columns | None
) -> list[RawColumns]:
    leads = [v for v in needed if not isinstance(v.dtype, str) and len(v.shape or "NCHW") == 4]
    if request.input_columns and len(leads) > 1:
        return []
    named, found = _named(request, needed), []
    masks = [v for v in needed if v.name == PIXEL_MASK and len(leads) == 1]
    has_config = request.image_config is not None or any(
        name in request.configs for name in (configs.PREPROCESSOR, configs.PROCESSOR)
    )
    for lead in leads:
        names = _names_for(lead, request, named, columns)
        if len(names) == 1 and (
            is_image(columns.get(names[0]).dataType) if columns else has_config
        ):
            found.append(_checked(RawColumns(names, lead, masks), named, columns))
    return found


def _named(request: ScoringRequest, needed: Sequence[Variable]) -> Mapping[Variable, Sequence[str]]:
    return named_columns(replace(request, input_columns=None), needed)


def _names_for(
    lead: Variable,
    request: ScoringRequest,
    named: Mapping[Variable, Sequence[str]],
    columns: Columns | None,
) -> Sequence[str]:
    alike = candidates(lead, columns) if columns else []
    return request.input_columns or named.get(lead) or (alike if len(alike) == 1 else [])


def _checked(
    raw: RawColumns, named: Mapping[Variable, Sequence[str]], columns: Columns | None
) -> RawColumns:
    for follower in raw.followers:
        if list(named.get(follower, raw.names)) != list(raw.names):
            raise SchemaError(
                f"The input {follower.name!r} is made from {listing(raw.names)}, along with "
                f"{raw.lead.name!r}. Remove it from inputs."
            )
    return replace(raw, names=[columns.get(name).name for name in raw.names]) if columns else raw
