"""Size limits, and the one on models. Input kinds declare their own. docs/limits.md lists all."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparkml_infer.errors import ModelError

#: The most features or outputs of trees, where nothing else in a file confirms their number.
MOST_FEATURES = 1_000_000
_PROTOBUF_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Limit:
    #: Its key in the Param `limits`.
    key: str
    default: int

    def refusal(self, most: int) -> str:
        """Return the end of a message about something that is past this limit."""
        return f"past limits[{self.key!r}] of {most:,}."


MODEL_BYTES = Limit("modelBytes", 32 << 30)
KEYED_BYTES = Limit("keyedBytes", 512 << 20)


@dataclass(frozen=True)
class Limits:
    """The value of each limit. A model past one is refused, and a row past one is invalid."""

    overrides: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, overrides: Mapping[str, int] | None) -> "Limits":
        return cls(tuple(sorted((overrides or {}).items())))

    def __getitem__(self, limit: Limit) -> int:
        return dict(self.overrides).get(limit.key, limit.default)

    def past(self, limit: Limit) -> str:
        """Return the end of a message about something that is past a limit."""
        return limit.refusal(self[limit])

    def check_model(self, size: int, origin: str) -> None:
        if size > self[MODEL_BYTES]:
            past = self.past(MODEL_BYTES)
            raise ModelError(f"The model {origin} has at least {size:,} bytes, which is {past}")

    def check_graph(self, size: int, origin: str) -> None:
        self.check_model(size, origin)
        if size > _PROTOBUF_BYTES:
            raise ModelError(
                f"The model {origin} has {size:,} bytes in one file, and ONNX allows 2 GiB. Export "
                "it with its weights as external data."
            )


DEFAULT_LIMITS = Limits()
