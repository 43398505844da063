"""The loaded models of this process. A Spark worker keeps them across tasks and jobs."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable

from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.loaded import LoadedModel
from sparkml_infer.model.options import RuntimeOptions

MAX_MODELS = 8
MAX_BYTES = 2 << 30

_lock = threading.RLock()
_models: OrderedDict[tuple[ModelBundle, Device, str], LoadedModel] = OrderedDict()


def cached_model(bundle: ModelBundle, device: Device, options: RuntimeOptions) -> LoadedModel:
    key = (bundle, device, options.cache_key())
    with _lock:
        if key not in _models:
            # Evict first, so that the new session can use the memory of the old ones.
            while _models and (len(_models) >= MAX_MODELS or _bytes() + bundle.size > MAX_BYTES):
                _models.popitem(last=False)
            _models[key] = LoadedModel(bundle, device, options, lambda: release(lambda _: True))
        _models.move_to_end(key)
        return _models[key]


def release(unwanted: Callable[[LoadedModel], bool]) -> bool:
    """Whether any were dropped."""
    with _lock:
        keys = [key for key, model in _models.items() if unwanted(model)]
        for key in keys:
            del _models[key]
    if keys:
        gc.collect()  # A traceback may still hold a finished task's scorer.
    return bool(keys)


def _bytes() -> int:
    return sum(bundle.size for bundle, _, _ in _models)
