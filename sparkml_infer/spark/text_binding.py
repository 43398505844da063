"""Planning how text reaches a model: its tokenizer, its length and its padding."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.errors import ModelError, ParamError, SchemaError, listing
from sparkml_infer.model import configs
from sparkml_infer.model.behaviour import FIXED_TOKENS, Behaviour, OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import RowShape, Variable, fixed_batch_size, row_shape
from sparkml_infer.spark.raw_columns import RawColumns
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.text import roles, trials
from sparkml_infer.text.encoder import WORKING_BYTES_PER_TOKEN, TextEncoder
from sparkml_infer.text.overrides import effective_tokenizer
from sparkml_infer.text.settings import TextSettings, read_settings
from sparkml_infer.text.tokenizer import load_tokenizer

logger = logging.getLogger(__name__)

_USUAL_LENGTH = 512
# A longer trial run would keep the driver busy for minutes.
_LONGEST_TRIED = 2048


@dataclass(frozen=True)
class BoundText:
    encoder: TextEncoder
    plans: Sequence[InputPlan]
    fixed_length: int | None
    trial: trials.TextTrial

    def may_be_padded(self) -> bool:
        """If not, rows of equal length run together."""
        if self.fixed_length is not None:
            return True
        if roles.MASK in self.encoder.roles.values() and trials.ignores_padding(self.trial):
            return True
        logger.info("Padding might change this model's results, so rows are grouped by length.")
        return False

    def refine(self, behaviour: Behaviour) -> Behaviour:
        """Add what the probe cannot know: that some of the values are tokens."""
        cost = behaviour.cost
        by_tokens = cost.elements // len(self.plans) * WORKING_BYTES_PER_TOKEN
        return replace(
            behaviour,
            outputs={name: self._cut_back(layout) for name, layout in behaviour.outputs.items()},
            cost=replace(cost, widest_tensor=max(cost.widest_tensor, by_tokens)),
        )

    def _cut_back(self, layout: OutputLayout) -> OutputLayout:
        length, shape = self.fixed_length, layout.usual_shape
        if length is None or not shape or shape[0] != length or layout.stated or layout.mixes_rows:
            return layout
        if len(shape) == 1 and layout.name not in trials.one_value_a_token(self.trial, length):
            return layout
        return replace(layout, row_shape=(None, *shape[1:]), follows={0: FIXED_TOKENS})


def bind_text(
    request: ScoringRequest,
    bundle: ModelBundle,
    raw: RawColumns,
    columns: tuple[ColumnPlan, ...],
    other_shapes: Mapping[Variable, RowShape],
) -> BoundText:
    if configs.TOKENIZER not in request.configs:
        raise SchemaError(
            f"Column {listing(raw.names)} is string, but the input {raw.lead} takes numbers, and "
            f"no {configs.TOKENIZER} lies beside the model. Set tokenizer, or cast the column."
        )
    path = effective_tokenizer(request.configs)
    tokenizer = load_tokenizer(path)
    settings, template = read_settings(request.configs, tokenizer), tokenizer.template(len(columns))
    role_of = {v: roles.role_of(v) or roles.IDS for v in raw.variables}
    trial = trials.TextTrial(
        bundle,
        request.options.custom_ops,
        tuple(role_of.get(v) or other_shapes[v] for v in bundle.inputs),
        fixed_batch_size(bundle.inputs) or 1,
        tuple(tokenizer.sample()),
        settings.pad_id,
    )
    fixed = _fixed_length(raw, settings)
    max_length = _max_length(request.max_length, settings, fixed, trial)
    if max_length < template.added + len(columns):
        raise ParamError(
            f"maxLength={max_length} leaves no room for text beside the tokenizer's "
            f"{template.added} special tokens. Raise it."
        )
    encoder = TextEncoder(
        columns=columns,
        roles={variable.name: role for variable, role in role_of.items()},
        tokenizer_file=path.name,
        template=template,
        max_length=max_length,
        keeps_end=settings.keeps_end,
        prompt=settings.prompt,
        has_types=settings.has_types,
        limits=request.limits,
    )
    plans = [
        InputPlan(v, columns, (fixed,), settings.pad_id if v == raw.lead else 0, holds_tokens=True)
        for v in raw.variables
    ]
    return BoundText(encoder, plans, fixed, trial)


def _fixed_length(raw: RawColumns, settings: TextSettings) -> int | None:
    declared = (size for variable in raw.variables for size in row_shape(variable) or () if size)
    fixed = next(declared, settings.positions if settings.needs_full_length else None)
    if fixed is None and settings.needs_full_length:
        fixed = settings.usual_length
    if fixed is not None and settings.pads_start:
        raise ModelError(
            "The model has a fixed length and its tokenizer pads on the left, which is not "
            "supported. Export it with a dynamic length."
        )
    return fixed


def _max_length(
    asked: int | None, settings: TextSettings, fixed: int | None, trial: trials.TextTrial
) -> int:
    most = min(filter(None, (fixed, settings.positions)), default=None)
    wanted = asked or settings.usual_length or most or _USUAL_LENGTH
    if most is None:
        tried = min(wanted, _LONGEST_TRIED)
        longest = trials.longest_that_runs(trial, tried)
        most = longest if longest < tried else wanted
    if asked and asked > most:
        logger.warning("maxLength=%d is lowered to %d, the most that the model takes.", asked, most)
    return min(wanted, most)
