"""MiniLM embeddings of English paragraphs."""

import json
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import tokenizers
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import ArrayType, FloatType

from benchmarks.peer import peer_session
from benchmarks.workloads import Feeds, Score, Variants
from sparkml_infer import OnnxEmbedder
from sparkml_infer.inputs.text.encoder import BATCH_TOKENS
from sparkml_infer.scoring.batcher import split_by_budget
from tests.support.pretrained import MINILM, paragraphs

MAX_LENGTH = 256
ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Text:
    name: str = "text"
    rows: int = 2000
    #: On a CPU, padding makes larger batches slower still.
    peer_batch_sizes: tuple[int, ...] = (1, 4)
    kept = None

    def variants(self, device: str) -> Variants:
        if device == "cpu":
            return [{"transport": "auto"}, {"transport": "pandas"}, {"precision": "int8"}]
        return [{"precision": p, "shareModel": s} for p in ("tf32", "fp16") for s in (False, True)]

    def write_model(self, folder: Path) -> Path:
        repo, names = MINILM.removeprefix("hf://"), ["*.json", "onnx/model.onnx"]
        return Path(huggingface_hub.snapshot_download(repo, allow_patterns=names))

    def table(self, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
        """Every file holds the same paragraphs in another order, so no core finishes early."""
        prose = np.random.default_rng(0).permutation(list(dict.fromkeys(paragraphs())))
        # Equal texts would be scored only once. Spaces at the end make no tokens.
        texts = [prose[row % len(prose)] + " " * (row // len(prose)) for row in range(len(ids))]
        return pa.table({"id": ids, "text": [texts[row] for row in rng.permutation(len(ids))]})

    def stage(self, model: Path, **params: str) -> OnnxEmbedder:
        settings = {"inputCol": "text", "maxLength": MAX_LENGTH, "pooling": "mean", **params}
        return OnnxEmbedder(model=model, normalize=True, **settings)

    def peer(self, model: Path, batch_size: int, device: str) -> Score:
        def make_predict():
            session, tokenizer = peer_session(model / "onnx/model.onnx", device), load(model)

            def predict(texts):
                feed = tensors(tokenizer, texts.tolist())
                mask = feed["attention_mask"][:, np.newaxis].astype(np.float32)
                total = (mask @ session.run(None, feed)[0])[:, 0]
                return total / np.linalg.norm(total, axis=1, keepdims=True)

            return predict

        return embedding(make_predict, batch_size)

    def with_library(self, batch_size: int, device: str) -> Score:
        """It is given many texts at once, since it sorts them by length itself."""

        def make_predict():
            from sentence_transformers import SentenceTransformer

            model = SentenceTransformer(ORIGINAL, device=device).half()
            return lambda texts: model.encode(texts.tolist(), batch_size=batch_size).astype("f")

        return embedding(make_predict, 10_000)

    def ready_tensors(self, model: Path, table: pa.Table) -> tuple[Path, Feeds]:
        tokenizer, texts = load(model), np.array(table["text"].to_pylist(), object)
        lengths = tensors(tokenizer, texts.tolist())["attention_mask"].sum(axis=1)
        batches = split_by_budget(np.argsort(lengths), lengths, lambda n: n, BATCH_TOKENS["cpu"])
        feeds = [tensors(tokenizer, texts[rows].tolist()) for rows in batches]
        return model / "onnx/model.onnx", feeds

    def numbers(self, scored: DataFrame) -> Column:
        return scored.embedding


def embedding(make_predict, batch_size: int) -> Score:
    floats = ArrayType(FloatType(), containsNull=False)
    udf = predict_batch_udf(make_predict, return_type=floats, batch_size=batch_size)
    return lambda frame: frame.withColumn("embedding", udf("text"))


def load(model: Path):
    """Pads to the longest of a batch, and not to the 128 that the file asks for."""
    stored = json.loads((model / "tokenizer.json").read_bytes())
    stored["padding"]["strategy"] = "BatchLongest"
    stored["truncation"]["max_length"] = MAX_LENGTH
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def tensors(tokenizer, texts: list[str]) -> dict[str, np.ndarray]:
    encodings = tokenizer.encode_batch_fast(texts)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
