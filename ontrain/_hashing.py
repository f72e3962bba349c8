"""SHA-256, loaded when it is first needed: `hashlib` brings OpenSSL, and 4 MiB, into a process."""

from typing import Any

SHA256_BYTES = 32


def sha256(data: bytes | memoryview = b"") -> Any:
    import hashlib

    return hashlib.sha256(data)
