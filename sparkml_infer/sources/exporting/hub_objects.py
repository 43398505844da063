"""Exporting a model, pipeline or sentence model of Hugging Face's libraries that is in memory."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers

from sparkml_infer.engines.python.adapters import is_pipeline
from sparkml_infer.engines.python.parts import package_of, packages_of
from sparkml_infer.importers.fingerprints import fingerprint
from sparkml_infer.sources.exporting import originals, torch_graphs
from sparkml_infer.sources.exporting.cache import cached_export
from sparkml_infer.sources.exporting.checked_export import ExportRefused, exporting
from sparkml_infer.sources.exporting.conversion import export
from sparkml_infer.storage import store

_PLAIN_PACKAGES = {"sentence_transformers", "timm", "torch", "transformers"}
_PARTS_OF_PIPELINE = ("tokenizer", "image_processor")


class HubObject:
    """A private copy of the model, and a folder of its configs."""

    def __init__(self, source: Any, origin: str) -> None:
        self._origin = origin
        self._scratch = tempfile.TemporaryDirectory(dir=store.own_folder())
        self._folder = Path(self._scratch.name)
        with exporting(origin):
            self._module = torch_graphs.private_copy(
                source.model if is_pipeline(source) else source
            )
            self._describe: Callable[[], originals.TorchModel]
            if "sentence_transformers" in packages_of(source):
                self._save_sentence_model()
            else:
                self._save_transformer(source)
        for part in self._module.modules():
            if hasattr(part, "set_attn_implementation"):  # Others may be kernels for one device.
                part.set_attn_implementation("eager")
        classes = [type(part) for part in self._module.modules()]
        files = sorted(filter(Path.is_file, self._folder.rglob("*")))
        configs = list(map(store.content_hash, files))
        self.digest = fingerprint([torch_graphs.weights_hash(self._module), classes, configs])

    def exported(self, scratch: Path, exports: bool) -> Path:
        """Return a folder with the graph and the configs. It may lie in `scratch`."""
        export_to = functools.partial(export, self._describe, self._folder, origin=self._origin)
        if not (exports and self._is_plain()):
            export_to(scratch / "result", exports=exports)
            return scratch / "result"
        return cached_export([self.digest], self._origin, lambda _, target: export_to(target))

    def _is_plain(self) -> bool:
        """Return whether its weights and configs show all that it does, so it can be cached."""
        return all(
            package_of(type(part)) in _PLAIN_PACKAGES
            and not (part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))
            for part in self._module.modules()
        )

    def _save_sentence_model(self) -> None:
        model = self._module
        kinds = [kind.__name__ for kind in type(model).__mro__]
        kind = next(
            (name for name in kinds if name in ("CrossEncoder", "SentenceTransformer")), kinds[0]
        )
        originals.check_sentence_steps(kind, [type(step).__name__ for step in model])
        model.save(str(self._folder), create_model_card=False)
        for weights in list(self._folder.rglob("*.safetensors")):
            weights.unlink()
        inner = originals.configs_in(self._folder).sentence_modules()[0][1]
        self._describe = functools.partial(originals.of_sentence_model, model, inner)

    def _save_transformer(self, source: Any) -> None:
        if "peft" in packages_of(self._module):
            self._module = self._module.merge_and_unload().eval()
        if self._module.can_generate():
            raise ExportRefused("it generates text. Give a pipeline of it to OnnxTransformer")
        if originals.is_for_pretraining(self._module):
            self._module = self._module.base_model
        config = self._module.config
        config.architectures = [type(self._module).__name__]
        config.save_pretrained(self._folder)
        if is_pipeline(source):
            parts = [getattr(source, name, None) for name in _PARTS_OF_PIPELINE]
        else:
            parts = _parts_at(config.name_or_path, self._module.main_input_name)
        for part in parts:
            if part is not None:
                part.save_pretrained(self._folder)
        self._describe = functools.partial(originals.of_transformer, self._module, self._folder)


def _parts_at(location: str, main_input: str) -> list[Any]:
    """Return the tokenizer and the image processor from where a model was loaded, if it has any."""
    if not location:
        return []
    parts = []
    if main_input == originals.IDS:
        parts.append(originals.find_tokenizer(location))
    with contextlib.suppress(ImportError, OSError, ValueError):
        parts.append(
            transformers.AutoImageProcessor.from_pretrained(location, trust_remote_code=False)
        )
    return parts
