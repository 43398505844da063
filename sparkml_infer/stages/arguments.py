"""The constructor arguments that every stage takes, for editors and type checkers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from sparkml_infer.model.devices import Device
from sparkml_infer.sources.pinning import ModelSource
from sparkml_infer.spark.request import OneOrEach


class StageArguments(TypedDict, total=False):
    model: ModelSource | None
    inputCol: str | None
    inputCols: Sequence[str] | None
    inputs: Mapping[str, str | Sequence[str]] | None
    outputs: Mapping[str, str] | None
    outputShapes: Mapping[str, Sequence[int | None]] | None
    outputFormat: str | None
    batchSize: int | None
    padValue: OneOrEach
    fillNulls: OneOrEach
    zeroAsMissing: bool | None
    handleInvalid: str | None
    errorCol: str | None
    device: str | Device | None
    precision: str | None
    transport: str | None
    numThreads: int | None
    sessionOptions: Mapping[str, Any] | None
    providers: Sequence[str] | None
    providerOptions: Mapping[str, Mapping[str, Any]] | None
    tokenizer: Any
    maxLength: int | None
    imageConfig: Mapping[str, Any] | str | os.PathLike[str] | None
    limits: Mapping[str, int] | None
    locale: str | None
    logEvery: int | None
    customOps: Sequence[str] | None
    stagingDir: str | os.PathLike[str] | None
