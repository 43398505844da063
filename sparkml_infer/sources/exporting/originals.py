"""Loading a model with its own library, as a module from named tensors to named tensors."""

import inspect
import json
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import torch
import transformers
from PIL import Image

from sparkml_infer.errors import format_names
from sparkml_infer.model import configs

Tensors: TypeAlias = dict[str, torch.Tensor]

PIXELS = "pixel_values"
IDS = "input_ids"
MASK = "attention_mask"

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
_POOLED = configs.POOLER_OUTPUT
#: A config may otherwise name a kernel to download, or half precision.
_LOADING = {"attn_implementation": "eager", "dtype": torch.float32, "use_safetensors": True}
#: Widths and heights of the pictures that a processor is tried on.
_PICTURES = ((640, 480), (300, 450), (520, 200))
_USUAL_SIDE = 224


class ExportRefused(Exception):
    """A model is not exported. The message says why."""


@dataclass
class TorchModel:
    #: It holds the weights.
    module: torch.nn.Module
    #: The outputs that are exported, from the inputs.
    run: Callable[[Tensors], Tensors]
    tokenizer: Any = None
    #: The inputs that the tokenizer feeds.
    text_inputs: tuple[str, ...] = ()
    #: The shapes that one picture may have. There are several if the model takes any.
    picture_shapes: tuple[tuple[int, ...], ...] = ()
    #: Entries for the export's config.
    notes: dict[str, Any] = field(default_factory=dict)
    #: The same outputs by the library's own way, where `run` takes another.
    reference: Callable[[Tensors], Tensors] | None = None
    #: The folder of the config and the tokenizer.
    inner: str = ""


def load_original(folder: Path) -> TorchModel:
    files = configs.Configs(
        {name: folder / name for name in configs.NAMES if (folder / name).exists()}
    )
    config = files.read(configs.MODEL)
    modules = files.sentence_modules()
    kind = files.read(configs.SENTENCE_SETTINGS).get("model_type", "SentenceTransformer")
    if modules and not (kind == "CrossEncoder" and len(modules) == 1):
        return _of_sentence_transformers(folder, kind, modules)
    if configs.TIMM_SETTINGS in config:
        return _of_timm(folder, config)
    return _of_transformers(folder, config, has_processor=files.image_settings() is not None)


def save_configs(original: TorchModel, source: Path, target: Path) -> None:
    """Write a model's configs beside its export.

    The tokenizer is written by its library, since many repositories lack a tokenizer.json.
    """
    unwanted = shutil.ignore_patterns("*.safetensors", "*.index.json")
    for folder in dict.fromkeys([source, source / original.inner]):
        shutil.copytree(folder, target, ignore=unwanted, dirs_exist_ok=True)
    if original.tokenizer is not None:
        original.tokenizer.save_pretrained(target)
    config = configs.read_json(target / configs.MODEL, configs.MODEL, dict)
    (target / configs.MODEL).write_text(json.dumps(config | original.notes))


def _of_transformers(folder: Path, config: Mapping[str, Any], *, has_processor: bool) -> TorchModel:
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
        outputs = _outputs_of(type(model).__name__)
    elif unused and not _PRETRAINING.search(architecture):
        raise ExportRefused(f"its weights {format_names(unused[:5])} would be left unused")
    takes = inspect.signature(model.forward).parameters
    if outputs is None:
        if "decoder_input_ids" in takes:
            raise ExportRefused("it generates text, and generation models are not supported")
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

    def run(inputs: Tensors) -> Tensors:
        results = model(**inputs, return_dict=True)
        present = {name: results[name] for name in outputs if results.get(name) is not None}
        return {
            name: tensor.flatten(1) if name == _POOLED else tensor
            for name, tensor in present.items()
        }

    original = TorchModel(model, run)
    if IDS in takes:
        original.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False
        )
        original.text_inputs = _text_inputs(original.tokenizer, model)
    if PIXELS in takes:
        original.picture_shapes = _picture_shapes(folder, model.config, has_processor)
        if _POOLED in outputs:
            original.notes[configs.EXPORT_NOTES] = {"embedding": _POOLED}
    if "logits" in outputs:
        original.notes["id2label"] = model.config.id2label
    return original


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
    model.config.use_cache = False
    unused = sorted(name for name in report["unexpected_keys"] if not _LEFTOVER.search(name))
    return model.eval(), not missing, unused


def _text_inputs(tokenizer: Any, model: Any) -> tuple[str, ...]:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ExportRefused(f"its {type(tokenizer).__name__} has no form as a {configs.TOKENIZER}")
    if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):
        raise ExportRefused("no tokenizer lies beside it. Save that into the same folder")
    takes = inspect.signature(model.forward).parameters
    input_names = (
        IDS,
        *(name for name in (MASK, "token_type_ids") if name in tokenizer.model_input_names),
    )
    return tuple(name for name in input_names if name in takes)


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


def _of_sentence_transformers(
    folder: Path, kind: str, modules: list[tuple[str, str]]
) -> TorchModel:
    import sentence_transformers

    if kind not in ("SentenceTransformer", "CrossEncoder"):
        raise ExportRefused(f"it is a {kind} of sentence-transformers, which is not supported")
    if modules[0][0] != "Transformer" or "Router" in dict(modules) or "Asym" in dict(modules):
        raise ExportRefused(
            f"its modules are {format_names(name for name, _ in modules)}, and only a Transformer "
            "with steps after it is supported"
        )
    _refuse_own_code(folder)
    model = getattr(sentence_transformers, kind)(
        str(folder), device="cpu", local_files_only=True, model_kwargs=dict(_LOADING)
    ).eval()
    encoder = model[0].auto_model
    _load(type(encoder), folder / modules[0][1])
    inputs = _text_inputs(model.tokenizer, encoder)
    if not all(getattr(module, "include_prompt", True) for module in model):
        inputs += (configs.POOLING_MASK,)
    outputs = {"logits": "scores"}
    if kind == "SentenceTransformer":
        outputs = {name: name for name in ("sentence_embedding", "token_embeddings")}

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

    return TorchModel(model, run, model.tokenizer, inputs, reference=reference, inner=modules[0][1])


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
