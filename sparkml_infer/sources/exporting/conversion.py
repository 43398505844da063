"""Running torch's exporter on a model, and checking the graph against that model."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

from sparkml_infer.errors import ModelError, SparkMLInferError
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.model import configs
from sparkml_infer.sources.exporting.originals import (
    IDS,
    MASK,
    PIXELS,
    ExportRefused,
    Tensors,
    TorchOriginal,
    load_original,
    save_configs,
)

#: The oldest supported runtime loads it.
_OPSET = 18
#: A share of an output's largest value. Rounding alone stays well below it.
_TOLERANCE = 1e-3
#: The rows of each batch that is compared, and its tokens. The first is the exporter's example.
_BATCHES = ((2, 11), (1, 3), (3, 37), (1, 512))
_PROMPT_TOKENS = 2
_NOISY = ("torch", "onnxscript", "onnx_ir", "timm", "sentence_transformers", "transformers")


def export(source: Path, target: Path, origin: str) -> None:
    """Write `model.onnx` and its configs into the new folder `target`."""
    try:
        with quietly(), _without_logs(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            original = load_original(source)
            save_configs(original, source, target)
            batches = [_made_up(original, number) for number in range(len(_BATCHES))]
            _convert(original, batches[0], target / "model.onnx")
            _check(original, batches, target / "model.onnx")
    except ExportRefused as refusal:
        raise ModelError(f"The model {origin} cannot be exported: {refusal}.") from None
    except (SparkMLInferError, MemoryError):
        raise
    except Exception as error:  # The libraries raise many kinds.
        if isinstance(error, OSError) and error.errno:
            raise
        cause = error.__cause__ or error
        said = " ".join(str(cause).replace(str(source), origin).split())[:500]
        raise ModelError(
            f"The model {origin} cannot be exported ({type(cause).__name__}: {said}). Export it "
            "to ONNX yourself, and give that file."
        ) from error


class _Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, original: TorchOriginal, names: list[str]) -> None:
        super().__init__()
        self.model, self._run, self._names = original.module, original.run, names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._run(dict(zip(self._names, tensors, strict=True))).values())


def _convert(original: TorchOriginal, example: Tensors, path: Path) -> None:
    open_axes: dict[str, dict[int, Any]] = {name: {0: "rows", 1: "tokens"} for name in example}
    if PIXELS in example:
        sides = {2: "height", 3: "width"} if len(original.picture_shapes) > 1 else {}
        open_axes[PIXELS] = {0: "pictures" if IDS in example else "rows", **sides}
    program = torch.onnx.export(
        _Traced(original, list(example)).eval(),
        tuple(example.values()),
        input_names=list(example),
        output_names=list(original.run(example)),
        opset_version=_OPSET,
        dynamo=True,
        dynamic_shapes=(tuple(open_axes.values()),),
        verbose=False,
    )
    # Its notes hold this machine's paths, so they would give each machine another hash.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=True)


def _made_up(original: TorchOriginal, number: int) -> Tensors:
    """Rows after the first are shorter, and padded."""
    rng, (rows, length) = np.random.default_rng(number), _BATCHES[number]
    arrays: dict[str, Any] = {}
    if tokenizer := original.tokenizer:
        config = next(m.config for m in original.module.modules() if hasattr(m, "config"))
        positions = getattr(config.get_text_config(), "max_position_embeddings", None) or length
        # Some models keep two positions for themselves.
        length = min(length, tokenizer.model_max_length, max(positions - 2, 3))
        plain = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
        places = np.tile(np.arange(length), (rows, 1))
        lengths = np.maximum(length // np.arange(1, rows + 1), 3)[:, np.newaxis]
        ids, is_real = rng.choice(plain, places.shape), places < lengths
        if (last := tokenizer("a")[IDS][-1]) in tokenizer.all_special_ids:  # Some models read it.
            ids[places == lengths - 1] = last
        made = {
            IDS: np.where(is_real, ids, tokenizer.pad_token_id or 0),
            MASK: is_real,
            "token_type_ids": is_real
            & (places > lengths // 2)
            & (getattr(config, "type_vocab_size", 0) > 1),
            configs.POOLING_MASK: is_real & (places >= _PROMPT_TOKENS),
        }
        arrays = {name: made[name].astype(np.int64) for name in original.text_inputs}
    if shapes := original.picture_shapes:
        count = rows + 2 if tokenizer else rows  # The exporter must not take the two for one.
        arrays[PIXELS] = rng.standard_normal((count, *shapes[number % len(shapes)]), np.float32)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _check(original: TorchOriginal, batches: list[Tensors], path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    for batch in batches:
        feed = {each.name: batch[each.name].numpy() for each in session.get_inputs()}
        for name, tensor in (original.reference or original.run)(batch).items():
            expected, (got,) = tensor.numpy(), session.run([name], feed)
            if (
                got.shape == expected.shape
                and MASK in batch
                and got.shape[:2] == batch[MASK].shape
                and got.ndim > 2
            ):
                got, expected = (each[batch[MASK].numpy() > 0] for each in (got, expected))
            gap = np.abs(got - expected).max() if got.shape == expected.shape else np.inf
            if not gap <= _TOLERANCE * np.abs(expected).max():
                shapes = [list(each.shape) for each in feed.values()]
                raise ExportRefused(
                    f"the export's {name!r} differs from the original's by {gap:.3g} for an input "
                    f"of shape {shapes[0]}. Export it to ONNX yourself, and give that file"
                )


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """The libraries report on their own insides, which a user can do nothing about."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, (*_NOISY, "torch.onnx"))}
    had_bars = transformers.utils.logging.is_progress_bar_enabled()
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        transformers.utils.logging.disable_progress_bar()
        yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
        if had_bars:
            transformers.utils.logging.enable_progress_bar()
