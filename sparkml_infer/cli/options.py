"""Flags that several commands share."""

import click

device_option = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."
)
staging_option = click.option(
    "--staging-dir", help="A folder that driver and workers share, in place of Spark's shipping."
)
