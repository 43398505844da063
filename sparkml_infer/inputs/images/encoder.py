"""A column of image files, their paths or image structs, as the pixel tensor of a model."""

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices, ListedRows, ShapedRows
from sparkml_infer.engines.base import Device
from sparkml_infer.errors import InvalidRowError, require
from sparkml_infer.inputs.arrow import null_mask
from sparkml_infer.inputs.base import BUCKET_BYTES, Encoder, InputPlan, Resources, RowFaults
from sparkml_infer.inputs.images.paths import PathRoot
from sparkml_infer.inputs.images.recipes import IMAGE_PIXELS, Recipe
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.variables import DType
from sparkml_infer.storage.uris import Uri

#: Some detectors take this beside the pixels. It is all ones, since pictures are never padded.
PIXEL_MASK = "pixel_mask"
#: The extra that holds the width and height of each upright picture.
PICTURE_SIZE = "picture size"

#: Threads that read files while the task's own decode them.
_READERS = 8
_FLOAT_BYTES = 4
# The proportions that are budgeted for, where only the shortest edge is fixed.
_WIDE = 2


@dataclass(frozen=True)
class ImageEncoder(Encoder):
    advice = "decoding images needs CPUs, so run more tasks at once, or store them smaller"
    merges_equal_rows = True
    extras = (PICTURE_SIZE,)

    column: str
    input: str
    feeds_mask: bool
    recipe: Recipe
    limits: Limits
    #: The folder whose files the column may name.
    path_root: str | None
    #: The graph normalises the pixels, so a quarter as much is copied to the GPU.
    sends_bytes: bool = False

    def loads_ahead(self, device: Device) -> bool:
        """Return whether to load ahead. Waiting for a remote store takes no CPU from the model."""
        uri = Uri.parse(self.path_root or "")
        return super().loads_ahead(device) or (uri is not None and uri.scheme != "file")

    def row_bytes(self, batch: pa.RecordBatch) -> Indices:
        recipe = self.recipe
        edge = recipe.shortest_edge
        size = (
            recipe.crop
            or recipe.exact_size
            or (edge and (edge, recipe.longest_edge or edge * _WIDE))
        )
        pixel_bytes = recipe.channels * (1 if self.sends_bytes else _FLOAT_BYTES)
        if size:
            held = math.prod(size) * pixel_bytes
        else:
            held = BUCKET_BYTES
        return np.full(batch.num_rows, held)

    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> dict[str, ShapedRows]:
        rows = self._decode(batch.column(self.column), plans[self.input].dtype, faults, resources)
        encoded = {self.input: ListedRows.shaped(rows, 3)}
        if self.feeds_mask:
            plan = plans[PIXEL_MASK]
            masks = [self._mask(pixels, plan) for pixels in rows]
            encoded[PIXEL_MASK] = ListedRows.shaped(masks, 2)
        return encoded

    def _decode(
        self, array: pa.Array, dtype: DType, faults: RowFaults, resources: Resources
    ) -> list[Array]:
        require("PIL", "image", "Scoring images")
        from sparkml_infer.inputs.images import decoding
        from sparkml_infer.inputs.images.decoding import to_pixels

        most = self.limits[IMAGE_PIXELS]
        contents, paths = _contents_and_paths(array)
        is_struct = pa.types.is_struct(contents.type)
        absent = null_mask(contents.field("data") if is_struct else contents)
        nulls = null_mask(array) | (absent & null_mask(paths))
        faults.mark_missing(np.flatnonzero(nulls), f"Column {self.column!r} holds a null.")
        reads_files = (absent & ~nulls).any()
        root = None
        if self.path_root and reads_files:
            root = PathRoot(self.path_root, self.limits)
        read: Callable[[Any, int], Any]
        if is_struct:
            read = decoding.from_struct
        else:
            read = decoding.from_file
        levels = None
        if not self.sends_bytes:
            levels = self.recipe.levels(dtype)
        rows = [np.empty((0, 0, 0), np.uint8 if self.sends_bytes else dtype)] * len(array)
        sizes = faults.extras[PICTURE_SIZE] = np.zeros((len(array), 2), np.int64)
        cores = threading.Semaphore(resources.threads)

        def decode(row: int) -> None:
            try:
                content: Any = _read(root, paths[row]) if absent[row] else contents[row].as_py()
                with cores:
                    image = read(content, most)
                    sizes[row] = image.size
                    rows[row] = to_pixels(image, self.recipe, levels, most)
            except InvalidRowError as error:
                faults.mark_unreadable(row, self.column, error)

        threads = resources.threads + (_READERS if root else 0)
        with decoding.strict_pillow(most), ThreadPoolExecutor(threads) as pool:
            list(pool.map(decode, np.flatnonzero(faults.usable).tolist()))
        return rows

    def _mask(self, pixels: Array, plan: InputPlan) -> Array:
        if self.recipe.channels_last:
            image_size = pixels.shape[:2]
        else:
            image_size = pixels.shape[1:]
        shape = [fixed or size for fixed, size in zip(plan.row_shape, image_size, strict=True)]
        return np.broadcast_to(np.ones((), plan.dtype), shape)


def _contents_and_paths(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the contents and the paths. Where a column holds only one, the other is null."""
    nothing = pa.nulls(len(array))
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        return nothing, array
    if pa.types.is_struct(array.type) and array.type.get_field_index("bytes") >= 0:
        has_paths = array.type.get_field_index("path") >= 0
        return array.field("bytes"), array.field("path") if has_paths else nothing
    return array, nothing


def _read(root: PathRoot | None, path: pa.Scalar) -> bytes:
    if root is None:
        raise InvalidRowError("holds a path in place of the file's bytes. Set pathRoot to read it.")
    return root.read(path.as_buffer().to_pybytes().decode(errors="replace"))
