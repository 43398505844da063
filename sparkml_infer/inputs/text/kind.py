"""Planning how text reaches a model: its tokenizer, its length and its padding.

What neither the graph nor its configs say is learnt from runs on a sample text.
"""

import bisect
import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyspark.sql.types import NullType

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import Precision
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.engines.onnx_runtime.options import GPU_PRECISIONS
from sparkml_infer.errors import (
    ModelError,
    ParamError,
    SchemaError,
    SparkMLInferError,
    format_names,
)
from sparkml_infer.graph.precision import fuse_attention
from sparkml_infer.graph.trials import LENGTHS, close, load_for_trials, sample_shape
from sparkml_infer.inputs.arguments import STRING_ARGUMENT, ArgumentType
from sparkml_infer.inputs.base import ColumnPlan, ColumnUse, Encoder, InputPlan, Resources
from sparkml_infer.inputs.binding import (
    BindContext,
    Binding,
    BoundInput,
    Claim,
    InputKind,
    InputRequest,
    checked_claim,
    named_by_inputs,
    names_for,
)
from sparkml_infer.inputs.columns import Columns, is_text
from sparkml_infer.inputs.text.encoder import WORKING_BYTES_PER_TOKEN, TextEncoder
from sparkml_infer.inputs.text.overrides import effective_tokenizer
from sparkml_infer.inputs.text.settings import TextSettings, read_settings
from sparkml_infer.inputs.text.tokenizer import load_tokenizer
from sparkml_infer.model import configs, roles
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.probe_result import FIXED_TOKENS, OutputLayout, ProbeResult, synthetic_rows
from sparkml_infer.model.roles import IDS, MASK, POOLED, POSITIONS, TYPES
from sparkml_infer.model.variables import (
    STRING,
    RowShape,
    Variable,
    fixed_batch_size,
    row_shape,
    tensor_dtype,
)
from sparkml_infer.storage import store

logger = logging.getLogger(__name__)

_USUAL_LENGTH = 512
# A longer trial run would keep the driver busy for minutes.
_LONGEST_TRIED = 2048

_ADDED_PADDING = 5
_FUSION_TOLERANCE = 1e-4


