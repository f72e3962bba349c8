"""A model file as C source, for a microcontroller with no file system."""

import re
from collections.abc import Sequence
from pathlib import Path

from ontrain.formats.schema import BUFFER_ALIGNMENT

SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp")
_BYTES_A_LINE = 24
_SPELLED = [f"{byte}," for byte in range(256)]


def as_c_source(data: bytes, path: Path, labels: Sequence[str] | None) -> bytes:
    """It compiles as C and as C++. Its names start with the file's own. A header's are private to its includer."""
    name = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    name = name if name[:1].isalpha() else f"model_{name}"
    is_header = path.suffix.lower().startswith(".h")

    def defined(declaration: str, value: str, aligned: str = "") -> str:
        if is_header:
            return f"{aligned}static {declaration} = {value};\n"
        return f"extern {declaration};\n{aligned}{declaration} = {value};\n"

    lines = (data[start : start + _BYTES_A_LINE] for start in range(0, len(data), _BYTES_A_LINE))
    body = "\n".join("".join(map(_SPELLED.__getitem__, line)) for line in lines)
    parts = [
        defined(f"const unsigned char {name}_data[]", f"{{\n{body}\n}}", f"alignas({BUFFER_ALIGNMENT}) "),
        defined(f"const unsigned int {name}_size", str(len(data))),
    ]
    if labels:
        listed = "".join(f"    {_string(label)},\n" for label in labels)
        parts += [defined(f"const char *const {name}_labels[]", f"{{\n{listed}}}")]
        parts += [defined(f"const unsigned int {name}_label_count", str(len(labels)))]
    opening = "/* A .tflite model, written by ontrain. */\n" + "#pragma once\n" * is_header
    opening += '#ifdef __cplusplus\nextern "C" {\n#else\n#include <stdalign.h>\n#endif\n'
    return "\n".join([opening, *parts, "#ifdef __cplusplus\n}\n#endif\n"]).encode()


def _string(text: str) -> str:
    """In UTF-8. An octal escape ends after three digits, and a question mark could start a trigraph."""
    plain = re.compile(rb"[\w ,.:;()+-]")
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in data) + '"'
