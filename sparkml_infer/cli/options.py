"""Flags that several commands share."""

import click

model_option = click.option(
    "--model", required=True, help="An ONNX file, its folder, a URI or hf://owner/repo."
)
input_option = click.option("--input", "source", required=True, help="A Parquet file or folder.")
input_cols_option = click.option(
    "--input-cols",
    callback=lambda _, __, text: text if text is None else [n.strip() for n in text.split(",")],
    help="Columns to join for a model with one input, as a,b,c. Default: match inputs by name.",
)
output_col_option = click.option(
    "--output-col", help="Take only the model's first output, under this name."
)
batch_size_option = click.option(
    "--batch-size", type=int, help="Rows in a run. Default: automatic."
)
device_option = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."
)
staging_option = click.option(
    "--staging-dir", help="A folder that driver and workers share, in place of Spark's shipping."
)
