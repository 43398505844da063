"""Loading a model with its own library, as a module from named tensors to named tensors."""

import inspect
import json
import math
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.errors import format_names
from sparkml_infer.model import configs
from sparkml_infer.sources.exporting.checked_export import ExportRefused
from sparkml_infer.sources.exporting.torch_graphs import Tensors

PIXELS = "pixel_values"
IDS = "input_ids"
MASK = "attention_mask"
_TYPES = "token_type_ids"

#: {the end of an architecture's name: the outputs that are exported}
_HEADS = {
    "ForSequenceClassification": ("logits",),
    "ForTokenClassification": ("logits",),
    "ForImageClassification": ("logits",),
    "ForImageClassificationWithTeacher": ("logits",),
    "ForSemanticSegmentation": ("logits",),
    "ForObjectDetection": ("logits", "pred_boxes"),
    "ForQuestionAnswering": ("start_logits", "end_logits"),
    "ModelWithProjection": ("text_embeds", "image_embeds"),
}
#: Such a model is exported as an encoder, without the head that only its training needed.
_PRETRAINING = re.compile("Masked|PreTraining")
#: Weights that checkpoints carry along, and that no prediction reads.
_LEFTOVER = re.compile(
    r"^(cls|lm_head|lm_predictions|mask_predictions|predictions|vocab_\w+)\.|(^|\.)pooler\."
    r"|(mask_token|num_batches_tracked|position_embeddings\.weight|position_ids|token_type_ids)$"
)
_SENTENCE = "sentence_embedding"
_POOLED = configs.POOLER_OUTPUT
#: A config may otherwise name a kernel to download, or half precision.
_LOADING = {"attn_implementation": "eager", "dtype": torch.float32, "use_safetensors": True}
#: Widths and heights of the pictures that a processor is tried on.
_PICTURES = ((640, 480), (300, 450), (520, 200))
_USUAL_SIDE = 224
_USUAL_LENGTH = 512
#: The longest text that is compared must keep one layer's attention within this.
_MOST_ATTENTION_BYTES = 2 << 30
#: Static embeddings have no limit, and a stage needs one.
_LONGEST_STATIC = 1 << 18


@dataclass(frozen=True)
class Vocabulary:
    """What is needed to make up texts for a model."""

    plain_ids: Indices
    pad_id: int
    #: The special token that ends a text.
    last_id: int | None
    has_types: bool
    #: The most that a stage could give the model, as far as they are tried.
    most_tokens: int


@dataclass
class TorchModel:
    #: The module that holds the weights.
    module: torch.nn.Module
    #: The outputs that are exported, from the inputs.
    run: Callable[[Tensors], Tensors]
    tokenizer: Any = None
    vocabulary: Vocabulary | None = None
    #: The inputs that a tokenizer feeds.
    text_inputs: tuple[str, ...] = ()
    #: The shapes that one picture may have. There are several if the model takes any.
    picture_shapes: tuple[tuple[int, ...], ...] = ()
    #: Entries for the export's config.
    notes: dict[str, Any] = field(default_factory=dict)
    #: Computes the outputs in the library's own way, where `run` takes another.
    reference: Callable[[Tensors], Tensors] | None = None
    #: The folder of the config and the tokenizer.
    inner: str = ""


def load_original(folder: Path) -> TorchModel:
    files = configs_in(folder)
    config = files.read(configs.MODEL)
    modules = files.sentence_modules()
    kind = files.read(configs.SENTENCE_SETTINGS).get("model_type", "SentenceTransformer")
    if modules and not (kind == "CrossEncoder" and len(modules) == 1):
        return of_sentence_model(_load_sentence_model(folder, kind, modules), modules[0][1])
    if configs.TIMM_SETTINGS in config:
        return _of_timm(folder, config)
    model, has_pooler = _load_transformer(folder, config)
    return of_transformer(model, folder, has_pooler)


