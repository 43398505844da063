"""What a stage's Params and columns show about the shapes of a module's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.columns import Columns, innermost, is_image, is_text, is_vector
from sparkml_infer.inputs.images.recipes import read_recipe
from sparkml_infer.model.variables import ShapeHint, Variable
from sparkml_infer.scoring.model import StageInputs

_USUAL_SIDE = 224


def shape_hints(
    names: Sequence[str], stage: StageInputs, frame: DataFrame | None, *, peeks: bool = False
) -> dict[str, ShapeHint]:
    """Return a hint for each input. With `peeks`, the first row shows the shapes of its arrays."""
    columns = None if frame is None else Columns.of(frame)
    hints = {}
    for name in names:
        sources = stage.inputs.get(name) or (stage.input_columns if len(names) == 1 else None)
        if columns is not None and not sources and columns.finds(name):
            sources = [name]
        fields = [columns.get(source) for source in sources or ()] if columns else []
        kinds = [field.dataType for field in fields]
        may_be_picture = all(is_image(kind) or is_text(kind) for kind in kinds)
        if stage.image_config is not None and may_be_picture and (kinds or name == names[0]):
            hints[name] = _of_pictures(stage.image_config)
        elif kinds and all(map(is_image, kinds)):
            hints[name] = ShapeHint(depth=3, may_be_whole=False)
        elif kinds and may_be_picture:
            raise SchemaError(
                f"Column {fields[0].name!r} is string, but a module takes numbers. Give the "
                "model's pipeline, or a function that prepares the texts and calls it."
            )
        elif fields:
            hint = _of_fields(fields, _first_row(frame, fields) if peeks else None)
            is_whole = all(isinstance(innermost(kind)[0], T.IntegralType) for kind in kinds)
            hints[name] = replace(hint, is_whole=is_whole)
        elif len(sources or ()) > 1:
            hints[name] = ShapeHint(((len(sources or ()),),), is_fixed=True, is_whole=False)
    return hints


def _of_pictures(config: Mapping[str, Any]) -> ShapeHint:
    shapes = []
    for channels in (3, 1) if np.size(config.get("image_mean", 0)) == 1 else (3,):
        recipe = read_recipe(config, None, Variable("", "float32", ("N", channels, None, None)))
        shapes.append(
            tuple(size or recipe.shortest_edge or _USUAL_SIDE for size in recipe.row_shape)
        )
    return ShapeHint(tuple(shapes), is_fixed=None not in recipe.size, may_be_whole=False)


def _of_fields(fields: Sequence[T.StructField], first_row: Sequence[Any] | None) -> ShapeHint:
    depths = [1 if is_vector(field.dataType) else innermost(field.dataType)[1] for field in fields]
    if not any(depths):
        shapes = (
            ((len(fields),), (), (1, 1)) if len(fields) == 1 else ((len(fields),), (len(fields), 1))
        )
        return ShapeHint(shapes, is_fixed=True)
    if first_row is None:
        return ShapeHint(depth=depths[0] if len(fields) == 1 else 1)
    arrays = [
        np.asarray(value.toArray() if hasattr(value, "toArray") else value) for value in first_row
    ]
    if len(arrays) > 1:
        return ShapeHint(((sum(array.size for array in arrays),),))
    shape = arrays[0].shape
    return ShapeHint((shape, (1, *shape), (*shape, 1)))


def _first_row(frame: DataFrame | None, fields: Sequence[T.StructField]) -> Sequence[Any] | None:
    if frame is None or frame.isStreaming:
        return None
    columns = Columns.of(frame)
    values = [
        F.col(columns.spelled(field.name)).alias(f"c{place}") for place, field in enumerate(fields)
    ]
    return frame.select(*values).dropna().first()
