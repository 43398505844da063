"""sparkml-infer inspect"""

import click

from sparkml_infer.cli.common import verbose_option
from sparkml_infer.cli.session import start_spark
from sparkml_infer.sources.locations import is_remote
from sparkml_infer.stages.transformer import OnnxTransformer


@click.command()
@click.argument("model")
@click.option("--allow-pickle", is_flag=True, help="Load a pickle, which can run any code.")
@verbose_option
def inspect(model: str, allow_pickle: bool) -> None:
    """Show a model's inputs and outputs, with their Spark types."""
    if is_remote(model):
        start_spark()
    click.echo(OnnxTransformer(model=model, allowPickle=allow_pickle).describe())
