"""The size limits. docs/limits.md lists them."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparkml_infer.errors import ModelError

#: {key of the `limits` Param: field}
LIMIT_FIELDS = {
    "modelBytes": "model_bytes",
    "rowElements": "row_elements",
    "textCharacters": "text_characters",
    "imagePixels": "image_pixels",
}
#: The most features or outputs of trees, where nothing else in a file confirms their number.
MOST_FEATURES = 1_000_000
_PROTOBUF_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Limits:
    """A model past the first is refused, and a row past one of the others is invalid."""

    model_bytes: int = 32 << 30
    row_elements: int = 100_000_000
    text_characters: int = 20_000_000
    image_pixels: int = 120_000_000

    @classmethod
    def of(cls, overrides: Mapping[str, int] | None) -> "Limits":
        return cls(**{LIMIT_FIELDS[key]: most for key, most in (overrides or {}).items()})

    def past(self, key: str) -> str:
        """The end of a refusal."""
        return f"past limits[{key!r}] of {getattr(self, LIMIT_FIELDS[key]):,}."

    def check_model(self, size: int, origin: str) -> None:
        if size > self.model_bytes:
            past = self.past("modelBytes")
            raise ModelError(f"The model {origin} has at least {size:,} bytes, which is {past}")

    def check_graph(self, size: int, origin: str) -> None:
        self.check_model(size, origin)
        if size > _PROTOBUF_BYTES:
            raise ModelError(
                f"The model {origin} has {size:,} bytes in one file, and ONNX allows 2 GiB. Export "
                "it with its weights as external data."
            )


DEFAULT_LIMITS = Limits()
