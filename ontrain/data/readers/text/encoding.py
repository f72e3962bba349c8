"""Giving a text to a classifier or an encoder: ids between its own marks, and whichever of BERT's inputs it has."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ontrain._extras import require
from ontrain._text import decoded
from ontrain.data.readers.opening import FilePath, reading
from ontrain.data.readers.text.dialect import tokenizer_file
from ontrain.data.readers.text.tokenizing import HubTokenizer, tokenizer_of
from ontrain.errors import DataError, ModelError, OptionError
from ontrain.formats.packed.metadata import Metadata
from ontrain.formats.packed.task_metadata import packed_tokenizer
from ontrain.graph import Port

IDS, MASK, SEGMENTS = "ids", "mask", "segment_ids"  # as MediaPipe's metadata calls them


class Encoder(NamedTuple):
    encode: Callable[[str], list[int]]
    padding: int = 0
    closes: bool = False  # whether the last id is a mark, which a text that is cut keeps
    word_pieces: Sequence[str] = ()  # the vocabulary, if it is BERT's kind, in lower case

    def cut(self, ids: np.ndarray, length: int) -> np.ndarray:
        return ids if len(ids) <= length else np.append(ids[: length - self.closes], ids[len(ids) - self.closes :])


def encoder_for(metadata: Metadata, tokenizer: FilePath | None) -> Encoder:
    """`tokenizer` may also be BERT's vocab.txt."""
    if tokenizer is not None:
        with reading(path := tokenizer_file(tokenizer)):
            data = path.read_bytes()
        return _word_pieces(data) if path.suffix.lower() == ".txt" else _of_package(data, str(path))
    if (packed := packed_tokenizer(metadata)) is None:
        raise OptionError("the model packs no vocabulary: name a tokenizer with --tokenizer (tokenizer=)")
    kind, data, options = packed
    if kind == "Regex":
        return _words(data, options.get("delimiter", r"\s+"))
    return _word_pieces(data) if kind == "Bert" else _of_package(data, "the model's tokenizer")


def _of_package(data: bytes, name: str) -> Encoder:
    tokenizer = tokenizer_of(data, name)
    padding = next((n for token in ("[PAD]", "<pad>") if (n := tokenizer.id_of(token)) is not None), 0)
    if isinstance(tokenizer, HubTokenizer):
        return _of_hub(tokenizer.inner, padding)
    first, last = ([n] if (n := tokenizer.id_of(token)) is not None else [] for token in ("[CLS]", "[SEP]"))
    return Encoder(lambda text: [*first, *tokenizer.encode(text), *last], padding, bool(last))


def _of_hub(inner: Any, padding: int) -> Encoder:
    closes = inner.encode("a").ids[-1:] != inner.encode("a", add_special_tokens=False).ids[-1:]
    is_bert = type(inner.model).__name__ == "WordPiece" and inner.encode("A").ids == inner.encode("a").ids
    pieces = [inner.id_to_token(n) or "" for n in range(inner.get_vocab_size())] if is_bert else ()
    return Encoder(lambda text: inner.encode(text).ids, padding, closes, pieces)


def _lines(data: bytes) -> list[str]:
    return decoded(data).text.replace("\r\n", "\n").removesuffix("\n").split("\n") if data else []


def _word_pieces(data: bytes) -> Encoder:
    numbers = {token: number for number, token in enumerate(_lines(data))}
    if not {"[CLS]", "[SEP]", "[UNK]"} <= numbers.keys():
        raise DataError("the vocabulary lacks [CLS], [SEP] or [UNK], which BERT's has")
    is_cased = sum(token != token.lower() for token in numbers if token[:1] != "[") > len(numbers) / 100
    inner = require("tokenizers", "text", "reading text").BertWordPieceTokenizer(numbers, lowercase=not is_cased)
    return _of_hub(inner, numbers.get("[PAD]", 0))


def _words(data: bytes, delimiter: str) -> Encoder:
    """The average-word models of the Task Library: a word and its number on each line."""
    try:
        numbers = {word: int(number) for word, _, number in (line.rpartition(" ") for line in _lines(data) if line)}
        split = re.compile(delimiter).split
    except (ValueError, re.error) as problem:
        raise ModelError(f"the model's vocabulary is damaged: {problem}") from None
    first, unknown = [numbers["<START>"]] if "<START>" in numbers else [], numbers.get("<UNKNOWN>", 0)

    def encode(text: str) -> list[int]:
        return [*first, *(numbers.get(word, unknown) for word in split(text.lower()) if word)]

    return Encoder(encode, numbers.get("<PAD>", 0))


def roles_of(ports: Sequence[Port], metadata: Metadata) -> list[str]:
    """What each input takes, by its names."""
    described = [entry.get("name", "") for entry in metadata.main.get("inputs", [])] + [""] * len(ports)
    names = [" ".join([own, port.name, *port.aliases]).lower() for own, port in zip(described, ports, strict=False)]
    roles = [MASK if "mask" in name else SEGMENTS if re.search("segment|type", name) else IDS for name in names]
    roles = [IDS] if len(ports) == 1 else roles
    if len(set(roles)) < len(roles) or IDS not in roles or len({port.shape for port in ports}) > 1:
        raise DataError(
            f"the model takes {[port.name for port in ports]}, whose names do not tell which are the ids, the mask "
            "and the segments"
        )
    return roles
