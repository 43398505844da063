"""The kinds of input, and binding a model's inputs with all of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sparkml_infer.engines.base import Precision
from sparkml_infer.errors import ModelError, SchemaError
from sparkml_infer.inputs.base import ColumnUse, Encoder
from sparkml_infer.inputs.binding import (
    BindContext,
    Binding,
    BoundInput,
    Claim,
    FedModel,
    InputKind,
    InputRequest,
    choose_fills,
)
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.images.kind import ImageKind
from sparkml_infer.inputs.tensors.kind import TensorKind
from sparkml_infer.inputs.tensors.shapes import ROW_ELEMENTS, excess_text
from sparkml_infer.inputs.text.kind import TextKind
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.probe_result import ProbeResult

#: The kinds that can feed a graph. They claim inputs in this order, and the last takes the rest.
#: They are bound in the opposite order, since a text model's trial runs need the other shapes.
INPUT_KINDS: Sequence[InputKind] = (TextKind(), ImageKind(), TensorKind())


@dataclass(frozen=True)
class JoinedBinding(Binding):
    """The bindings of all kinds together, with the inputs in the model's order."""

    parts: Sequence[Binding]
    #: The kind that made each part, and what it was given.
    makers: Sequence[tuple[InputKind, BindContext]]

    def column_uses(self) -> Iterator[tuple[str, ColumnUse | str]]:
        """Yield how a report counts each column, or why it does not."""
        for part, (kind, context) in zip(self.parts, self.makers, strict=True):
            yield from kind.column_uses(context, part)

    @property
    def facts(self) -> Mapping[str, str]:
        return {topic: fact for part in self.parts for topic, fact in part.facts.items()}

    def may_be_padded(self) -> bool:
        return all(part.may_be_padded() for part in self.parts)

    def refine(self, probe_result: ProbeResult) -> ProbeResult:
        for part in self.parts:
            probe_result = part.refine(probe_result)
        return probe_result

    def for_gpu(
        self, bundle: ModelBundle, precision: Precision
    ) -> tuple[ModelBundle, Sequence[Encoder]]:
        encoders: list[Encoder] = []
        for part in self.parts:
            bundle, part_encoders = part.for_gpu(bundle, precision)
            encoders += part_encoders
        return bundle, encoders


def bind_inputs(
    request: InputRequest,
    model: FedModel,
    columns: Columns | None,
    *,
    checks: bool,
    graph: ModelBundle | None = None,
) -> JoinedBinding:
    """Bind the part of a model that is run. Without `checks`, its declared shapes are trusted."""
    claimed = list(reversed(claim_inputs(request, model, columns).items()))
    checked = columns if checks else None
    claims = [claim for _, kind_claims in claimed for claim in kind_claims]
    fillable = {claim.filled_as: claim.names for claim in claims if claim.filled_as}
    fills = {}
    if checked:
        fills = choose_fills(request, fillable, checked)
    parts: list[Binding] = []
    makers: list[tuple[InputKind, BindContext]] = []
    inputs: list[BoundInput] = []
    for kind, kind_claims in claimed:
        context = BindContext(request, graph, checked, fills, inputs)
        parts.insert(0, kind.bind(context, kind_claims))
        makers.insert(0, (kind, context))
        inputs = [*inputs, *parts[0].inputs]
    inputs.sort(key=lambda bound: model.inputs.index(bound.plan.variable))
    if checks:
        inputs = [_limited(bound, request.limits) for bound in inputs]
    encoders = [encoder for part in parts for encoder in part.encoders]
    return JoinedBinding(inputs, encoders, parts, makers)


def claim_inputs(
    request: InputRequest, model: FedModel, columns: Columns | None
) -> dict[InputKind, Sequence[Claim]]:
    """Let each kind choose the inputs that it feeds, and their columns."""
    if not model.inputs:
        raise ModelError("The chosen outputs depend on no input, so they cannot score rows.")
    claimed: dict[InputKind, Sequence[Claim]] = {}
    left = list(model.inputs)
    for kind in model.input_kinds:
        claimed[kind] = kind.claim(request, left, columns)
        if taken := [variable for claim in claimed[kind] for variable in claim.variables]:
            left = [variable for variable in left if variable not in taken]
            request = replace(request, input_columns=None, signature=None)
    return claimed


def _limited(bound: BoundInput, limits: Limits) -> BoundInput:
    """Apply the limit on a row's size, and refuse a larger schema before it is probed."""
    plan = replace(bound.plan, limits=limits)
    least = math.prod(size or 1 for size in bound.known_shape)
    if least > limits[ROW_ELEMENTS]:
        raise SchemaError(excess_text(least, plan))
    return replace(bound, plan=plan)
