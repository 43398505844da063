"""Tokenising as much of each row as fits, with the result that transformers would give."""

from collections.abc import Sequence

from sparkml_infer.text.tokenizer import Tokenizer

# Tokenising a whole book for its first page would take longer than the model. So only the start
# of a text is read, with enough spare tokens that where it breaks off cannot change those kept.
_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 8


def characters_read(room: int) -> int:
    return (room + _SPARE_TOKENS) * _CHARACTERS_PER_TOKEN


def tokenize(
    tokenizer: Tokenizer, columns: Sequence[list[str]], room: int, keeps_end: bool
) -> tuple[list[list[list[int]]], list[bool]]:
    """For each row the ids of its texts, `room` in all at most, and whether any were cut off."""
    encoded = [
        tokenizer.encode(texts) if keeps_end else _starts(tokenizer, texts, room)
        for texts in columns
    ]
    rows, truncated = [], []
    for row, parts in enumerate(zip(*encoded, strict=True)):
        lengths = [len(part) for part in parts]
        truncated.append(sum(lengths) > room)
        if len(parts) == 2 and min(lengths) > room and room % 2:  # The longer gets the odd token.
            lengths = [len(ids) for ids in tokenizer.encode([texts[row] for texts in columns])]
        pairs = zip(parts, _shares(lengths, room), strict=True)
        rows.append([ids[len(ids) - kept :] if keeps_end else ids[:kept] for ids, kept in pairs])
    return rows, truncated


def _starts(tokenizer: Tokenizer, texts: list[str], room: int) -> list[list[int]]:
    encoded = tokenizer.encode([text[: characters_read(room)] for text in texts])
    for row, text in enumerate(texts):
        read = characters_read(room)
        while read < len(text) and len(encoded[row]) < room + _SPARE_TOKENS:
            read *= 4
            (encoded[row],) = tokenizer.encode([text[:read]])
    return encoded


def _shares(lengths: list[int], room: int) -> list[int]:
    """Of two texts, the longer is cut first."""
    if len(lengths) == 1:
        return [min(lengths[0], room)]
    shorter = min(*lengths, room // 2)
    longer = min(max(lengths), room - shorter)
    return [longer, shorter] if lengths[0] > lengths[1] else [shorter, longer]
