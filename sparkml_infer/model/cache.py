"""The loaded models of this process. A Spark worker keeps them across tasks and jobs."""

import threading
from collections import OrderedDict

from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.loaded import LoadedModel
from sparkml_infer.model.options import RuntimeOptions

MAX_MODELS = 8
MAX_BYTES = 2 << 30

_lock = threading.Lock()
_models: OrderedDict[tuple[ModelBundle, Device, str], LoadedModel] = OrderedDict()


def cached_model(bundle: ModelBundle, device: Device, options: RuntimeOptions) -> LoadedModel:
    key = (bundle, device, options.cache_key())
    with _lock:
        if key not in _models:
            # Evict first, so that the new session can use the memory of the old ones.
            while _models and (len(_models) >= MAX_MODELS or _bytes() + bundle.size > MAX_BYTES):
                _models.popitem(last=False)
            _models[key] = LoadedModel(bundle, device, options)
        _models.move_to_end(key)
        return _models[key]


def _bytes() -> int:
    return sum(bundle.size for bundle, _, _ in _models)
