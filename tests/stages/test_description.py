from sparkml_infer import OnnxTransformer
from tests.support import models


def lines_of(model, **params):
    text = repr(OnnxTransformer(model=model, **params).describe())
    return [" ".join(line.split()) for line in text.splitlines()]


def test_facts_and_columns():
    model = models.zip_map_classifier(["a", "b"])
    lines = lines_of(model, inputCols=["p", "q"], outputs={"probabilities": "P"}, device="cuda:1")
    assert lines[1:] == [
        f"Size: {model.ByteSize():,} bytes",
        "Opsets: ai.onnx 17, ai.onnx.ml 3",
        "Device: cuda:1",
        "",
        "Name Declared type Spark type Column",
        "input x float[N,2] array<float> p, q",
        "output probabilities sequence(map(string,float)) map<string,float> P",
        "output label string[N] string (not used)",
    ]


def test_model_that_cannot_load_is_still_described():
    lines = lines_of(models.model("(float[N] x) => (float[N] y)", "y = Mystery(x)"))
    assert any(line.startswith("Error:") and "Mystery" in line for line in lines)
    assert "output y float[N] float" in lines


def test_names_stay_text_in_a_notebook():
    model = models.renamed(models.identity(), x="<script>alert(1)</script>")
    page = OnnxTransformer(model=model).describe()._repr_html_()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>" not in page