def save_configs(original: TorchModel, source: Path, target: Path) -> None:
    """Write a model's configs beside its export.

    The tokenizer is written by its library, since many repositories lack a tokenizer.json.
    """
    unwanted = shutil.ignore_patterns("*.safetensors", "*.index.json")
    for folder in dict.fromkeys([source, source / original.inner]):
        shutil.copytree(folder, target, ignore=unwanted, dirs_exist_ok=True)
    if hasattr(original.tokenizer, "save_pretrained"):
        original.tokenizer.save_pretrained(target)
    elif original.tokenizer is not None:
        original.tokenizer.save(str(target / configs.TOKENIZER))
    config = configs_in(target).read(configs.MODEL)
    (target / configs.MODEL).write_text(json.dumps(config | original.notes))


def configs_in(folder: Path) -> configs.Configs:
    return configs.Configs(
        {name: folder / name for name in configs.NAMES if (folder / name).exists()}
    )


def _load_transformer(folder: Path, config: Mapping[str, Any]) -> tuple[Any, bool]:
    """Return the model, and whether any pooler has its weights."""
    architecture = str((config.get("architectures") or [""])[0])
    is_known = hasattr(transformers, architecture)
    outputs = None
    if is_known:
        outputs = _outputs_of(architecture)
    is_own_class = outputs or (is_known and architecture.endswith("EncoderModel"))
    model, has_pooler, unused = _load(
        getattr(transformers, architecture if is_own_class else "AutoModel"), folder
    )
    if unused and not is_known:
        model = _with_head(folder, architecture, unused)
    elif unused and not _PRETRAINING.search(architecture):
        raise ExportRefused(f"its weights {format_names(unused[:5])} would be left unused")
    return model, has_pooler


def of_transformer(model: Any, folder: Path, has_pooler: bool = True) -> TorchModel:
    """Describe a model of transformers. `folder` holds any tokenizer and image processor."""
    takes = inspect.signature(model.forward).parameters
    outputs = next(filter(None, (_outputs_of(kind.__name__) for kind in type(model).__mro__)), None)
    if outputs is None and not model.forward.__module__.startswith("transformers."):
        outputs = ("logits", "last_hidden_state")  # A class of the user's own may give either.
    if outputs is None:
        if "decoder_input_ids" in takes:
            raise ExportRefused("it generates text. Give a pipeline of it to OnnxTransformer")
        is_dual = IDS in takes and PIXELS in takes
        features: tuple[str, ...]
        if has_pooler:
            features = ("last_hidden_state", _POOLED)
        else:
            features = ("last_hidden_state",)
        if is_dual:
            outputs = ("text_embeds", "image_embeds")
        else:
            outputs = features
    if IDS not in takes and PIXELS not in takes:
        raise ExportRefused(
            f"it takes {model.main_input_name}, and only texts and images are supported"
        )

    model.config.use_cache = False
    model.config.return_dict = True

    def run(inputs: Tensors) -> Tensors:
        results = model(**inputs)
        if isinstance(results, tuple | torch.Tensor):
            results = {outputs[0]: results[0] if isinstance(results, tuple) else results}
        present = {name: results[name] for name in outputs if results.get(name) is not None}
        return {
            name: tensor.flatten(1) if name == _POOLED else tensor
            for name, tensor in present.items()
        }

    original = TorchModel(model, run)
    if IDS in takes:
        original.tokenizer = find_tokenizer(str(folder))
        original.vocabulary = _vocabulary(original.tokenizer, model.config)
        original.text_inputs = _text_inputs(original.tokenizer, model)
    if PIXELS in takes:
        has_processor = configs_in(folder).image_settings() is not None
        original.picture_shapes = _picture_shapes(folder, model.config, has_processor)
        if _POOLED in outputs:
            original.notes[configs.EXPORT_NOTES] = {"embedding": _POOLED}
    if hasattr(model, "logit_scale"):
        bias = float(getattr(model, "logit_bias", 0))
        notes = {"logit_scale": float(model.logit_scale.exp()), "logit_bias": bias}
        original.notes[configs.EXPORT_NOTES] = notes
    if "logits" in outputs and "last_hidden_state" not in outputs:
        original.notes["id2label"] = model.config.id2label
    return original


