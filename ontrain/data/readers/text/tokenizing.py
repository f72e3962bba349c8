"""Turning text into token ids and back, by the `tokenizers` and `sentencepiece` packages."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType

from ontrain._extras import require
from ontrain.errors import DataError


class Tokenizer(ABC):
    start: int | None = None  # where the tokenizer itself names them
    stop: int | None = None

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """With no token added at either end."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def id_of(self, token: str) -> int | None: ...

    @abstractmethod
    def token_of(self, number: int) -> str: ...


def tokenizer_of(data: bytes, name: str) -> Tokenizer:
    """From a Hugging Face tokenizer.json, or a SentencePiece model."""
    kind = (
        HubTokenizer if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"model"' in data else _SentencePiece
    )
    library = require("tokenizers" if kind is HubTokenizer else "sentencepiece", "text", "reading text")
    try:
        return kind(library, data)
    except Exception as problem:  # the first package raises nothing narrower
        raise DataError(f"{name} is neither a tokenizer.json nor a SentencePiece model: {problem}") from None


class HubTokenizer(Tokenizer):
    def __init__(self, library: ModuleType, data: bytes) -> None:
        self.inner = library.Tokenizer.from_str(data.decode("utf-8-sig"))
        self.inner.no_padding()
        self.inner.no_truncation()
        plain, marked = self.encode("a"), self.inner.encode("a").ids
        self.start = marked[0] if marked[:1] != plain[:1] else None

    def encode(self, text: str) -> list[int]:
        return self.inner.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode(list(ids))

    def id_of(self, token: str) -> int | None:
        return self.inner.token_to_id(token)

    def token_of(self, number: int) -> str:
        return (self.inner.id_to_token(number) or "") if 0 <= number < 2**32 else ""


class _SentencePiece(Tokenizer):
    def __init__(self, library: ModuleType, data: bytes) -> None:
        self._inner = library.SentencePieceProcessor()
        self._inner.LoadFromSerializedProto(data)
        self.start, self.stop = (
            number if number >= 0 else None for number in (self._inner.bos_id(), self._inner.eos_id())
        )

    def encode(self, text: str) -> list[int]:
        return self._inner.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return self._inner.decode([number for number in ids if number < len(self._inner)])

    def id_of(self, token: str) -> int | None:
        number = self._inner.piece_to_id(token)
        return number if self.token_of(number) == token else None

    def token_of(self, number: int) -> str:
        return self._inner.id_to_piece(number) if 0 <= number < len(self._inner) else ""
