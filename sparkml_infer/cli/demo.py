"""sparkml-infer demo"""

import time
from pathlib import Path

import click
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_infer.cli.common import verbose_option
from sparkml_infer.cli.session import start_spark
from sparkml_infer.stages.loading import load_model
from sparkml_infer.stages.transformer import OnnxTransformer

DEMO_FILES = Path(__file__).with_name("demo_files")
_TIMED_COPIES = 1000


@click.command()
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@verbose_option
def demo(device: str) -> None:
    """Classify handwritten digits through Spark, with a model and data that ship in the package."""
    model = DEMO_FILES / "digits.onnx"
    # Settled here and passed on, so that the device printed is the one that the workers used.
    chosen = load_model(model, device).device
    stage = OnnxTransformer(model=model, outputs={"label": "predicted", "probabilities": "p"})
    stage.setDevice(chosen)

    images = pq.read_table(DEMO_FILES / "digits.parquet").to_pylist()
    digits = start_spark().createDataFrame(images, "digit long, pixels array<float>").cache()
    confidence = F.round(F.array_max("p").cast("double"), 3).alias("confidence")
    scored = stage.transform(digits).select("digit", "predicted", confidence).cache()

    click.echo("Handwritten digits (E. Alpaydin and C. Kaynak, UCI, CC BY 4.0)")
    scored.show(8)
    right = scored.where(F.col("digit") == F.col("predicted")).count()
    click.echo(f"Held-out accuracy: {right / len(images):.1%} ({right} of {len(images)})")
    click.echo(f"Device: {chosen}")
    rows = len(images) * _TIMED_COPIES
    speed = rows / _seconds_to_score(stage, digits)
    click.echo(f"Speed: {speed:,.0f} rows a second (those images repeated to {rows:,} rows)")


def _seconds_to_score(stage: OnnxTransformer, digits: DataFrame) -> float:
    copies = F.explode(F.sequence(F.lit(1), F.lit(_TIMED_COPIES)))
    scored = stage.transform(digits.select("pixels", copies))
    start = time.perf_counter()
    scored.write.format("noop").mode("overwrite").save()
    return time.perf_counter() - start
