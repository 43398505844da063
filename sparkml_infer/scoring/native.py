"""Planning for a model from its own library. It was checked on import, so nothing is probed."""

import math
from dataclasses import replace

from sparkml_infer.engines.base import Device
from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.errors import DeviceError, ParamError, listing
from sparkml_infer.inputs.binding import Binding, InputRequest
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.features.kind import float32_features
from sparkml_infer.model.behaviour import Behaviour, OutputLayout, RowCost
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import DOUBLE, row_shape, tensor_dtype


def with_outputs(bundle: ModelBundle, wanted: frozenset[str]) -> ModelBundle:
    assert bundle.native is not None
    return replace(bundle, outputs=tuple(v for v in bundle.native.tensors if v.name in wanted))


def native_behaviour(bundle: ModelBundle) -> Behaviour:
    model, layouts = bundle.native, {}
    assert model is not None
    for variable in bundle.outputs:
        shape = tuple(size or 0 for size in row_shape(variable) or ())
        dtype = tensor_dtype(variable)
        layouts[variable.name] = OutputLayout(
            variable.name, dtype, shape, follows={}, usual_shape=shape
        )
    results = sum(math.prod(each.usual_shape or ()) for each in layouts.values()) * DOUBLE.itemsize
    widest = max(model.value_count * DOUBLE.itemsize, results)
    cost = RowCost(len(model.features) + len(model.text_features), widest, results)
    return Behaviour(layouts, None, False, cost, {}, frozenset())


def check_params(request: InputRequest, device: Device, engine: str) -> None:
    options = request.options
    for_onnx = {
        "engine": engine != "auto",
        "precision": options.precision != "model",
        "providers": options.providers or options.provider_options,
        "sessionOptions": options.session_options,
        "customOps": options.custom_ops,
        "padValue": request.pad_value is not None,
        "maxLength": request.max_length,
        "prompt": request.prompt,
        "imageConfig": request.image_config,
        "pathRoot": request.path_root,
    }
    if given := [name for name, is_set in for_onnx.items() if is_set]:
        raise ParamError(f"{listing(given)} is for ONNX files, and this model is none. Unset it.")
    if device.kind == "cuda":
        raise DeviceError(f"Cannot use {device}: only ONNX files run on a GPU. Unset device.")


def plan_native(bundle: ModelBundle, binding: Binding, columns: Columns) -> NativeSpec:
    return NativeSpec(
        tuple(path.name for path in bundle.paths),
        bundle.size,
        tuple(variable.name for variable in bundle.outputs),
        float32_features(binding.encoders, [each.plan for each in binding.inputs], columns),
    )
