"""ResNet-50 on JPEG photos."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import ArrayType, FloatType

from benchmarks.peer import peer_session
from benchmarks.workloads import Feeds, Score, Variants
from sparkml_infer import OnnxTransformer
from tests.support.pretrained import export_resnet, photos

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class Images:
    name: str = "images"
    rows: int = 300
    peer_batch_sizes: tuple[int, ...] = (1, 8)
    kept = ("id",)

    def variants(self, device: str) -> Variants:
        if device == "cpu":
            return [{"transport": "auto"}, {"transport": "pandas"}]
        return [{"shareModel": False}, {"shareModel": True}]

    def write_model(self, folder: Path) -> Path:
        export_resnet(folder / "resnet")
        return folder / "resnet"

    def table(self, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
        files = photos()
        # Equal files would be scored only once. Decoders ignore bytes after a JPEG's end.
        contents = [files[row % len(files)] + str(row).encode() for row in ids]
        return pa.table({"id": ids, "content": contents})

    def stage(self, model: Path, **params: str) -> OnnxTransformer:
        return OnnxTransformer(model=model, inputCol="content", **params)

    def peer(self, model: Path, batch_size: int, device: str) -> Score:
        def make_predict():
            session = peer_session(model / "model.onnx", device)
            return lambda files: session.run(None, tensors(files))[0]

        floats = ArrayType(FloatType(), containsNull=False)
        udf = predict_batch_udf(make_predict, return_type=floats, batch_size=batch_size)
        return lambda frame: frame.withColumn("logits", udf("content"))

    def ready_tensors(self, model: Path, table: pa.Table) -> tuple[Path, Feeds]:
        batches = table.to_batches(1)
        return model / "model.onnx", [tensors(batch["content"].to_pylist()) for batch in batches]

    def numbers(self, scored: DataFrame) -> Column:
        return scored.logits


def tensors(files) -> dict[str, np.ndarray]:
    pixels = (np.stack([centre(file) for file in files]) / np.float32(255) - MEAN) / STD
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))}


def centre(file: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(file)).convert("RGB")
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    return resized[top : top + 224, left : left + 224]
