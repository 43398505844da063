"""hf:// addresses, through the real client and a hub of our own on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from tests.support import models, texts

MAIN, OLD = "a" * 40, "b" * 40
TOKEN = "hf_dummy_token"
STEPS = {"Transformer": "", "Pooling": "pool", "Normalize": "unit"}
BASE = {
    "modules.json": [{"type": kind, "path": path} for kind, path in STEPS.items()],
    "pool/config.json": {"pooling_mode": "max"},
    "sentence_bert_config.json": {"max_seq_length": 4},
    "tokenizer.json": {},
}


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def graph(factor):
    return models.scale(factor).SerializeToString()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, body, headers = self.answer(urlsplit(self.path).path)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def answer(self, path):
        pattern = r"(/api/models)?/(\w+/\w+)(?:/(revision|tree|resolve)/([^/]+))?/?(.*)"
        found = re.fullmatch(pattern, path)
        _, repo, action, revision, name = found.groups() if found else [None] * 5
        is_allowed = repo != "us/private" or self.headers["Authorization"] == f"Bearer {TOKEN}"
        if repo not in self.server.repos or not is_allowed:
            return 401, b"", {"X-Error-Code": "RepoNotFound"}
        revision = unquote(revision or "main")
        commit = {"main": MAIN, "v1": OLD, "refs/pr/1": OLD}.get(revision, revision)
        if (files := self.server.repos[repo].get(commit)) is None:
            return 404, b"", {"X-Error-Code": "RevisionNotFound"}
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if action == "resolve":
            return 200, files[name], {"X-Repo-Commit": commit, "ETag": tags[name]}
        tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files]
        info = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        info |= {"private": False, "downloads": 0, "likes": 0, "tags": []}
        return 200, json.dumps(tree if action == "tree" else info).encode(), {}

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    configs = {"1_Pooling/config.json": {"pooling_mode": "cls"}, "config.json": {}}
    text = files_in(texts.save(folder / "text", texts.encoder(), configs))
    copy = files_in(texts.save(folder / "copy", texts.encoder(), {"config.json": {}}))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos = {
        "us/many": {
            MAIN: {"onnx/model.onnx": graph(2.0), "onnx/other.onnx": graph(3.0)},
            OLD: {"onnx/model.onnx": graph(4.0)},
        },
        "us/one": {MAIN: {"net.onnx": graph(5.0)}},
        "us/two": {MAIN: {"a.onnx": graph(5.0), "b.onnx": graph(5.0)}},
        "us/heavy": {MAIN: files_in(models.save_with_external_weights(folder / "w", 6).parent)},
        "us/private": {MAIN: {"model.onnx": graph(7.0)}},
        "us/torch": {MAIN: {"pytorch_model.bin": b"x", "config.json": b"{}"}},
        "us/text": {MAIN: text},
        "us/base": {MAIN: {name: json.dumps(content).encode() for name, content in BASE.items()}},
        "us/copy": {MAIN: copy | {"README.md": b"---\r\nbase_model:\r\n- us/base\r\n---\r\n"}},
        "us/orphan": {MAIN: copy | {"README.md": b"---\nbase_model: us/absent\n---\n"}},
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


PROGRAM = """
import json, sys
import numpy as np
from sparkml_infer import DataBatch, ModelError, load_model
from sparkml_infer.model_kinds.pinning import pin_model

def read(address):
    try:
        pinned = pin_model(address)
    except ModelError as error:
        return str(error)
    if "config.json" in pinned.companions:
        return sorted(pinned.companions)
    factor = load_model(pinned, "cpu").run(DataBatch(np.ones((1, 2))))["y"][0, 0]
    return [pinned.origin, int(factor)]

print(json.dumps(list(map(read, sys.argv[1:]))))
"""


@pytest.fixture
def read(hub, tmp_path):
    """In a new process, since the client takes its settings on import."""

    def read(*addresses, program=PROGRAM, **settings):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", program, *(f"hf://{address}" for address in addresses)]
        done = subprocess.run(command, env=env | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return read


def test_addresses_online_and_then_offline(read):
    expected = {
        "us/many": [f"hf://us/many@{MAIN}", 2],
        "us/many/onnx/other.onnx": [f"hf://us/many@{MAIN}/onnx/other.onnx", 3],
        "us/many@v1": [f"hf://us/many@{OLD}", 4],
        f"us/many@{OLD}/onnx": [f"hf://us/many@{OLD}/onnx", 4],
        "us/many@refs/pr/1/onnx/model.onnx": [f"hf://us/many@{OLD}/onnx/model.onnx", 4],
        "us/one/": [f"hf://us/one@{MAIN}", 5],
        "us/heavy": [f"hf://us/heavy@{MAIN}", 6],
        "us/text": ["1_Pooling/config.json", "config.json", "tokenizer.json"],
    }
    assert read(*expected) == list(expected.values())
    del expected["us/text"]
    offline = dict(zip(expected, read(*expected, HF_HUB_OFFLINE="1"), strict=True))
    assert "holds only 'net.onnx'" in offline.pop("us/one/")
    assert offline.items() <= expected.items()


EMBED = """
import json, sys
from sparkml_infer import ModelError, OnnxEmbedder
from tests.support.tables import STRING, score_without_spark

def embed(address, **params):
    stage = OnnxEmbedder(model=address, inputCol="t", device="cpu", **params)
    try:
        return score_without_spark(stage, {"t": (STRING, ["a b c d e"])})["embedding"][0]
    except ModelError as error:
        return str(error)

stated = {"pooling": "max", "maxLength": 4, "normalize": True}
print(json.dumps([embed(address, **params) for address in sys.argv[1:] for params in ({}, stated)]))
"""


def test_export_takes_the_configs_of_its_base_model(read):
    highest = texts.TABLE[texts.ids_of("a b")].max(axis=0)
    expected = pytest.approx(highest / np.linalg.norm(highest))
    by_default, stated, refusal, spared = read("us/copy", "us/orphan", program=EMBED)
    assert by_default == stated == spared == expected
    assert "us/absent cannot be fetched. Set 'pooling', 'maxLength', 'normalize'" in refusal
    assert read("us/copy", program=EMBED, HF_HUB_OFFLINE="1")[0] == expected


def test_token(read):
    assert "HF_TOKEN" in read("us/private")[0]
    assert read("us/private", HF_TOKEN=TOKEN)[0][1] == 7


def test_errors_say_what_to_do(read):
    expected = {
        "us/torch": "Other weights are pickles, which are never loaded",
        "us/two": "'a.onnx', 'b.onnx'. Name one.",
        "us/one/missing.onnx": "no file 'missing.onnx'",
        "us/one@v9": "Check the name and the revision",
        "us/absent": "Check the name and the revision",
        "us": "hf://owner/repo[@revision][/file]",
    }
    for message, part in zip(read(*expected), expected.values(), strict=True):
        assert part in message
    assert "one earlier download" in read("us/many", HF_HUB_OFFLINE="1")[0]
