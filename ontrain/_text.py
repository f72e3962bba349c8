"""Showing text that came from a file."""


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
