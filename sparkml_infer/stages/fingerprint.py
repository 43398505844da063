"""A hash of all in a stage that decides its results."""

import hashlib
import json

from sparkml_infer.redaction import redacted
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.stages.shared_params import SharedParams

#: These change where and how fast a job runs, or whether it does, but no result.
TUNING_PARAMS = frozenset(
    {
        *("allowPickle", "batchSize", "customOps", "device", "engine", "handleInvalid", "limits"),
        *("logEvery", "numThreads", "providerOptions", "providers", "sessionOptions"),
        *("shareModel", "stagingDir", "transport"),
    }
)


def stage_fingerprint(stage: SharedParams, request: ScoringRequest) -> str:
    """Hash the model, its configs and the Params that differ from their defaults.

    So a later release that adds a Param gives the same hash.
    """
    pinned = stage.getModel()
    assert pinned is not None
    usual = {param.name: value for param, value in type(stage)().extractParamMap().items()}
    chosen = {
        param.name: redacted(value)
        for param, value in stage.extractParamMap().items()
        if param.name not in {*TUNING_PARAMS, "model", "tokenizer"}
        and (param.name not in usual or value != usual[param.name])
    }
    configs = {name: path.stem for name, path in request.configs.files.items()}
    parts = [type(stage).__name__, pinned.model.digest, pinned.signature, configs, chosen]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
