"""A model on a device, ready to run batches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.errors import InvalidRowError, ModelError, ParamError, listing
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.dtypes import STRING, convert_numbers
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.runtime_errors import run_failure
from sparkml_infer.model.sessions import open_session
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    OUTPUT_PREFIX,
    Variable,
    find_variable,
    names_text,
    tensor_dtype,
)


class LoadedModel:
    """What `load_model` returns. `device` is where it runs, so never "auto"."""

    def __init__(
        self,
        bundle: ModelBundle,
        device: Device,
        options: RuntimeOptions,
        make_room: Callable[[], bool] = lambda: False,
    ) -> None:
        self._bundle = bundle
        self._session, self.device = open_session(bundle, device, options, make_room)

    def __repr__(self) -> str:
        return (
            f"LoadedModel({names_text(self.inputs)} -> {names_text(self.outputs)}, {self.device})"
        )

    @property
    def inputs(self) -> list[Variable]:
        return list(self._bundle.inputs)

    @property
    def outputs(self) -> list[Variable]:
        return list(self._bundle.outputs)

    def run(self, batch: DataBatch, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Score a batch, giving `{output name: array}` without the filler rows.

        Arrays go to the inputs that their descriptors name, or else to the inputs in order. A batch
        short of the model's fixed batch size is padded. `outputs` picks some of the outputs.
        """
        inputs = self._inputs_fed_by(batch)
        wanted = self.outputs if outputs is None else list(map(self._output, outputs))
        batch_dims = [
            variable.shape[axis]
            for variable, axis in zip(inputs, batch.batch_axes, strict=True)
            if variable.shape and axis < len(variable.shape)
        ]
        fixed_size = max((size for size in batch_dims if isinstance(size, int)), default=0)
        if 0 < batch.size < fixed_size:
            batch = batch.padded(fixed_size)
        feed = {v.name: _as_input(array, v) for v, array in zip(inputs, batch.data, strict=True)}
        try:
            results = self._session.run([variable.name for variable in wanted], feed)
        except Exception as error:
            raise run_failure(error, self.device) from None
        return {
            variable.name: _without_filler(result, variable, batch, batch_dims)
            for variable, result in zip(wanted, results, strict=True)
        }

    def _inputs_fed_by(self, batch: DataBatch) -> list[Variable]:
        inputs = self.inputs
        if batch.data_desc is None:
            names = [f"array {index}" for index in range(len(batch.data))]
            fed = inputs
        else:
            names = [desc.name for desc in batch.data_desc]
            found = (find_variable(name, inputs, ARGUMENT_PREFIX) for name in names)
            fed = [variable for variable in found if variable is not None]
        if not len(names) == len({variable.name for variable in fed}) == len(inputs):
            raise ParamError(
                f"The model's inputs are {names_text(inputs)}, but the batch holds "
                f"{listing(names)}. Give one array for each input."
            )
        return fed

    def _output(self, key: str) -> Variable:
        variable = find_variable(key, self.outputs, OUTPUT_PREFIX)
        if variable is None:
            raise ParamError(f"The model has no output {key!r}. It has {names_text(self.outputs)}.")
        return variable


def _as_input(array: Array, variable: Variable) -> Array:
    dtype = tensor_dtype(variable)
    if variable.shape == () and array.size == 1:
        array = array.reshape(())
    if dtype == STRING:
        # The runtime would score None or 1.5 as the text "None" or "1.5".
        if not all(issubclass(kind, str) for kind in set(map(type, array.flat))):
            raise InvalidRowError(f"The input {variable} takes only strings. Replace the others.")
        return array.astype(STRING, copy=False)
    if array.dtype.kind not in "biuf":
        raise InvalidRowError(f"The input {variable} takes numbers, not {array.dtype}.")
    converted, unfit = convert_numbers(array, dtype)
    if unfit is not None:
        raise InvalidRowError(f"The input {variable} cannot hold the value {array[unfit][0]}.")
    return converted


def _without_filler(
    result: Any, variable: Variable, batch: DataBatch, batch_dims: list[int | str | None]
) -> Any:
    if not batch.pad:
        return result
    real = batch.size - batch.pad
    if isinstance(result, list) and len(result) != batch.size:  # A sequence of batched tensors.
        return [_without_filler(item, variable, batch, batch_dims) for item in result]
    shape = np.shape(result) if isinstance(result, np.ndarray) else (len(result),)
    axes = [axis for axis, size in enumerate(shape) if size == batch.size]
    if not axes:
        raise ModelError(
            f"The output {variable} came with shape {list(shape)} for {batch.size} rows, so the "
            "filler rows cannot be cut from it. Run it without padding, or leave it out."
        )
    declared = dict(enumerate(variable.shape or ()))
    named = [a for a in axes if isinstance(declared.get(a), str) and declared[a] in batch_dims]
    axis = (named or [a for a in axes if a in batch.batch_axes] or axes)[0]
    return result[(slice(None),) * axis + (slice(real),)] if axis else result[:real]
