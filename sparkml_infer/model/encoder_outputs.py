"""Telling an encoder's own outputs, which predict nothing, by their usual names."""

from collections.abc import Sequence

from sparkml_infer.errors import ModelError, format_names

#: What Hugging Face's libraries call them.
ENCODER_OUTPUTS = (
    *("image_embeds", "last_hidden_state", "pooler_output"),
    *("sentence_embedding", "text_embeds", "token_embeddings"),
)


def head_outputs(names: Sequence[str]) -> list[str]:
    """Return the outputs that are not an encoder's own, or raise a ModelError if none is left."""
    if heads := [name for name in names if name not in ENCODER_OUTPUTS]:
        return heads
    raise ModelError(
        f"The model gives only {format_names(names)}, so it is an encoder without a head that "
        "predicts. Use OnnxEmbedder. If its head is a separate model, as with SetFit, give the "
        "embeddings to that. To read the output all the same, name it with modelOutput."
    )
