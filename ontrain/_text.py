"""Reading and showing text that came from a file."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# A few names look sound in dozens of code pages, so only these are offered. Latin-1 reads any bytes.
_NARROW = ("utf_8", "cp1251", "cp1252", "latin_1")
_ENCODINGS = (*_NARROW, "utf_16", "utf_32", "utf_16_le", "utf_16_be")
_NO_TEXT = 3.5  # UTF-16, read a byte at a time, has a chaos of 4


class Decoded(NamedTuple):
    text: str
    encoding: str


def decoded(data: bytes, among: Iterable[str] = _ENCODINGS) -> Decoded:
    """The text in bytes whose encoding nobody has stated."""
    from charset_normalizer import from_bytes  # slow to import, and `import ontrain` needs none of it

    sample = data * (256 // (len(data) + 1) | 1)  # a few letters are not judged; an odd count keeps a cut one cut
    readings = from_bytes(sample, 1, 1 << 17, math.inf, list(among), preemptive_behaviour=False)
    # They come best first, but for a few names repeated in many rows a code page can rank above sound UTF-8.
    best = max(readings, key=lambda reading: "utf_8" in reading.could_be_from_charset and reading.chaos < _NO_TEXT)
    return Decoded(data.decode(best.encoding).removeprefix("\ufeff"), best.encoding)


def decoded_names(names: Sequence[bytes]) -> list[str]:
    """Names that share one encoding, which one short name would not show."""
    encoding = decoded(b"\n".join(dict.fromkeys(names)), _NARROW).encoding
    return [name.decode(encoding) for name in names]


def clean_name(name: str) -> str:
    """One spelling for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\ufeff\u200b]", "", name)).split())


def name_key(name: str) -> str:
    """What is left of a name without case, width, underscores and a final period."""
    return " ".join(unicodedata.normalize("NFKC", clean_name(name)).casefold().replace("_", " ").split()).rstrip(".")


def as_html(text: object) -> str:
    import html  # with its table of entities, which only a notebook or a report needs

    return html.escape(str(text))


def as_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def close_matches(text: str, known: Iterable[str], most: int = 3) -> list[str]:
    import difflib  # only an error message needs it

    return difflib.get_close_matches(text, known, most)


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