def is_for_pretraining(model: Any) -> bool:
    return _PRETRAINING.search(type(model).__name__) is not None


def _outputs_of(architecture: str) -> tuple[str, ...] | None:
    return next((names for end, names in _HEADS.items() if architecture.endswith(end)), None)


def _with_head(folder: Path, architecture: str, unused: list[str]) -> Any:
    """Return a model that a subclass saved, as the one class of transformers that fits it."""
    fitting = []
    for head in _HEADS:
        try:
            model, _, left = _load(getattr(transformers, f"AutoModel{head}"), folder)
        except (AttributeError, ExportRefused, RuntimeError, ValueError):  # It has no such head.
            continue
        if not left:
            fitting.append(model)
    # A classifier of tokens also loads from one of texts, and passes over the pooler.
    sizes = [model.num_parameters() for model in fitting]
    fitting = [model for model, size in zip(fitting, sizes, strict=True) if size == max(sizes)]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise ExportRefused(
            f"its weights fit {format_names(type(model).__name__ for model in fitting)}. Put the "
            f"right one in place of {architecture!r} under architectures in its {configs.MODEL}"
        )
    raise ExportRefused(
        f"no class of transformers uses its weights {format_names(unused[:5])}. Export it yourself"
    )


def _load(kind: Any, folder: Path) -> tuple[Any, bool, list[str]]:
    """Return the model, whether any pooler has its weights, and the weights that it leaves unused.

    The library would make up missing weights, and pass over unused ones.
    """
    model, report = kind.from_pretrained(
        folder, output_loading_info=True, trust_remote_code=False, **_LOADING
    )
    missing = sorted(name for name in report["missing_keys"] if not name.endswith("mask_token"))
    # A head may read the pooler.
    optional: tuple[str, ...] = ()
    if model.base_model is model:
        optional = ("pooler.",)
    if needed := [name for name in missing if not name.startswith(optional)]:
        raise ExportRefused(f"its files lack the weights {format_names(needed[:5])}")
    unused = sorted(name for name in report["unexpected_keys"] if not _LEFTOVER.search(name))
    return model.eval(), not missing, unused


