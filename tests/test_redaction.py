"""No credential reaches a saved stage, a log line or an error."""

import traceback

import pytest

from sparkml_infer import OnnxTransformer, ParamError, SparkMLInferError
from sparkml_infer.redaction import is_secret, without_secrets
from tests.support import models
from tests.support.parquet import copier, everything_in, write

SECRET = "dummy-wJalr0XUtnFEMI"


def test_names_of_credentials():
    secret = """fs.s3a.secret.key fs.s3a.access.key fs.s3a.session.token fs.s3a.encryption.key sig
        fs.azure.account.key.lake.dfs.core.windows.net fs.azure.sas.box.lake access_key sfPassword
        fs.gs.auth.service.account.private.key X-Amz-Signature X-Amz-Credential apiKey PWD
        kafka.sasl.jaas.config fs.oss.accessKeyId s%69g"""
    public = "sep header region endpoint_override keyCol design author partitionBy fs.s3a.endpoint"
    assert [name for name in secret.split() if not is_secret(name)] == []
    assert [name for name in public.split() if is_secret(name)] == []


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("at s3://id:a/b+c@bucket/in failed", "at s3://bucket/in failed"),
        ("ftp://me:p@ss@host/in", "ftp://host/in"),
        ("s3://b/p?access_key=a&region=r&secret_key=b", "s3://b/p?region=r"),
        ("'https://h/m.onnx?sig=a%2F'", "'https://h/m.onnx'"),
        ("jdbc:sqlserver://h;user=me;password={a;b};x=1", "jdbc:sqlserver://h;user=me;x=1"),
        ("abfss://box@lake/in http://h:80/a@b hf://a/b@v1 day=1/token=2 tokenizer='x'", None),
    ],
)
def test_secrets_in_a_text(text, public):
    assert without_secrets(text) == (public or text)


@pytest.mark.parametrize(
    "params",
    [
        *({"pathRoot": f"s3://b/p?{key}={SECRET}"} for key in ("secret_key", "session_token")),
        {"pathRoot": f"abfss://box@lake/p?sv=1&sig={SECRET}"},
        {"pathRoot": f"https://h/p?sig={SECRET}"},
        {"stagingDir": f"s3://b?sig={SECRET}"},
        {"providerOptions": {"token": SECRET}},
    ],
)
def test_param_is_refused_without_showing_its_secret(params):
    with pytest.raises(ParamError) as refusal:
        OnnxTransformer(**params)
    assert SECRET[-8:] not in "".join(traceback.format_exception(refusal.value))


def test_saved_stage(spark, tmp_path):
    options = {"azure.auth_key": SECRET, "session.intra_op.allow_spinning": "0"}
    OnnxTransformer(model=models.scale(2.0), sessionOptions=options).save(tmp_path / "stage")
    assert SECRET not in repr(everything_in(tmp_path))
    loaded = OnnxTransformer.load(tmp_path / "stage")
    assert loaded.getSessionOptions()["session.intra_op.allow_spinning"] == "0"
    with pytest.raises(ParamError, match="must be set again"):
        loaded.transform(spark.range(1))


def test_stage_that_was_saved_with_a_secret_still_loads(spark, tmp_path):
    OnnxTransformer(model=models.scale(2.0), pathRoot="s3://b/p?region=r").save(tmp_path / "old")
    (metadata,) = tmp_path.glob("old/metadata/part-*")
    metadata.write_text(metadata.read_text().replace("?region", f"?secret_key={SECRET}&region"))
    for checksum in tmp_path.glob("old/metadata/.*.crc"):
        checksum.unlink()
    assert OnnxTransformer.load(tmp_path / "old").getPathRoot() == "s3://b/p?region=r"


@pytest.mark.parametrize("secret_is_in", ["input", "output", "stage"])
def test_path_with_a_secret(spark, tmp_path, caplog, secret_is_in):
    source = write(tmp_path / "in" / "a.parquet", {"x": [1]}).parent
    path = f"file:{tmp_path}/place?sig={SECRET}"
    calls = {
        "input": lambda: copier().transformParquet(spark, path),
        "output": lambda: copier().scoreParquet(spark, source, path),
        "stage": lambda: copier().save(path),
    }
    with pytest.raises(SparkMLInferError) as refusal:
        calls[secret_is_in]()
    assert SECRET not in "".join(traceback.format_exception(refusal.value)) + caplog.text
    assert list(tmp_path.iterdir()) == [source]
