"""The flags that say what a command reads, and a flag for every Param of every stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import click
from click.core import ParameterSource
from pyspark.sql import SparkSession

from sparkml_infer.cli import values
from sparkml_infer.cli.common import Decorator, flag_for, pairs_option, together
from sparkml_infer.datasets.places import DatasetLocation, input_place, named_place
from sparkml_infer.model import configs
from sparkml_infer.model_kinds.pinning import pin_model
from sparkml_infer.params import converters as check
from sparkml_infer.sources.preprocessors import pin_tokenizer
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.stages.classifier import OnnxClassifier
from sparkml_infer.stages.embedder import OnnxEmbedder
from sparkml_infer.stages.entity_extractor import OnnxEntityExtractor
from sparkml_infer.stages.fingerprint import TUNING_PARAMS
from sparkml_infer.stages.object_detector import OnnxObjectDetector
from sparkml_infer.stages.regressor import OnnxRegressor
from sparkml_infer.stages.transformer import OnnxTransformer

input_options = together(
    click.option("--input", "source", required=True, help="A file, folder, pattern or table."),
    click.option(
        "--read-format",
        help="parquet, csv, tsv, json, orc, images, table, or another of Spark's. Default: by the "
        "files' names, else parquet.",
    ),
    click.option("--separator", help="Of a CSV input, such as ';' or tab. Default: a comma."),
    click.option("--encoding", help="Of a text input, such as windows-1252. Default: UTF-8."),
    click.option(
        "--skip-lines",
        type=click.IntRange(min=0),
        default=0,
        help="Lines to pass over above the header of each CSV file, such as a title.",
    ),
    click.option("--decimal-comma", is_flag=True, help="The model's columns write 1.5 as 1,5."),
    pairs_option("--read-option", "read_options", "An option of Spark's reader."),
)

TASKS: dict[str, type[OnnxStage]] = {
    "transform": OnnxTransformer,
    "classify": OnnxClassifier,
    "regress": OnnxRegressor,
    "embed": OnnxEmbedder,
    "extract-entities": OnnxEntityExtractor,
    "detect-objects": OnnxObjectDetector,
}

#: By a Param's converter. Any other takes a value as JSON.
_READERS: dict[object, Callable[[str], Any]] = {
    **dict.fromkeys([check.name, check.name_or_empty, check.text, pin_model, pin_tokenizer], str),
    **dict.fromkeys([check.folder, check.root], str),
    **dict.fromkeys([check.names, check.paths], values.names),
    check.labels: values.labels,
}
_METAVARS: dict[object, str] = {str: "TEXT", values.names: "A,B", values.labels: "A,B"}
#: Where a Param's own text is for Python, or differs between the stages.
_HELP = {
    "model": "A model's file, its folder, a URI, hf://owner/repo or an MLflow model.",
    "keyCol": "For a dict of models, which only Python can give. For a table, see --key-cols.",
    "outputCol": "The column for the result. A transform then gives only its first output.",
    "threshold": "What the second class, each of many labels, or a detection's score must exceed.",
}
#: These may read files, for which Spark must be running.
_PINNED = ("model", "tokenizer", "imageConfig")
#: The tokenizer's files whose hashes a checkpoint of format 1 holds.
_RECORDED = (configs.TOKENIZER, configs.TOKENIZER_SETTINGS, configs.SENTENCE_TEXT)
_PARAMS: dict[str, Any] = {
    param.name: param for kind in reversed(TASKS.values()) for param in kind().params
}


@dataclass(frozen=True)
class InputFlags:
    source: str
    format: str | None
    options: Mapping[str, str]
    decimal_comma: bool
    skip_lines: int

    @classmethod
    def given(cls, flags: Mapping[str, Any]) -> "InputFlags":
        separator = "\t"
        if flags["separator"] not in ("tab", "\\t"):
            separator = flags["separator"]
        text_options = {"sep": separator, "encoding": flags["encoding"]}
        options = {key: value for key, value in text_options.items() if value is not None}
        return cls(
            flags["source"],
            flags["read_format"],
            options | flags["read_options"],
            flags["decimal_comma"],
            flags["skip_lines"],
        )

    @property
    def named(self) -> DatasetLocation:
        """Return the input's location as the flags give it, without looking at any file."""
        return named_place(self.source, self.format or "parquet", self.options)

    def place(self, spark: SparkSession) -> DatasetLocation:
        return input_place(spark, self.source, self.format, self.options)


@dataclass(frozen=True)
class StageFlags:
    task: str
    params: Mapping[str, Any]

    @classmethod
    def given(cls, task: str, flags: Mapping[str, Any]) -> "StageFlags":
        """Read a stage's flags, and check them as far as that needs no Spark."""
        params = {}
        for name in _PARAMS:
            if (flag_value := flags[name.lower()]) is not None:
                if task not in _tasks_with(name):
                    raise click.UsageError(f"{flag_for(name)} is for {_tasks_text(name)}.")
                params[name] = _read(name, flag_value)
        TASKS[task]().setParams(
            **{key: value for key, value in params.items() if key not in _PINNED}
        )
        return cls(task, params)

    def stage(self, content_column: str | None) -> OnnxStage:
        stage = TASKS[self.task]().setParams(**self.params)
        if self.params.keys().isdisjoint({"inputCol", "inputCols", "inputs"}):
            stage.setInputCol(content_column)
        return stage

    def resume_settings(self, stage: OnnxStage) -> dict[str, Any]:
        """Return the Params that must stay the same for a job to be resumed."""
        chosen = {name: stage.getOrDefault(name) for name in self.params.keys() - TUNING_PARAMS}
        if tokenizer := chosen.get("tokenizer"):
            files = tokenizer.companions.items()
            chosen["tokenizer"] = sorted(path.stem for name, path in files if name in _RECORDED)
        return {**chosen, "task": self.task, "model": stage._pinned_model().model.digest}


def _reader(name: str) -> Callable[[str], Any]:
    return _READERS.get(_PARAMS[name].convert, values.value)


def _read(name: str, flag_value: Any) -> Any:
    source = click.get_current_context().get_parameter_source(name.lower())
    is_typed = source == ParameterSource.DEFAULT_MAP and _reader(name) is values.value
    if is_typed:
        return flag_value
    return values.parse_flag(flag_for(name), _reader(name), flag_value)


def _tasks_with(name: str) -> list[str]:
    return [task for task, kind in TASKS.items() if hasattr(kind, name)]


def _tasks_text(name: str) -> str:
    return f"--task {' or '.join(_tasks_with(name))}"


def _option(name: str) -> Decorator:
    flag = flag_for(name)
    doc = _PARAMS[name].doc
    text = _HELP.get(name, doc[0].upper() + doc[1:])
    if len(_tasks_with(name)) < len(TASKS):
        text += f" For {_tasks_text(name)}."
    if _PARAMS[name].convert is check.flag:
        return click.option(f"{flag}/--no-{flag[2:]}", name.lower(), default=None, help=text)
    return click.option(
        flag,
        name.lower(),
        type=click.UNPROCESSED,
        metavar=_METAVARS.get(_reader(name), "VALUE"),
        required=name == "model",
        help=text,
    )


stage_options = together(
    click.option(
        "--task",
        type=click.Choice(list(TASKS), case_sensitive=False),
        default="transform",
        show_default=True,
        help="The stage: raw outputs, classes, numbers, embeddings, entities or boxes.",
    ),
    *map(_option, sorted(_PARAMS, key=lambda name: (name != "model", name.lower()))),
)