def find_tokenizer(location: str) -> Any:
    """Return the tokenizer of a folder or a repository, or None if it has none."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=False)
    except (OSError, TypeError, ValueError):
        if Path(location, configs.TOKENIZER).exists():
            raise
        return None
    if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):  # It was made up.
        return None
    return tokenizer


def _vocabulary(tokenizer: Any, config: Any) -> Vocabulary:
    config = config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    affordable = math.isqrt(_MOST_ATTENTION_BYTES // 4 // int(np.max(heads)))
    positions = configs.position_count(config.to_dict())
    if positions is None or getattr(config, "position_biased_input", True) is False:
        # Relative positions have no end, so a text well past their number is tried.
        stated = tokenizer.model_max_length if tokenizer else 0
        positions = max(stated if stated <= affordable else 0, 2 * (positions or _USUAL_LENGTH))
    if tokenizer:
        specials = tokenizer.all_special_ids
        pad_id = tokenizer.pad_token_id
        last_id = tokenizer("a")[IDS][-1]
    else:
        pad_id, last_id = (getattr(config, f"{name}_token_id", None) for name in ("pad", "eos"))
        specials = [special for special in (pad_id, last_id) if isinstance(special, int)]
    return Vocabulary(
        plain_ids=np.setdiff1d(np.arange((tokenizer or config).vocab_size), specials),
        pad_id=pad_id or 0,
        last_id=last_id if last_id in specials else None,
        has_types=getattr(config, "type_vocab_size", 0) > 1,
        most_tokens=min(positions, affordable),
    )


def _text_inputs(tokenizer: Any, model: Any) -> tuple[str, ...]:
    if tokenizer and not hasattr(tokenizer, "backend_tokenizer"):
        raise ExportRefused(f"its {type(tokenizer).__name__} has no form as a {configs.TOKENIZER}")
    takes = inspect.signature(model.forward).parameters
    if tokenizer:
        offered = tokenizer.model_input_names
    else:
        offered = [MASK, _TYPES] if getattr(model.config, "type_vocab_size", 0) > 1 else [MASK]
    return (IDS, *(name for name in (MASK, _TYPES) if name in offered and name in takes))


def _picture_shapes(folder: Path, config: Any, has_processor: bool) -> tuple[tuple[int, ...], ...]:
    if not has_processor:
        vision_config = getattr(config, "vision_config", config)
        size = getattr(vision_config, "image_size", _USUAL_SIDE)
        if isinstance(size, int):
            sides = (size, size)
        else:
            sides = tuple(size)
        return ((getattr(vision_config, "num_channels", 3), *sides),)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    samples = (processor(Image.new("RGB", size), return_tensors="pt")[PIXELS] for size in _PICTURES)
    shapes = tuple(dict.fromkeys(tuple(pixels.shape[1:]) for pixels in samples))
    # Without a resize, pictures must fit the model as they are.
    if len(shapes) > 1 and not getattr(processor, "do_resize", True):
        return _picture_shapes(folder, config, has_processor=False)
    return shapes


def _load_sentence_model(folder: Path, kind: str, modules: list[tuple[str, str]]) -> Any:
    import sentence_transformers

    check_sentence_steps(kind, [name for name, _ in modules])
    _refuse_own_code(folder)
    model = getattr(sentence_transformers, kind)(
        str(folder), device="cpu", local_files_only=True, model_kwargs=dict(_LOADING)
    )
    if modules[0][0] == "Transformer":
        _load(type(model[0].auto_model), folder / modules[0][1])
    return model.eval()


def check_sentence_steps(kind: str, steps: list[str]) -> None:
    if kind not in ("SentenceTransformer", "CrossEncoder"):
        problem = f"it is a {kind} of sentence-transformers"
    elif steps[0] not in ("StaticEmbedding", "Transformer") or {"Asym", "Router"} & set(steps):
        problem = f"its modules are {format_names(steps)}"
    else:
        return
    raise ExportRefused(f"{problem}. Give OnnxTransformer a function that calls its `encode`")


def _of_static_embeddings(model: Any, inner: str) -> TorchModel:
    """Describe a mean of word vectors. Each text gets a first token, since it may have no other."""
    import tokenizers

    first, *others = model
    tokenizer = tokenizers.Tokenizer.from_str(first.tokenizer.to_str())
    longest = (tokenizer.truncation or {}).get("max_length", _LONGEST_STATIC)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="start $A", special_tokens=[("start", 0)]
    )

    def run(inputs: Tensors) -> Tensors:
        weights = inputs[MASK][:, 1:, None].to(first.embedding.weight.dtype)
        vectors = torch.nn.functional.embedding(inputs[IDS][:, 1:], first.embedding.weight)
        features = {_SENTENCE: (vectors * weights).sum(1) / weights.sum(1).clamp(min=1)}
        for step in others:
            features = step(features)
        return {_SENTENCE: features[_SENTENCE]}

    def reference(inputs: Tensors) -> Tensors:
        is_real = inputs[MASK][:, 1:] > 0
        offsets = is_real.sum(1).cumsum(0) - is_real.sum(1)
        return {_SENTENCE: model({IDS: inputs[IDS][:, 1:][is_real], "offsets": offsets})[_SENTENCE]}

    vocabulary = Vocabulary(np.arange(len(first.embedding.weight)), 0, None, False, _USUAL_LENGTH)
    notes = {"max_position_embeddings": longest + 1}
    return TorchModel(model, run, tokenizer, vocabulary, (IDS, MASK), (), notes, reference, inner)


def of_sentence_model(model: Any, inner: str) -> TorchModel:
    """Describe a SentenceTransformer or a CrossEncoder. `inner` is its first module's folder."""
    if type(model[0]).__name__ == "StaticEmbedding":
        return _of_static_embeddings(model, inner)
    encoder = model[0].auto_model
    inputs = _text_inputs(model.tokenizer, encoder)
    if not all(getattr(module, "include_prompt", True) for module in model):
        inputs += (configs.POOLING_MASK,)
    outputs = {"logits": "scores"}
    if hasattr(model, "encode"):
        outputs = {name: name for name in (_SENTENCE, "token_embeddings")}

    def run(inputs: Tensors) -> Tensors:
        features = dict(inputs)
        pooled = features.pop(configs.POOLING_MASK, None)
        for module in model:
            if not getattr(module, "include_prompt", True):
                features[MASK] = pooled
            features = module(features)
        return {name: features[key] for name, key in outputs.items()}

    def reference(inputs: Tensors) -> Tensors:
        features: dict[str, Any] = dict(inputs)
        if (pooled := features.pop(configs.POOLING_MASK, None)) is not None:
            features["prompt_length"] = int(pooled[0].argmax())
        features = model(features)
        return {name: features[key] for name, key in outputs.items()}

    vocabulary = _vocabulary(model.tokenizer, encoder.config)
    return TorchModel(
        model, run, model.tokenizer, vocabulary, inputs, reference=reference, inner=inner
    )


