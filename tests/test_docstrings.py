"""Every public name has a docstring with its parameters and an example, and the examples run."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import sparkml_infer

PACKAGE = Path(sparkml_infer.__file__).parent
#: Their examples download a model, and the last two also export a large one.
MARKS = {
    "stages.embedder": [pytest.mark.hub],
    "stages.entity_extractor": [pytest.mark.hub, pytest.mark.slow],
    "stages.object_detector": [pytest.mark.hub, pytest.mark.slow],
}
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def public_objects():
    """Functions, classes and the methods that this package gives those, less the Params' own."""
    found = {}
    for name in sparkml_infer.__all__:
        value = getattr(sparkml_infer, name)
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
            found[name] = value
        for own, method in inspect.getmembers(value, inspect.isroutine):
            is_ours = str(getattr(method, "__module__", "")).startswith("sparkml_infer")
            if is_ours and not re.match(r"_|[gs]et$|[gs]et(?!Params)[A-Z]", own):
                found[method.__qualname__] = method
    return found


@pytest.mark.parametrize(("name", "value"), public_objects().items())
def test_docstring_is_complete(name, value):
    text = inspect.getdoc(value)
    assert ">>> " in text.partition("Examples\n---")[2]
    if inspect.isroutine(value):
        assert "Returns\n---" in text
    if "Attributes\n---" in text or name == "StatsType":  # Users do not make these.
        return
    wanted = set(inspect.signature(value).parameters) - {"self"}
    if hasattr(value, "explainParams"):
        wanted -= set(dir(sparkml_infer.stages.base.OnnxStage))
    lines = re.findall(r"(?m)^\**(\w+(?:, \w+)*)(?: : .*)?$", text.partition("Parameters\n---")[2])
    assert wanted <= {parameter for line in lines for parameter in line.split(", ")}


@pytest.mark.parametrize("name", [pytest.param(n, marks=MARKS.get(n, [])) for n in WITH_EXAMPLES])
def test_examples_run(spark, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(f"sparkml_infer.{name}")
    runner, names = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), {}
    for test in doctest.DocTestFinder().find(module, extraglobs={"spark": spark}):
        if test.name.startswith("sparkml_infer.monitoring.report.ScoringReport."):
            test.globs = names  # Its methods go on from the example of the class.
        runner.run(test, clear_globs=False)
        names = test.globs
    assert runner.tries
    assert not runner.failures
