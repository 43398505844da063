"""mypy checks this file. It also reports an ignored error that is no longer raised."""

from typing_extensions import assert_type

from sparkml_infer import OnnxClassifier, OnnxEmbedder


def use_params() -> None:
    stage = OnnxClassifier(model=b"", inputCols=("a", "b"), topK=3, threshold=None)
    assert_type(stage.setBatchSize(8).setTopK(None), OnnxClassifier)
    assert_type(stage.getBatchSize(), int | None)
    assert_type(stage.getPredictionCol(), str)
    assert_type(stage.copy({stage.topK: 2}).getInputCols(), list[str] | None)

    stage.setBatchSize("8")  # type: ignore[arg-type]
    OnnxClassifier(topK="3")  # type: ignore[arg-type]
    OnnxEmbedder(topK=3)  # type: ignore[call-arg]
