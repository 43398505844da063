from sparkml_infer.cli.main import main

main(prog_name="sparkml-infer")