@dataclass(frozen=True)
class TextTrial:
    """Trial runs of a text model, made once.

    The answers are cautious if the driver cannot run it.
    """

    bundle: ModelBundle
    custom_ops: tuple[str, ...]
    #: For each input, its role if it takes tokens, else the shape of a row.
    fed: tuple[roles.Role | RowShape, ...]
    rows: int
    sample: tuple[int, ...]
    pad_id: int

    def load(self) -> LoadedModel | None:
        try:
            return load_for_trials(self.bundle, self.custom_ops)
        except SparkMLInferError:
            return None

    def run(
        self, model: LoadedModel | None, ids: list[int], real: int, *, is_pair: bool = False
    ) -> dict[str, Any] | None:
        """Run one row. The first `real` of `ids` are text, and the others padding.

        With `is_pair`, the second half of the text has the second type.
        """
        places = np.arange(len(ids))
        is_real = places < real
        types = is_real & (places >= real // 2) & is_pair
        tokens = {
            IDS: ids,
            MASK: is_real,
            TYPES: types,
            POSITIONS: places * is_real,
            POOLED: is_real,
        }
        data = []
        for variable, role_or_shape in zip(self.bundle.inputs, self.fed, strict=True):
            dtype = tensor_dtype(variable)
            if isinstance(role_or_shape, str):
                data.append(np.full((self.rows, len(ids)), tokens[role_or_shape], dtype))
            else:
                shape = (self.rows, *sample_shape(role_or_shape, LENGTHS[0]))
                data.append(synthetic_rows(shape, dtype, varied=False))
        try:
            if not model:
                return None
            return model.run(DataBatch(data))
        except SparkMLInferError:
            return None


@dataclass(frozen=True)
class TextBinding(Binding):
    encoder: TextEncoder
    fixed_length: int | None
    trial: TextTrial

    @property
    def facts(self) -> dict[str, str]:
        return {"Text": f"at most {self.encoder.max_length} tokens"}

    def may_be_padded(self) -> bool:
        if self.fixed_length is not None:
            return True
        if roles.MASK in self.encoder.roles.values() and _ignores_padding(self.trial):
            return True
        logger.info("Padding might change this model's results, so rows are grouped by length.")
        return False

    def refine(self, probe_result: ProbeResult) -> ProbeResult:
        """Add what the probe cannot know: that some of the values are tokens."""
        cost = probe_result.cost
        by_tokens = cost.elements // len(self.inputs) * WORKING_BYTES_PER_TOKEN
        return replace(
            probe_result,
            outputs={name: self._cut_back(layout) for name, layout in probe_result.outputs.items()},
            cost=replace(cost, widest_tensor=max(cost.widest_tensor, by_tokens)),
            reads_pairs=len(self.encoder.columns) > 1,
        )

    def for_gpu(
        self, bundle: ModelBundle, precision: Precision
    ) -> tuple[ModelBundle, Sequence[Encoder]]:
        """Return a graph with fused attention, and its encoders.

        Fused kernels round in their own way, and on a GPU leave any values in the padding.
        """
        encoder = self.encoder
        trial = replace(self.trial, bundle=bundle)
        if (
            precision in GPU_PRECISIONS
            and "Softmax" in bundle.operators
            and self.fixed_length is None
            and self.may_be_padded()
        ):
            is_pair = encoder.has_types and len(encoder.template.text_types) > 1
            bundle = _fused(trial, min(encoder.max_length, _USUAL_LENGTH), is_pair)
        return bundle, self.encoders

    def _cut_back(self, layout: OutputLayout) -> OutputLayout:
        length = self.fixed_length
        shape = layout.usual_shape
        if length is None or not shape or shape[0] != length or layout.stated or layout.mixes_rows:
            return layout
        if len(shape) == 1 and layout.name not in _one_value_a_token(self.trial, length):
            return layout
        return replace(layout, row_shape=(None, *shape[1:]), follows={0: FIXED_TOKENS})


@dataclass(frozen=True)
class TextOptions:
    max_length: int | None
    #: None stands for the prompt of the model's configs.
    prompt: str | None
    #: Whether a model with relative positions reads more tokens than its config has positions by
    #: default. It does in transformers, and does not in sentence-transformers.
    reads_past_positions: bool

    @property
    def set_params(self) -> list[str]:
        values = {"maxLength": self.max_length, "prompt": self.prompt}
        return [name for name, value in values.items() if value is not None]


class TextKind(InputKind):
    """A text or a pair of texts, which is tokenised."""

    decodes = True
    most_columns = 2

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> list[Claim]:
        """Claim the token ids. Without `columns`, a tokenizer means that they come from text."""
        lead = roles.ids_input(needed)
        if lead is None:
            return []
        chosen_columns = named_by_inputs(request, needed)
        names = names_for(lead, request, chosen_columns, columns)
        if columns is None:
            is_text_column = bool(names) and configs.TOKENIZER in request.configs
        else:
            types = [columns.get(name).dataType for name in names]
            may_be_null = (
                configs.TOKENIZER in request.configs
            )  # A column of nulls has no other type.
            is_text_column = bool(names) and all(
                is_text(kind) or (may_be_null and isinstance(kind, NullType)) for kind in types
            )
        if not is_text_column:
            return []
        if len(names) > 2:
            raise SchemaError(
                f"The input {lead} takes one text or a pair, not the columns "
                f"{format_names(names)}. Join them with concat_ws."
            )
        followers = [
            variable for variable in needed if roles.role_of(variable) not in (None, roles.IDS)
        ]
        # A fill for a text column is a string, though the input takes numbers.
        return [
            checked_claim(
                Claim(names, lead, followers, replace(lead, dtype=STRING)), chosen_columns, columns
            )
        ]

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        if claims:
            return _bind_text(context, claims[0])
        request = context.request
        for param in request.options_of(TextOptions).set_params:
            if context.columns:
                raise ParamError(f"{param} is set, but no string column feeds token ids. Unset it.")
        if context.columns and request.splitting:
            raise SchemaError(
                f"{request.splitting.asker} needs a string column, and a model that takes token "
                "ids. Name the column with inputCol."
            )
        return Binding([], [])

    def argument_types(
        self, request: InputRequest, needed: Sequence[Variable]
    ) -> dict[Variable, ArgumentType]:
        ids = roles.ids_input(needed)
        if ids and configs.TOKENIZER in request.configs:
            return {ids: STRING_ARGUMENT}
        return {}

    def column_uses(
        self, context: BindContext, binding: Binding
    ) -> Iterator[tuple[str, ColumnUse]]:
        for bound in binding.inputs:
            yield from ((column.name, ColumnUse("text")) for column in bound.plan.columns)


def _bind_text(context: BindContext, claimed: Claim) -> TextBinding:
    request = context.request
    options = request.options_of(TextOptions)
    bundle = context.graph
    assert bundle is not None
    columns = tuple(
        ColumnPlan(name, context.fills.get((claimed.lead.name, name))) for name in claimed.names
    )
    other_shapes = {other.plan.variable: other.known_shape for other in context.others}
    if configs.TOKENIZER not in request.configs:
        raise SchemaError(
            f"Column {format_names(claimed.names)} is string, but the input {claimed.lead} takes "
            f"numbers, and no {configs.TOKENIZER} lies beside the model. Set tokenizer, or cast "
            "the column."
        )
    path = effective_tokenizer(request.configs)
    tokenizer = load_tokenizer(path)
    settings = read_settings(request.configs, tokenizer, options.reads_past_positions)
    template = tokenizer.template(len(columns))
    role_of = {variable: roles.role_of(variable) or roles.IDS for variable in claimed.variables}
    trial = TextTrial(
        bundle,
        request.options.custom_ops,
        tuple(role_of.get(variable) or other_shapes[variable] for variable in bundle.inputs),
        fixed_batch_size(bundle.inputs) or 1,
        tuple(tokenizer.sample()),
        settings.pad_id,
    )
    fixed = _fixed_length(claimed, settings)
    max_length = _max_length(options.max_length, settings, fixed, trial)
    if max_length < template.added + len(columns):
        raise ParamError(
            f"maxLength={max_length} leaves no room for text beside the tokenizer's "
            f"{template.added} special tokens. Raise it."
        )
    if options.prompt is None:
        prompt = settings.prompt
    else:
        prompt = options.prompt
    (prompt_ids,) = tokenizer.encode([prompt])
    if options.prompt and len(prompt_ids) + template.added >= max_length:
        raise ParamError(
            f"The prompt leaves no room for text within {max_length} tokens. Shorten it."
        )
    encoder = TextEncoder(
        columns=columns,
        roles={variable.name: role for variable, role in role_of.items()},
        tokenizer_file=path.name,
        template=template,
        max_length=max_length,
        keeps_end=settings.keeps_end,
        prompt=prompt,
        prompt_tokens=len(template.specials[0]) + len(prompt_ids) if prompt else 0,
        has_types=settings.has_types,
        limits=request.limits,
    )
    if request.splitting:
        if len(columns) > 1 or context.others:
            raise SchemaError(
                f"{request.splitting.asker} reads one string column, so the model can have no "
                "other input."
            )
        splitter = request.splitting.splitter(encoder, Resources(path.parent, threads=1))
        assert isinstance(splitter, TextEncoder)
        encoder = splitter
    plans = [
        InputPlan(
            variable,
            columns,
            (fixed,),
            settings.pad_id if variable == claimed.lead else 0,
            most_tokens=max_length,
        )
        for variable in claimed.variables
    ]
    bound = [BoundInput(plan, plan.row_shape) for plan in plans]
    return TextBinding(bound, [encoder], encoder, fixed, trial)


def _fixed_length(claimed: Claim, settings: TextSettings) -> int | None:
    declared = (
        size for variable in claimed.variables for size in row_shape(variable) or () if size
    )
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
    requested: int | None, settings: TextSettings, fixed: int | None, trial: TextTrial
) -> int:
    most = min(filter(None, (fixed, settings.positions)), default=None)
    wanted = requested or settings.usual_length or most or _USUAL_LENGTH
    if most is None:
        tried = min(wanted, _LONGEST_TRIED)
        longest = _longest_that_runs(trial, tried)
        most = longest if longest < tried else wanted
    if requested and requested > most:
        logger.warning(
            "maxLength=%d is lowered to %d, the most that the model takes.", requested, most
        )
    if min(wanted, most) > (settings.longest_exact or most):
        raise ModelError(
            f"The model's export equals its library only up to {settings.longest_exact} tokens, "
            f"and texts would be read up to {min(wanted, most)}. Set maxLength to at most "
            f"{settings.longest_exact}, which cuts longer ones."
        )
    return min(wanted, most)


