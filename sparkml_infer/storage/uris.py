"""Taking URIs apart, comparing them, and keeping their secrets out of references and messages."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from sparkml_infer.redaction import is_secret

# A secret key may hold a slash, which urllib takes for the end of the host. One letter before the
# colon is a Windows drive.
_URI = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]+):(?:(?P<slashes>//)"
    r"(?:(?P<user>[^/?#:]*:(?!\d+/)[^?#]*?|[^/?#]*)@(?=[^/@]*(?:/|$)))?(?P<host>[^/?#]*))?"
    r"(?P<path>/[^?]*|)(?:\?(?P<query>.*))?",
    re.DOTALL,
)
# In these, what stands before the @ is a container's name.
_AZURE_SCHEMES = {"abfs", "abfss", "wasb", "wasbs"}
_SHORTEST_SECRET = 8
_PATTERN_SIGN = re.compile(r"[{[*?\\]")
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{((?:\\.|[^{}\\])*)\}")


@dataclass(frozen=True, repr=False)
class Uri:
    scheme: str
    #: None where the URI has no `//`.
    host: str | None
    path: str
    credentials: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Uri | None":
        """Parse a URI, or return None for a plain path."""
        match = _URI.fullmatch(text)
        if match is None or not (match["slashes"] or match["path"]):
            return None
        scheme = match["scheme"].lower()
        user = match["user"] or ""
        host = match["host"]
        if scheme in _AZURE_SCHEMES and user and ":" not in user:
            host = f"{user}@{host}"
            user = ""
        return cls(scheme, host, match["path"], user, match["query"] or "")

    def __str__(self) -> str:
        """Return the URI without its credentials or query."""
        return f"{self.scheme}:{'' if self.host is None else '//' + self.host}{self.path}"

    @property
    def has_secrets(self) -> bool:
        return bool(self.credentials) or _is_secret_query(self.query)

    def with_secrets(self, path: str, *, query: bool = True) -> str:
        user = ""
        if self.credentials:
            user = f"{self.credentials}@"
        authority = ""
        if self.host is not None:
            authority = f"//{user}{self.host}"
        return f"{self.scheme}:{authority}{path}{'?' + self.query if query and self.query else ''}"

    def scrub(self, message: str) -> str:
        """Remove the URI's secrets from another library's message, which may quote parts of it."""
        parts = [*self.credentials.split(":"), *re.findall(r"=([^&]*)", self.query)]
        whole = [f"{self.credentials}@" if self.credentials else "", self.query]
        for secret in [*whole, *(part for part in parts if len(part) >= _SHORTEST_SECRET)]:
            for spelling in filter(None, {secret, unquote(secret)}):
                message = message.replace(spelling, "")
        return message


def check_query_is_public(location: str) -> None:
    """Raise an OSError if Hadoop would make a credential part of a file's name."""
    uri = Uri.parse(location)
    if uri and _is_secret_query(uri.query):
        raise OSError(
            "Spark would take the credentials in its query for a part of its name. Give them in "
            "Spark's settings"
        )


def _is_secret_query(query: str) -> bool:
    return any(map(is_secret, re.findall(r"([^&;=]+)=", query)))


def overlaps(written: str | None, patterns: Iterable[str], *, inside: bool = True) -> bool:
    """Return whether `written` holds what a pattern matches, or lies `inside` that."""
    if written is None:
        return False
    written_parts = _parts(written)
    return any(
        (inside or len(written_parts) <= len(other))
        and all(
            part == other_part or fnmatchcase(part, other_part)
            for part, other_part in zip(written_parts, other, strict=False)
        )
        for pattern in patterns
        for other in map(_parts, _readings(pattern))
    )


def _readings(pattern: str) -> Iterator[str]:
    """Yield the pattern itself, and what it means to Hadoop in the syntax of `fnmatch`."""
    yield pattern
    if not _PATTERN_SIGN.search(pattern):
        return
    for alternative in _without_braces(pattern):
        translated = re.sub(
            r"\\(.)", lambda sign: glob.escape(sign[1]), alternative.replace("[^", "[!")
        )
        yield translated
        if translated.startswith("file:"):  # A match may be a link to another place.
            matches = glob.iglob(translated.removeprefix("file:"))  # noqa: PTH207
            yield from (f"file:{match}" for match in matches)


def _without_braces(pattern: str) -> Iterator[str]:
    braces = _INNERMOST_BRACES.search(pattern)
    if braces is None:
        yield pattern
        return
    for choice in re.split(r"(?<!\\),", braces[1]):
        yield from _without_braces(pattern[: braces.start()] + choice + pattern[braces.end() :])


def _parts(location: str) -> list[str]:
    """Split a location into parts, in lower case since some file systems ignore case."""
    uri = Uri.parse(location.replace("?", "*"))
    path = uri.path if uri else location
    if uri and uri.scheme == "file":
        path = os.path.realpath(path)
    host = (uri and uri.host) or ""
    return [host.lower(), *posixpath.normpath(path or "/").lower().rstrip("/").split("/")]
