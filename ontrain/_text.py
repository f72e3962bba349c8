"""Reading and showing text that came from a file."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# The encodings that charset_normalizer chooses among, each with a handicap that is added to the mess that it finds in
# that reading. A few names look sound in dozens of code pages, and then the more usual one has to win.
_HANDICAPS = {
    **{"utf_8": -10.0, "utf_16": -10.0, "utf_32": -10.0},
    **{"cp1252": 1.0, "cp1251": 1.1, "cp932": 1.15, "cp949": 1.15, "gbk": 1.2},
    **{"utf_16_le": 4.5, "utf_16_be": 4.5, "latin_1": 9.0},
}
_NO_TEXT = 3.5  # UTF-16, read a byte at a time, has a mess of 4
_NARROW = [name for name in _HANDICAPS if not name.startswith(("utf_16", "utf_32"))]  # in which a line ends in one byte


class Decoded(NamedTuple):
    text: str
    encoding: str


def decoded(data: bytes, among: Iterable[str] = _HANDICAPS) -> Decoded:
    """The text in bytes whose encoding nobody has stated."""
    from charset_normalizer import CharsetMatch, from_bytes  # slow to import, and `import ontrain` needs none of it

    readings = from_bytes(
        data,
        chunk_size=1 << 16,
        threshold=float("inf"),
        cp_isolation=list(among),
        preemptive_behaviour=False,
        language_threshold=float("inf"),
    )

    def doubt(reading: CharsetMatch) -> tuple[bool, float]:
        return reading.chaos > _NO_TEXT, reading.chaos + min(_HANDICAPS[name] for name in reading.could_be_from_charset)

    best = min(readings, key=doubt)
    return Decoded(str(best), best.encoding)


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


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
