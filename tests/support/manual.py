"""Running the examples of the manual."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from sparkml_infer.cli.main import main

ROOT = Path(__file__).parents[2]
#: It needs Delta, so it runs with the tests of connectors.
NIGHTLY_GUIDE = "docs/guides/nightly.md"


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page):
    """Its Python blocks, their printed text and its commands, in order."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", read(page), re.DOTALL):
        if language in ("python", "yaml", "text"):
            yield language, block
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith("sparkml-infer"):
                yield language, line


def run_command(line):
    result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
    assert result.exit_code == 0, f"{line}\n{result.output}"


def follow_guide(page, capsys):
    """Run its examples in order, and compare what they print with what it shows."""
    names, printed = {}, ""
    for language, example in examples(page):
        if language == "sh":
            run_command(example)
        elif language == "python":
            capsys.readouterr()
            exec(example, names)
            printed = capsys.readouterr().out
        else:
            shown = ".*".join(map(re.escape, example.strip().split("...")))
            assert re.fullmatch(shown, printed.strip()), printed
