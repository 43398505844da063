"""Telling which loaded Params could run code or write files, since anyone may have saved them."""

import re
from collections.abc import Mapping
from typing import Any

_RISKY_KEY = re.compile(
    r"path|file|dir|folder|lib|prefix|profil|dump|cache|context|external|stream"
)
# The runtime keeps adding options, so any other text counts as a possible path.
_PLAIN_VALUE = re.compile(r"-?[\d.]+|true|false|True|False|ORT_[A-Z_]+|k[A-Z][A-Za-z]+|[A-Z]+")


def risky_params(params: Mapping[str, Any]) -> frozenset[str]:
    per_provider = (params.get("providerOptions") or {}).values()
    risky = {
        "customOps": bool(params.get("customOps")),
        "stagingDir": bool(params.get("stagingDir")),
        "sessionOptions": _has_risky_option(params.get("sessionOptions") or {}),
        "providerOptions": any(map(_has_risky_option, per_provider)),
    }
    return frozenset(name for name, is_risky in risky.items() if is_risky)


def _has_risky_option(options: Mapping[str, Any]) -> bool:
    return any(
        value is not False and (_RISKY_KEY.search(key) or not _PLAIN_VALUE.fullmatch(str(value)))
        for key, value in options.items()
    )
