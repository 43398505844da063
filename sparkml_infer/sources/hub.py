"""Repositories on the Hugging Face Hub, through its client's cache, token and offline mode."""

import logging
import posixpath
import re
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from sparkml_infer.errors import ModelError, require, shortened
from sparkml_infer.model import configs

logger = logging.getLogger(__name__)

SCHEME = "hf"

_ADDRESS = re.compile(
    r"hf://(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<file>[^?]*))?",
    re.IGNORECASE,
)


class HubFiles:
    """One commit of a repository. `path` is the file or folder that the address names."""

    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if match is None:
            raise ModelError("A hub address has the form hf://owner/repo[@revision][/file].")
        self._hub = require("huggingface_hub", "hub", "An hf:// address")
        self._address = address
        self.repo = match["repo"]
        self.path = PurePosixPath(posixpath.normpath(f"/{(match['file'] or '').strip('/')}"))
        self._snapshot = self._download_configs(unquote(match["revision"] or "main"))
        self.is_offline = False
        self._files = self._list_files()

    @property
    def origin(self) -> str:
        """The address with the commit in place of a branch or tag, which may move."""
        return f"hf://{self.repo}@{self._snapshot.name}{self.path}".rstrip("/")

    def names(self, path: PurePath) -> list[str] | None:
        inside = {file.relative_to(path).parts[0] for file in self._files if path in file.parents}
        if inside or not path.name:
            return sorted(inside)
        return None

    def fetch(self, path: PurePath) -> Path | None:
        if path not in self._files:
            return None
        name = str(path).lstrip("/")
        try:
            return Path(self._hub.hf_hub_download(self.repo, name, revision=self._snapshot.name))
        except Exception as error:  # They differ with the HTTP library under each release.
            raise self._failure(error) from None

    def _download_configs(self, revision: str) -> Path:
        """Download the configs, which also settles the commit and caches it for use offline."""
        folders = [self.path / "onnx", self.path, *self.path.parents]
        names = [*configs.NAMES, "*Pooling/config.json", "*sentence_*_config.json"]
        patterns = [str(folder / name).lstrip("/") for folder in folders for name in names]
        try:
            folder = self._hub.snapshot_download(
                self.repo, revision=revision, allow_patterns=patterns
            )
        except Exception as error:
            raise self._failure(error) from None
        return Path(folder)

    def _list_files(self) -> set[PurePosixPath]:
        try:
            names = self._hub.list_repo_files(self.repo, revision=self._snapshot.name)
        except Exception as error:
            logger.info(
                "The hub is out of reach, so only its cache is read (%s).", shortened(error)
            )
            self.is_offline = True
            cached = filter(Path.is_file, self._snapshot.rglob("*"))
            names = [path.relative_to(self._snapshot).as_posix() for path in cached]
        return {PurePosixPath("/", name) for name in names}

    def _failure(self, error: Exception) -> ModelError:
        return ModelError(
            f"Cannot read {self._address}: {' '.join(str(error).split())} Check the name and the "
            "revision. A private or gated repository needs HF_TOKEN, and offline use needs one "
            "earlier download."
        )
