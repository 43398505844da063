"""sparkml-infer inspect"""

import click

from sparkml_infer.cli.common import verbose_option
from sparkml_infer.cli.session import start_spark
from sparkml_infer.sources.locations import is_remote
from sparkml_infer.stages.transformer import OnnxTransformer


@click.command()
@click.argument("model")
@verbose_option
def inspect(model: str) -> None:
    """Show a model's inputs and outputs, with their Spark types."""
    if is_remote(model):
        start_spark()
    click.echo(OnnxTransformer(model=model).describe())
