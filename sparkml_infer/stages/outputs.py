"""Finding the outputs that Params name."""

import difflib
import logging

from sparkml_infer.errors import ModelError, SchemaError, listing
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.classifiers import Choice
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.model.selection import inner_tensors
from sparkml_infer.model.variables import OUTPUT_PREFIX, find_variable, names_text, shape_text
from sparkml_infer.scoring.output_head import OutputHead
from sparkml_infer.spark.request import HeadRequest

logger = logging.getLogger(__name__)


def tensor_name(bundle: ModelBundle, key: str, advice: str = "") -> str:
    """The output or inner tensor that `key` picks."""
    if variable := find_variable(key, bundle.outputs, OUTPUT_PREFIX):
        return variable.name
    if key in inner_tensors(bundle):
        return key
    close = difflib.get_close_matches(key, inner_tensors(bundle))
    raise SchemaError(
        f"The model has no output {key!r}. Its outputs are {names_text(bundle.outputs)}"
        + (f", and it has inner tensors such as {listing(close)}." if close else ".")
        + advice
    )


def output_request(bundle: ModelBundle, key: str, column: str, format: str) -> HeadRequest:
    """One output in a column of its own, as the model gives it."""
    is_reversed = find_variable(column, bundle.outputs, OUTPUT_PREFIX) is not None
    advice = " outputs is {model output: column}, so this entry looks reversed."
    name = tensor_name(bundle, key, advice if is_reversed else "")

    def make(behaviour: Behaviour) -> OutputHead:
        layouts = behaviour.outputs
        if format == "vector" and layouts[name].dtype == STRING:
            raise SchemaError(
                f"The output {name!r} holds text, which a Vector cannot. "
                "Choose another outputFormat, or leave it out with `outputs`."
            )
        return OutputHead(layouts[name], column, format)

    return HeadRequest([name], make)


def explain_choice(choice: Choice) -> str:
    """Why an output is read. It warns if others would fit as well."""
    reasons = list(choice.reasons)
    if choice.candidates:
        logger.warning(
            "The outputs %s could each be the model's prediction, so the first is read. "
            "Choose one with modelOutput.",
            listing(choice.candidates),
        )
        reasons.append(f"it is the first of {listing(choice.candidates)}, which all fit")
    return f"{choice.name!r}, since {' and '.join(reasons or ['no other output fits'])}"


def values_per_row(layout: OutputLayout) -> int:
    """For an output that must be one number or one list of numbers a row."""
    if layout.usual_shape is None:
        raise ModelError(
            f"How many values the output {layout.name!r} has for a row is not known. "
            f"Say so with outputShapes={{{layout.name!r}: [count]}}."
        )
    sizes = [size for size in layout.usual_shape if size != 1]
    if len(sizes) > 1 or 0 in sizes:
        raise ModelError(
            f"The output {layout.name!r} has the shape {shape_text(layout.row_shape)} for a row, "
            "and not one list. Choose another with modelOutput, or use OnnxTransformer."
        )
    return sizes[0] if sizes else 1
