"""The sparkml-infer command as a file, which is what spark-submit takes."""

from sparkml_infer.cli.main import main

main(prog_name="sparkml-infer")
