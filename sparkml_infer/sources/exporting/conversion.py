"""Running torch's exporter on a model, and checking the graph against that model."""

import contextlib
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

from sparkml_infer.engines.onnx_runtime.internals import reason
from sparkml_infer.errors import ModelError, SparkMLInferError
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.model import configs
from sparkml_infer.model.configs import position_count
from sparkml_infer.sources.exporting.originals import (
    IDS,
    MASK,
    PIXELS,
    ExportRefused,
    Tensors,
    TorchModel,
    load_original,
    save_configs,
)

#: The oldest supported runtime loads it.
_OPSET = 18
#: A share of an output's largest value. Rounding alone stays well below it.
_TOLERANCE = 1e-3
#: The rows of each batch that is compared, and its tokens. The first is the exporter's example.
_BATCHES = ((2, 11), (1, 3), (3, 37))
#: The longest text that is compared must keep one layer's attention within this.
_MOST_ATTENTION_BYTES = 2 << 30
_USUAL_LENGTH = 512
_PROMPT_TOKENS = 2
_NOISY = ("torch", "onnxscript", "onnx_ir", "timm", "sentence_transformers", "transformers")


def export(source: Path, target: Path, origin: str) -> None:
    """Write `model.onnx` and its configs into the new folder `target`."""
    try:
        with quietly(), _without_logs(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            original = load_original(source)
            # The longest come first, since BigBird keeps the attention that a short text gave it.
            long_batches = list(_long_batches(original))
            batches = list(_short_batches(original))
            answered = [(batch, _reference(original, batch)) for batch in batches]
            target.mkdir()
            _convert(original, batches[0], target / "model.onnx")
            _check(original, answered, long_batches, target / "model.onnx")
            save_configs(original, source, target)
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
    def __init__(self, original: TorchModel, names: list[str]) -> None:
        super().__init__()
        self.model = original.module
        self._run = original.run
        self._names = names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._run(dict(zip(self._names, tensors, strict=True))).values())


def _convert(original: TorchModel, example: Tensors, path: Path) -> None:
    open_axes: dict[str, dict[int, Any]] = {name: {0: "rows", 1: "tokens"} for name in example}
    if PIXELS in example:
        sides = {}
        if len(original.picture_shapes) > 1:
            sides = {2: "height", 3: "width"}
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


def _text_config(original: TorchModel) -> Any:
    config = next(
        module.config for module in original.module.modules() if hasattr(module, "config")
    )
    return config.get_text_config()


def _most_tokens(original: TorchModel) -> int:
    """Return the most tokens that a stage could give the model, as far as they are tried."""
    config = _text_config(original)
    stated = original.tokenizer.model_max_length
    heads = getattr(config, "num_attention_heads", 1)
    affordable = math.isqrt(_MOST_ATTENTION_BYTES // 4 // int(np.max(heads)))
    positions = position_count(config.to_dict())
    if positions is None or getattr(config, "position_biased_input", True) is False:
        # Relative positions have no end, so a text well past their number is tried.
        positions = max(stated if stated <= affordable else 0, 2 * (positions or _USUAL_LENGTH))
    return min(positions, affordable)


def _short_batches(original: TorchModel) -> Iterator[Tensors]:
    for number, (rows, length) in enumerate(_BATCHES):
        if original.tokenizer:  # Some models keep two positions for themselves.
            length = min(length, max(_most_tokens(original) - 2, 3))
        yield _synthetic_batch(original, number, rows, length)


def _long_batches(original: TorchModel) -> Iterator[tuple[Tensors, Tensors]]:
    """Yield single texts with the library's results, from the longest on, each half of the last."""
    length = 0
    if original.tokenizer:
        length = _most_tokens(original)
    while length > _BATCHES[-1][1]:
        batch = _synthetic_batch(original, length, 1, length)
        with contextlib.suppress(IndexError, RuntimeError, ValueError):  # Too long for the library.
            yield batch, _reference(original, batch)
        length //= 2


def _reference(original: TorchModel, batch: Tensors) -> Tensors:
    return (original.reference or original.run)(batch)


def _synthetic_batch(original: TorchModel, number: int, rows: int, length: int) -> Tensors:
    """Return a batch whose rows after the first are shorter, and padded."""
    rng = np.random.default_rng(number)
    arrays: dict[str, Any] = {}
    if tokenizer := original.tokenizer:
        config = _text_config(original)
        plain = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
        places = np.tile(np.arange(length), (rows, 1))
        lengths = np.maximum(length // np.arange(1, rows + 1), 3)[:, np.newaxis]
        ids = rng.choice(plain, places.shape)
        is_real = places < lengths
        if (last := tokenizer("a")[IDS][-1]) in tokenizer.all_special_ids:  # Some models read it.
            ids[places == lengths - 1] = last
        batch = {
            IDS: np.where(is_real, ids, tokenizer.pad_token_id or 0),
            MASK: is_real,
            "token_type_ids": is_real
            & (places > lengths // 2)
            & (getattr(config, "type_vocab_size", 0) > 1),
            configs.POOLING_MASK: is_real & (places >= _PROMPT_TOKENS),
        }
        arrays = {name: batch[name].astype(np.int64) for name in original.text_inputs}
    if shapes := original.picture_shapes:
        count = rows + 2 if tokenizer else rows  # The exporter must not take the two for one.
        arrays[PIXELS] = rng.standard_normal((count, *shapes[number % len(shapes)]), np.float32)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _check(
    original: TorchModel,
    batches: list[tuple[Tensors, Tensors]],
    long_batches: list[tuple[Tensors, Tensors]],
    path: Path,
) -> None:
    """Refuse an export that differs from the library, or note the length from which it does."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    for batch, expected in batches:
        if difference := _difference(session, batch, expected):
            raise ExportRefused(f"{difference}. Export it to ONNX yourself, and give that file")
    longest_exact = _BATCHES[-1][1]
    for batch, expected in reversed(long_batches):
        if _difference(session, batch, expected):
            original.notes.setdefault(configs.EXPORT_NOTES, {})["longest_exact"] = longest_exact
            return
        longest_exact = batch[IDS].shape[1]


def _difference(session: Any, batch: Tensors, results: Tensors) -> str | None:
    """Return how the export's outputs differ from the library's `results`, if they do."""
    feed = {
        graph_input.name: batch[graph_input.name].numpy() for graph_input in session.get_inputs()
    }
    shape = list(next(iter(feed.values())).shape)
    try:
        outputs = session.run(list(results), feed)
    except Exception as error:  # The runtime's errors share no base class.
        return f"the export fails for an input of shape {shape} ({reason(error)})"
    for (name, tensor), actual in zip(results.items(), outputs, strict=True):
        expected = tensor.numpy()
        is_by_token = MASK in batch and actual.shape[:2] == batch[MASK].shape and actual.ndim > 2
        if actual.shape == expected.shape and is_by_token:
            actual, expected = (values[batch[MASK].numpy() > 0] for values in (actual, expected))
        if actual.shape == expected.shape:
            gap = np.abs(actual - expected).max()
        else:
            gap = np.inf
        if not gap <= _TOLERANCE * np.abs(expected).max():
            return (
                f"the export's {name!r} differs from the original's by {gap:.3g} for an input of "
                f"shape {shape}"
            )
    return None


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Silence the libraries' logs about their insides, which a user can do nothing about."""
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
