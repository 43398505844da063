"""Taking URIs apart, and keeping their secrets out of references and messages."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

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
        """None for a plain path."""
        found = _URI.fullmatch(text)
        if found is None or not (found["slashes"] or found["path"]):
            return None
        scheme, user, host = found["scheme"].lower(), found["user"] or "", found["host"]
        if scheme in _AZURE_SCHEMES and user and ":" not in user:
            user, host = "", f"{user}@{host}"
        return cls(scheme, host, found["path"], user, found["query"] or "")

    def __str__(self) -> str:
        """Without credentials or query."""
        return f"{self.scheme}:{'' if self.host is None else '//' + self.host}{self.path}"

    def with_secrets(self, path: str, *, query: bool = True) -> str:
        user = f"{self.credentials}@" if self.credentials else ""
        authority = "" if self.host is None else f"//{user}{self.host}"
        return f"{self.scheme}:{authority}{path}{'?' + self.query if query and self.query else ''}"

    def scrub(self, message: str) -> str:
        """Another library's message, which may quote the URI or parts of it."""
        parts = [*self.credentials.split(":"), *re.findall(r"=([^&]*)", self.query)]
        whole = [f"{self.credentials}@" if self.credentials else "", self.query]
        for secret in [*whole, *(part for part in parts if len(part) >= _SHORTEST_SECRET)]:
            for spelling in filter(None, {secret, unquote(secret)}):
                message = message.replace(spelling, "")
        return message
