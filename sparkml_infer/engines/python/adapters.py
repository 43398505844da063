"""A pipeline of transformers as a function of a DataFrame."""

import contextlib
import copy
import importlib
import io
import wave
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.engines.python.parts import package_of

#: These wrap the one result of a row in a list.
_GENERATING = ("generation", "summarization", "translation", "-to-text")
#: The keys under which a pipeline for pictures or sounds takes a text beside them.
_TEXT_KEYS = ("question", "text")
_FULL_SCALE = 32768


def is_pipeline(model: object) -> bool:
    return any(
        kind.__name__ == "Pipeline" and package_of(kind) == "transformers"
        for kind in type(model).__mro__
    )


def adapted(model: Any) -> Any:
    if is_pipeline(model):
        return PipelineAdapter(model)
    return model


def on_cpu(model: Any) -> Any:
    """Return a model that a machine without a GPU can load from a pickle."""
    if is_pipeline(model) and model.device.type != "cpu":
        model = copy.deepcopy(model)
        PipelineAdapter(model).move_to("cpu")
    return model


class PipelineAdapter:
    """Gives a pipeline the values of one column, or a dict of several for each row."""

    def __init__(self, pipeline: Any) -> None:
        self.__name__ = type(pipeline).__name__
        self._pipeline = pipeline
        pipeline.model.eval()

    def move_to(self, device: str) -> None:
        self._pipeline.model.to(device)
        self._pipeline.device = self._pipeline.model.device

    def __call__(self, rows: pd.DataFrame) -> list[Any]:
        if rows.isna().any(axis=None):
            raise ValueError("a value is missing")
        records = [
            {
                name: self._input(str(name) if len(record) > 1 else "", value)
                for name, value in record.items()
            }
            for record in rows.to_dict("records")
        ]
        if rows.shape[1] == 1:
            results = self._pipeline([value for record in records for value in record.values()])
        else:
            results = self._pipeline(records)
        return list(map(self._result, results))

    def _input(self, name: str, value: Any) -> Any:
        pipeline = self._pipeline
        sees = getattr(pipeline, "image_processor", None) is not None
        rate = getattr(getattr(pipeline, "feature_extractor", None), "sampling_rate", None)
        # The pipeline would read such a string as a file's path, or fetch it as a URL.
        if isinstance(value, str) and (rate or sees) and name not in _TEXT_KEYS:
            raise ValueError("it takes the content of a file, and not a string")
        if isinstance(value, bytes) and rate:
            return _samples(value, rate)
        if isinstance(value, bytes) and sees:
            decoding = importlib.import_module("PIL.Image")
            return decoding.open(
                io.BytesIO(value), formats=("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
            )
        if isinstance(value, np.ndarray):
            return value.tolist() if value.dtype == object else value.astype(np.float32)
        return value

    def _result(self, result: Any) -> Any:
        generates = any(sign in str(self._pipeline.task) for sign in _GENERATING)
        if generates and isinstance(result, list) and len(result) == 1:
            return _plain(result[0])
        return _plain(result)


def _samples(content: bytes, rate: int) -> Any:
    """Read a WAV file that needs no conversion. For any other file, the pipeline starts ffmpeg."""
    with contextlib.suppress(wave.Error, EOFError), wave.open(io.BytesIO(content)) as file:
        if (file.getnchannels(), file.getsampwidth(), file.getframerate()) == (1, 2, rate):
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
            return samples.astype(np.float32) / _FULL_SCALE
    return content


def _plain(value: Any) -> Any:
    """Return a result as lists, dicts and numbers. A picture becomes the bytes of a PNG file."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if package_of(type(value)) == "PIL":
        content = io.BytesIO()
        value.save(content, "PNG")
        return content.getvalue()
    if hasattr(value, "tolist"):
        return value.tolist()
    return value
