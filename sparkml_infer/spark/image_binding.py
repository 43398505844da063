"""Planning how images reach a model."""

from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.errors import SchemaError
from sparkml_infer.images.config import read_recipe
from sparkml_infer.images.encoder import ImageEncoder
from sparkml_infer.images.recipe import Recipe
from sparkml_infer.model import configs
from sparkml_infer.model.variables import row_shape
from sparkml_infer.spark.raw_columns import RawColumns
from sparkml_infer.spark.request import ScoringRequest


def bind_image(request: ScoringRequest, raw: RawColumns) -> tuple[ImageEncoder, list[InputPlan]]:
    recipe, columns = _recipe(request, raw), (ColumnPlan(raw.names[0]),)
    sizes = zip(row_shape(raw.lead) or recipe.row_shape, recipe.row_shape, strict=True)
    plans = [InputPlan(raw.lead, columns, tuple(fixed or own for fixed, own in sizes))]
    for mask in raw.followers:
        sizes = zip(row_shape(mask) or (None, None), recipe.size, strict=True)
        plans.append(InputPlan(mask, columns, tuple(fixed or own for fixed, own in sizes)))
    limit = request.limits.image_pixels
    return ImageEncoder(raw.names[0], raw.lead.name, bool(raw.followers), recipe, limit), plans


def _recipe(request: ScoringRequest, raw: RawColumns) -> Recipe:
    if request.image_config is not None:
        return read_recipe(request.image_config, None, raw.lead)
    settings = request.configs.image_settings()
    if settings is None:
        raise SchemaError(
            f"Column {raw.names[0]!r} holds images, but no {configs.PREPROCESSOR} lies beside the "
            "model to say how they were prepared for it. Set imageConfig, such as {'size': 224, "
            "'image_mean': [0.485, 0.456, 0.406], 'image_std': [0.229, 0.224, 0.225]}."
        )
    model_type = request.configs.read(configs.MODEL).get("model_type")
    sentence = request.configs.read(configs.SENTENCE_TEXT)
    in_call = (sentence.get("processing_kwargs") or {}).get("image") or {}
    return read_recipe(settings | in_call, model_type, raw.lead)
