"""The flags that say what a command reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import click
from pyspark.sql import SparkSession

from sparkml_infer.cli.options import pairs_option, together
from sparkml_infer.datasets.places import Place, input_place, named_place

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


@dataclass(frozen=True)
class InputFlags:
    source: str
    format: str | None
    options: Mapping[str, str]
    decimal_comma: bool
    skip_lines: int

    @classmethod
    def given(cls, flags: Mapping[str, Any]) -> "InputFlags":
        separator = "\t" if flags["separator"] in ("tab", "\\t") else flags["separator"]
        named = {"sep": separator, "encoding": flags["encoding"]}
        options = {key: value for key, value in named.items() if value is not None}
        return cls(
            flags["source"],
            flags["read_format"],
            options | flags["read_options"],
            flags["decimal_comma"],
            flags["skip_lines"],
        )

    @property
    def named(self) -> Place:
        """As far as the flags say, without a look at it."""
        return named_place(self.source, self.format or "parquet", self.options)

    def place(self, spark: SparkSession) -> Place:
        return input_place(spark, self.source, self.format, self.options)