@functools.lru_cache(maxsize=128)
def _ignores_padding(trial: TextTrial) -> bool:
    """Return whether padding leaves the results unchanged.

    A mask is no proof: the graph may pool over all positions, or read the last.
    """
    model = trial.load()
    ids = list(trial.sample)
    alone = trial.run(model, ids, len(ids))
    padded = trial.run(model, ids + [trial.pad_id] * _ADDED_PADDING, len(ids))
    if alone is None or padded is None:
        return False
    return all(_starts_alike(alone[name], padded[name]) for name in alone)


@store.cached(lambda bundle: bundle.paths)
def _fused(trial: TextTrial, longest: int, is_pair: bool) -> ModelBundle:
    """Fuse the model's attention, unless that changes its results."""
    fused = fuse_attention(trial.bundle)
    if fused is None:
        return trial.bundle
    trial = replace(trial, rows=fixed_batch_size(fused.inputs) or 2)
    models = trial.load(), replace(trial, bundle=fused).load()
    short = min(len(trial.sample), longest)
    for real, length in [(short, short), (short, longest), (longest, longest)]:
        ids = np.resize(trial.sample, real).tolist() + [trial.pad_id] * (length - real)
        before, after = (trial.run(model, ids, real, is_pair=is_pair) for model in models)
        if not (before and after and all(_agree(before[name], after[name]) for name in before)):
            logger.info("Fusing its attention would change this model's results, so it is left.")
            return trial.bundle
    return fused


