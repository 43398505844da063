"""sparkml-infer score"""

import click
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from sparkml_infer.cli import options
from sparkml_infer.cli.reading import read_whole
from sparkml_infer.cli.session import start_spark
from sparkml_infer.errors import ParamError
from sparkml_infer.spark.storage import spark_path
from sparkml_infer.stages.transformer import OnnxTransformer


@click.command()
@options.model_option
@options.input_option
@click.option("--output", "target", required=True, help="A new folder for the Parquet results.")
@options.input_cols_option
@options.output_col_option
@click.option(
    "--error-col", help="Keep rows that cannot be scored, with the reason in this column."
)
@options.batch_size_option
@options.device_option
@options.staging_option
def score(
    model: str,
    source: str,
    target: str,
    input_cols: list[str] | None,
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
        inputCols=input_cols,
        outputCol=output_col,
        errorCol=error_col,
        batchSize=batch_size,
        device=device,
        stagingDir=staging_dir,
    )
    frame = read_whole(spark, source)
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
