"""sparkml-infer inspect"""

import click

from sparkml_infer.errors import ModelError
from sparkml_infer.model.sources import pin_model
from sparkml_infer.model.variables import Variable, type_text
from sparkml_infer.spark.schemas import variable_to_schema


@click.command()
@click.argument("model")
def inspect(model: str) -> None:
    """Show a model's inputs and outputs, with their Spark types. Starts no Spark."""
    reference = pin_model(model)
    bundle = reference.bundle
    click.echo(f"Model:  {reference}")
    click.echo(f"Size:   {bundle.size:,} bytes")
    click.echo(f"Opsets: {', '.join(f'{domain} {version}' for domain, version in bundle.opsets)}\n")
    table = [("", "Name", "ONNX type", "Spark type of a row")]
    for role, variables in (("input", bundle.inputs), ("output", bundle.outputs)):
        table += [(role, v.name, type_text(v), _spark_type(v)) for v in variables]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    for row in table:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _spark_type(variable: Variable) -> str:
    try:
        return variable_to_schema(variable).simpleString()
    except ModelError:
        return "not supported"
