"""Keeping credentials out of whatever is stored, logged or raised."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

#: What Spark shows in place of a secret.
REDACTED = "*********(redacted)"

# The first line is the default of spark.redaction.regex. The others add the names that the cloud
# stores, JDBC drivers and Kafka use.
_SECRET_NAME = re.compile(
    r"(?i)secret|password|token|access[.]?key"
    r"|(?:access|account|api|auth|encryption|master|private|shared)[._-]?key"
    r"|authorization|connection[._-]?string|credential|jaas|passphrase|passwd|signature"
    r"|(?<![a-z])(?:o?auth|pwd|sas|sig)(?![a-z])|^key$"
)
# A secret key may hold a slash. Digits before a slash are a port.
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/\s@:]*:(?!\d+/)[^\s@]*@(?:[^/\s@]*@)*")
#: One pair of a URI's query, or of a JDBC or Azure connection string.
_PAIR = re.compile(r"""([?&;])([\w.%-]+)=(\{[^}]*\}|[^&;\s'"]*)""")
_PAIRS = re.compile(f"(?:{_PAIR.pattern})+")
#: A shorter value, such as "true", would match ordinary words of a message.
_SHORTEST_SECRET = 6


def is_secret(name: str) -> bool:
    """Return whether an option of that name holds a credential."""
    return _SECRET_NAME.search(unquote(name)) is not None


def without_secrets(text: str) -> str:
    """Remove the passwords and secret parameters from each URI in a text."""
    return _PAIRS.sub(_public_pairs, _USER_AND_PASSWORD.sub("", text))


def public_options(options: Mapping[str, str]) -> dict[str, str]:
    """Return the options that are no credentials."""
    return {key: without_secrets(value) for key, value in options.items() if not is_secret(key)}


def secret_values(options: Mapping[str, str]) -> list[str]:
    """Return the credentials among some options, and those within their values."""
    pairs = list(options.items())
    for value in options.values():
        pairs += [(name, inner) for _, name, inner in _PAIR.findall(value)]
    return [value for name, value in pairs if is_secret(name) and len(value) >= _SHORTEST_SECRET]


def scrubbed(message: str, secrets: Iterable[str]) -> str:
    """Remove known secrets from another library's message, which may quote them anywhere."""
    message = without_secrets(message)
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, REDACTED)
    return message


def redacted(value: Any) -> Any:
    """Return a Param's value with its credentials hidden, however deep they lie."""
    if isinstance(value, str):
        return without_secrets(value)
    if type(value) in (list, tuple):
        return type(value)(map(redacted, value))
    if not isinstance(value, Mapping):
        return value
    return {
        key: REDACTED if isinstance(entry, str) and is_secret(str(key)) else redacted(entry)
        for key, entry in value.items()
    }


def _public_pairs(pairs: re.Match[str]) -> str:
    public = "".join(pair[0] for pair in _PAIR.finditer(pairs[0]) if not is_secret(pair[2]))
    return public and pairs[0][0] + public[1:]
