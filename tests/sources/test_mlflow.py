"""Against a real local tracking store and registry."""

import pytest
from pyspark.ml import PipelineModel
from pyspark.ml.feature import VectorAssembler

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor, SchemaError
from tests.support import models
from tests.support.tables import DOUBLE, frame_of

mlflow = pytest.importorskip("mlflow")

pytestmark = pytest.mark.filterwarnings("ignore")

COLUMNS = {"income": (DOUBLE, [10.0]), "age": (DOUBLE, [1.0])}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Versions 1 and 2 of "scaler", which multiply age and income by their own number."""
    folder = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("tests", str(folder / "files")))
    names = mlflow.types.Schema([mlflow.types.ColSpec("float", n) for n in ("age", "income")])
    infos = []
    for version in (1, 2):
        with mlflow.start_run():
            info = mlflow.onnx.log_model(
                models.scale(float(version)),
                name="model",
                signature=mlflow.models.ModelSignature(names),
                registered_model_name="scaler",
                pip_requirements=[],
            )
        infos.append(info)
    mlflow.MlflowClient().set_registered_model_alias("scaler", "champion", 1)
    return infos


@pytest.mark.parametrize(("picked", "version"), [("/2", 2), ("@champion", 1), ("/latest", 2)])
def test_registry_uri_records_its_version(logged, score_alone, picked, version):
    model = OnnxRegressor(model=f"models:/scaler{picked}").getModel()
    assert model.startswith(f"models:/scaler/{version} (sha256:")
    assert score_alone(model, COLUMNS) == {"y": [[version, 10 * version]]}


def test_run_logged_model_and_folder(logged, score_alone):
    info = logged[1]
    folder = mlflow.artifacts.download_artifacts(info.model_uri)
    for source in (f"runs:/{info.run_id}/model", info.model_uri, folder):
        assert score_alone(source, COLUMNS) == {"y": [[2, 20]]}


def test_signature_supplies_the_columns_and_refuses_another_order(logged, score_alone):
    assert OnnxRegressor(model="models:/scaler/1").getInputCols() == ["age", "income"]
    with pytest.raises(SchemaError, match="'age', 'income' in that order"):
        score_alone("models:/scaler/1", COLUMNS, inputCols=["income", "age"])
    renamed = {"years": COLUMNS["age"], "income": COLUMNS["income"]}
    assert score_alone("models:/scaler/1", renamed, inputCols=list(renamed)) == {"y": [[1, 10]]}


def test_signature_survives_saving_and_checks_an_assembler(logged, spark, tmp_path):
    OnnxRegressor(model="models:/scaler/1").save(tmp_path / "stage")
    stage, frame = OnnxRegressor.load(tmp_path / "stage"), frame_of(spark, **COLUMNS)
    assert stage.transform(frame).collect()[0].prediction == [1, 10]
    assembled = VectorAssembler(inputCols=list(COLUMNS), outputCol="features").transform(frame)
    with pytest.raises(SchemaError, match="in that order"):
        stage.setInputCol("features").transform(assembled)


@pytest.mark.parametrize("uri", ["models:/absent/1", "models:/scaler@absent", "runs:/absent/model"])
def test_what_is_not_there(logged, uri):
    with pytest.raises(ModelError, match=f"MLflow cannot give the model {uri}"):
        OnnxRegressor(model=uri)


def test_a_logged_scikit_learn_model_is_scored_as_it_is(logged, score_alone):
    from sklearn.linear_model import LinearRegression

    with mlflow.start_run():
        model = LinearRegression().fit([[0], [1]], [1, 3])
        info = mlflow.sklearn.log_model(model, name="m", pip_requirements=[])
    results = score_alone(info.model_uri, {"x": (DOUBLE, [2.0])}, OnnxRegressor, inputCol="x")
    assert results == {"prediction": [pytest.approx(5)]}


def test_mlflow_logs_and_loads_a_pipeline(logged, spark, tmp_path):
    assembler = VectorAssembler(inputCols=["age", "income"], outputCol="x")
    pipeline = PipelineModel(
        [assembler, OnnxClassifier(model=models.logits(2), classes=["a", "b"])]
    )
    with mlflow.start_run():
        info = mlflow.spark.log_model(pipeline, "m", pip_requirements=[], dfs_tmpdir=str(tmp_path))
    loaded = mlflow.spark.load_model(info.model_uri, dfs_tmpdir=str(tmp_path))
    assert loaded.transform(frame_of(spark, **COLUMNS)).collect()[0].predictedLabel == "b"