def _refuse_own_code(folder: Path) -> None:
    """Refuse an activation that the library does not trust, and would silently replace."""
    steps = configs.read_json(folder / configs.SENTENCE_MODULES, configs.SENTENCE_MODULES, list)
    for step in steps:
        activation = step["type"]
        if activation.endswith(".Dense"):
            config = configs.read_json(folder / step["path"] / configs.MODEL, configs.MODEL, dict)
            activation = config.get("activation_function", activation)
        if not activation.startswith(("sentence_transformers.", "torch.nn.")):
            raise ExportRefused(f"it names the code {activation!r}, which is never run")


def _of_timm(folder: Path, config: Mapping[str, Any]) -> TorchModel:
    import timm
    from safetensors.torch import load_file

    name = str(config.get("architecture"))
    if not timm.is_model(name) or ":" in name:
        raise ExportRefused(f"timm {timm.__version__} has no architecture {name!r}")
    described = transformers.TimmWrapperConfig.from_pretrained(folder)
    # Not its pretrained weights, which timm would take from wherever the config says.
    model = timm.create_model(f"local-dir:{folder}", pretrained=False, exportable=True)
    weights = load_file(folder / "model.safetensors")
    model.load_state_dict(
        {key.removeprefix("timm_model."): tensor for key, tensor in weights.items()}
    )
    model.eval()

    def run(inputs: Tensors) -> Tensors:
        features = model.forward_features(inputs[PIXELS])
        pooled = {_POOLED: model.forward_head(features, pre_logits=True)}
        if model.num_classes:
            return {"logits": model.forward_head(features), **pooled}
        return pooled

    def reference(inputs: Tensors) -> Tensors:
        return run(inputs) | {"logits" if model.num_classes else _POOLED: model(inputs[PIXELS])}

    notes: dict[str, Any] = {configs.EXPORT_NOTES: {"embedding": _POOLED}}
    if model.num_classes and len(described.id2label) == model.num_classes:
        notes["id2label"] = described.id2label
    shape = tuple(timm.data.resolve_data_config(config[configs.TIMM_SETTINGS])["input_size"])
    return TorchModel(model, run, picture_shapes=(shape,), notes=notes, reference=reference)
