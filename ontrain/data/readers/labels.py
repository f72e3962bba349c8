"""A text file of class names."""

import logging
import re

from ontrain._text import clean_name, decoded
from ontrain.data.readers.opening import FilePath, checked_encoding, reading
from ontrain.errors import DataError

_log = logging.getLogger(__name__)


def read_labels(path: FilePath, code_page: str | None = None) -> list[str]:
    """A name on each line, which may follow its number, as Teachable Machine writes them.

    A file in Unicode shows that it is, so `code_page` is for any other.
    """
    with reading(path), open(path, "rb") as file:
        text, encoding = decoded(content := file.read())
    if code_page and checked_encoding(code_page) and not encoding.startswith("utf"):
        try:
            text, encoding = content.decode(code_page), code_page
        except UnicodeError as problem:
            raise DataError(f"{path} is not {code_page} text: save it as UTF-8 ({problem})") from problem
    if not encoding.startswith("utf"):
        _log.info(f"{path} is read as {encoding}")
    names = [name for name in map(clean_name, text.rstrip("\x1a").splitlines()) if name]
    if not names:
        raise DataError(f"{path} is empty")
    matches = (re.fullmatch(r"([0-9]{1,9})[ :,]+(.+)", name) for name in names)
    by_number = {int(match[1]): match[2] for match in matches if match}
    from_one = by_number.keys() == set(range(1, len(names) + 1))
    are_counts = len(set(by_number.values())) < len(names)  # as in "1 star", "2 stars" and "3 stars"
    is_numbered = by_number.keys() == set(range(len(names))) or (from_one and not are_counts)
    return [by_number[number] for number in sorted(by_number)] if is_numbered else names
