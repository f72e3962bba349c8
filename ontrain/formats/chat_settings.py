"""What a bundle says of how its language model is spoken to. The settings are protocol buffers."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from ontrain._extras import require
from ontrain._startup import frozen
from ontrain.errors import ModelError
from ontrain.formats.bundles import SETTINGS, TASK_SETTINGS, Bundle

Token = int | str
_Fields = Mapping[int, list[Any]]


@frozen
class ChatSettings:
    start: Token | None = None
    stops: tuple[Token, ...] = ()
    template: str = ""  # in Jinja
    affixes: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # else by role, what surrounds a message
    opening: str = ""  # before the first message


def chat_settings(bundle: Bundle | None) -> ChatSettings:
    for kind, read in ((SETTINGS, _of_litertlm), (TASK_SETTINGS, _of_task)):
        if bundle and (data := bundle.part(kind)) is not None:
            damage = require("google.protobuf.message", "text", "reading text").DecodeError
            try:
                return read(_fields(bytes(data)))
            except (damage, UnicodeError, TypeError, AttributeError) as problem:
                raise ModelError(f"the bundle's settings are damaged: {problem}") from None
    return ChatSettings()


def _fields(data: bytes) -> _Fields:
    """By number, without a schema."""
    from google.protobuf import empty_pb2, unknown_fields

    found = defaultdict(list)
    for each in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        found[each.field_number].append(each.data)
    return found


def _text(fields: _Fields, number: int) -> str:
    return b"".join(fields[number][-1:]).decode()


def _inner(fields: _Fields, number: int) -> _Fields:
    return _fields(b"".join(fields[number]))


def _token(data: bytes) -> Token | None:
    """None for a run of several ids, which marks no start and ends no answer that is trained."""
    union = _fields(data)
    if not union[1]:
        return _text(union, 2) or None
    ids = _inner(union, 1)[1]
    if len(ids) == 1 and isinstance(ids[0], bytes):  # packed: a single one reads as a field, given a tag
        ids = _fields(b"\x08" + ids[0])[1] if ids[0] and min(ids[0][:-1], default=128) >= 128 else []
    return ids[0] if len(ids) == 1 else None


def _of_litertlm(fields: _Fields) -> ChatSettings:
    roles = {role: _inner(_inner(fields, 3), n) for n, role in enumerate(("user", "assistant", "system"), 1)}
    return ChatSettings(
        start=_token(b"".join(fields[1])),
        stops=tuple(token for token in map(_token, fields[2]) if token is not None),
        template=_text(fields, 7),
        affixes={role: (_text(own, 1), _text(own, 2)) for role, own in roles.items() if own},
    )


def _of_task(fields: _Fields) -> ChatSettings:
    prompt = _inner(fields, 8)
    return ChatSettings(
        start=fields[4][-1] if fields[4] else _text(fields, 6) or None,
        stops=tuple(each.decode() for each in fields[5]),
        affixes={"user": (_text(prompt, 2), _text(prompt, 3))} if prompt else {},
        opening=_text(prompt, 1),
    )