def _agree(first: Array | list[Array], second: Array | list[Array]) -> bool:
    if isinstance(first, list) or isinstance(second, list):
        return False
    return close(first, second, _FUSION_TOLERANCE)


def _starts_alike(short: Array | list[Array], long: Array | list[Array]) -> bool:
    if isinstance(short, list) or isinstance(long, list) or short.ndim != long.ndim:
        return False
    start = long[tuple(map(slice, short.shape))]
    return start.shape == short.shape and close(short, start, 1e-3)


@functools.lru_cache(maxsize=128)
def _longest_that_runs(trial: TextTrial, most: int) -> int:
    """Return the longest length that runs, for a model that states no limit.

    It is `most` if none runs, since the length is then not the cause.
    """
    model = trial.load()

    def fails(length: int) -> bool:
        ids = np.resize(trial.sample, length).tolist()
        return trial.run(model, ids, length) is None

    shortest = min(len(trial.sample), most)
    if not fails(most) or fails(shortest):
        return most
    return shortest - 1 + bisect.bisect_left(range(shortest, most), True, key=fails)


@functools.lru_cache(maxsize=128)
def _one_value_a_token(trial: TextTrial, length: int) -> frozenset[str]:
    """Return the outputs of a fixed-length model that hold a number for each token.

    An embedding may have as many values by chance. But only in a list by token does a change to
    the last padding token change the last value and no other.
    """
    model = trial.load()
    real = min(len(trial.sample), length - 1)
    ids = [*trial.sample[:real], *[trial.pad_id] * (length - real)]
    other = next((token for token in trial.sample if token != trial.pad_id), trial.pad_id)
    before, after = (trial.run(model, row, real) for row in (ids, [*ids[:-1], other]))
    if before is None or after is None:
        return frozenset()
    return frozenset(
        name
        for name, result in before.items()
        if getattr(result, "shape", None) == (trial.rows, length)
        and np.flatnonzero(result[0] != after[name][0]).tolist() == [length - 1]
    )
