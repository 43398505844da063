"""Score Spark DataFrames with boosters, Python models, neural networks and ONNX files."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# ONNX Runtime reads this once, on import. Drivers and workers both pass through here first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from sparkml_infer.batching.data_batch import DataBatch as DataBatch
    from sparkml_infer.batching.data_batch import DataDesc as DataDesc
    from sparkml_infer.batching.streams import BatchStream as BatchStream
    from sparkml_infer.batching.streams import StagedLoader as StagedLoader
    from sparkml_infer.diagnosis.doctor import doctor as doctor
    from sparkml_infer.engines.base import Device as Device
    from sparkml_infer.engines.onnx_runtime.engine import LoadedModel as LoadedModel
    from sparkml_infer.errors import DataError as DataError
    from sparkml_infer.errors import DeviceError as DeviceError
    from sparkml_infer.errors import InvalidRowError as InvalidRowError
    from sparkml_infer.errors import ModelError as ModelError
    from sparkml_infer.errors import ParamError as ParamError
    from sparkml_infer.errors import PersistenceError as PersistenceError
    from sparkml_infer.errors import SchemaError as SchemaError
    from sparkml_infer.errors import SparkMLInferError as SparkMLInferError
    from sparkml_infer.model.variables import ARGUMENT_PREFIX as ARGUMENT_PREFIX
    from sparkml_infer.model.variables import OUTPUT_PREFIX as OUTPUT_PREFIX
    from sparkml_infer.model.variables import Variable as Variable
    from sparkml_infer.monitoring.histogram import Histogram as Histogram
    from sparkml_infer.monitoring.histogram import StatsType as StatsType
    from sparkml_infer.monitoring.report import ScoringReport as ScoringReport
    from sparkml_infer.monitoring.sbe import decode_histograms as decode_histograms
    from sparkml_infer.monitoring.sbe import encode_histograms as encode_histograms
    from sparkml_infer.monitoring.speedometer import Speedometer as Speedometer
    from sparkml_infer.scoring.schemas import variable_to_array_schema as variable_to_array_schema
    from sparkml_infer.scoring.schemas import variable_to_element_type as variable_to_element_type
    from sparkml_infer.scoring.schemas import variable_to_schema as variable_to_schema
    from sparkml_infer.spark.outcomes import ScoringSummary as ScoringSummary
    from sparkml_infer.stages.classifier import OnnxClassifier as OnnxClassifier
    from sparkml_infer.stages.embedder import OnnxEmbedder as OnnxEmbedder
    from sparkml_infer.stages.entity_extractor import OnnxEntityExtractor as OnnxEntityExtractor
    from sparkml_infer.stages.loading import load_model as load_model
    from sparkml_infer.stages.loading import load_model_from_bytes as load_model_from_bytes
    from sparkml_infer.stages.object_detector import OnnxObjectDetector as OnnxObjectDetector
    from sparkml_infer.stages.regressor import OnnxRegressor as OnnxRegressor
    from sparkml_infer.stages.transformer import OnnxTransformer as OnnxTransformer
    from sparkml_infer.stages.verification import Verification as Verification

# Imported on first use, so that a worker loads only what it runs.
_NAMES_BY_MODULE = {
    "batching.data_batch": ["DataBatch", "DataDesc"],
    "batching.streams": ["BatchStream", "StagedLoader"],
    "diagnosis.doctor": ["doctor"],
    "engines.base": ["Device"],
    "engines.onnx_runtime.engine": ["LoadedModel"],
    "errors": [
        "DataError",
        "DeviceError",
        "InvalidRowError",
        "ModelError",
        "ParamError",
        "PersistenceError",
        "SchemaError",
        "SparkMLInferError",
    ],
    "model.variables": ["ARGUMENT_PREFIX", "OUTPUT_PREFIX", "Variable"],
    "monitoring.histogram": ["Histogram", "StatsType"],
    "monitoring.report": ["ScoringReport"],
    "monitoring.sbe": ["decode_histograms", "encode_histograms"],
    "monitoring.speedometer": ["Speedometer"],
    "scoring.schemas": [
        "variable_to_array_schema",
        "variable_to_element_type",
        "variable_to_schema",
    ],
    "stages.loading": ["load_model", "load_model_from_bytes"],
    "spark.outcomes": ["ScoringSummary"],
    "stages.classifier": ["OnnxClassifier"],
    "stages.embedder": ["OnnxEmbedder"],
    "stages.entity_extractor": ["OnnxEntityExtractor"],
    "stages.object_detector": ["OnnxObjectDetector"],
    "stages.regressor": ["OnnxRegressor"],
    "stages.transformer": ["OnnxTransformer"],
    "stages.verification": ["Verification"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_MODULE_OF, "__version__"])
