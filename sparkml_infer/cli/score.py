"""sparkml-infer score"""

import click
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from sparkml_infer.cli.options import device_option, staging_option
from sparkml_infer.cli.session import start_spark
from sparkml_infer.errors import ParamError
from sparkml_infer.spark.storage import spark_path
from sparkml_infer.stages.transformer import OnnxTransformer


@click.command()
@click.option("--model", required=True, help="An ONNX file, its folder, a URI or hf://owner/repo.")
@click.option("--input", "source", required=True, help="A Parquet file or folder.")
@click.option("--output", "target", required=True, help="A new folder for the Parquet results.")
@click.option(
    "--input-cols",
    help="Columns to join for a model with one input, as a,b,c. Default: match inputs by name.",
)
@click.option("--output-col", help="Write only the model's first output, under this name.")
@click.option(
    "--error-col", help="Keep rows that cannot be scored, with the reason in this column."
)
@click.option("--batch-size", type=int, help="Rows in a run. Default: automatic.")
@device_option
@staging_option
def score(
    model: str,
    source: str,
    target: str,
    input_cols: str | None,
    output_col: str | None,
    error_col: str | None,
    batch_size: int | None,
    device: str,
    staging_dir: str | None,
) -> None:
    """Score a Parquet data set, and write it with the results appended."""
    spark = start_spark()
    stage = OnnxTransformer(
        model=model,
        inputCols=None if input_cols is None else [name.strip() for name in input_cols.split(",")],
        outputCol=output_col,
        errorCol=error_col,
        batchSize=batch_size,
        device=device,
        stagingDir=staging_dir,
    )
    # Without merging, Spark takes one file's schema and drops the columns that only others have.
    frame = spark.read.option("mergeSchema", "true").parquet(source)
    is_uniform = frame.schema == spark.read.parquet(source).schema
    scored = stage.transformParquet(spark, source) if is_uniform else stage.transform(frame)
    rows = _write_new(scored, target)
    click.echo(f"Wrote {rows:,} rows to {target}")


def _write_new(frame: DataFrame, target: str) -> int:
    """Write to a folder that does not exist yet, and leave none behind on failure."""
    folder = spark_path(frame.sparkSession, target)
    if folder.exists():
        raise ParamError(f"The output {target} already exists. Choose another, or remove it.")
    counted = Observation()
    try:
        frame.observe(counted, F.count(F.lit(1)).alias("rows")).write.parquet(target)
    except Exception:
        if folder.names() == []:
            folder.delete()
        raise
    return int(counted.get["rows"])
