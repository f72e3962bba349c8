"""How one model is spoken to: its tokenizer, its chat template, and the tokens that start and stop it."""

import datetime
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from ontrain._extras import require
from ontrain.data.readers.opening import FilePath, reading
from ontrain.data.readers.text.tokenizing import Tokenizer, tokenizer_of
from ontrain.errors import DataError, Error, ModelError, OptionError
from ontrain.formats.bundles import PACKED_TOKENIZER, SENTENCEPIECE, Bundle
from ontrain.formats.chat_settings import ChatSettings, Token, chat_settings

Message = dict[str, Any]  # with a "role" and its "content"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.txt")
_GENERATION = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*")  # Hugging Face's tag, which only marks an answer
_SIZE_FIELD, _LARGEST_TOKENIZER = 8, 2**28


class Dialect:
    def __init__(self, tokenizer: Tokenizer, settings: ChatSettings) -> None:
        self.tokenizer, self._settings = tokenizer, settings
        start, stops = self._id(settings.start), (self._id(token) for token in settings.stops)
        self.start = tokenizer.start if start is None else start
        self.stops = tuple(dict.fromkeys(number for number in (*stops, tokenizer.stop) if number is not None))

    @staticmethod
    def of(bundle: Bundle | None, tokenizer: FilePath | None) -> "Dialect":
        """The bundle's settings come first, since its runtime goes by them. Those beside `tokenizer` fill the gaps."""
        own = chat_settings(bundle)
        if tokenizer is None:
            return Dialect(_bundled(bundle), own)
        path = tokenizer_file(tokenizer)
        with reading(path):
            given, beside = tokenizer_of(path.read_bytes(), str(path)), _settings_in(path.parent)
        start, template = beside.start if own.start is None else own.start, "" if own.affixes else beside.template
        return Dialect(
            given, replace(own, start=start, stops=own.stops + beside.stops, template=own.template or template)
        )

    def _id(self, token: Token | None) -> int | None:
        return self.tokenizer.id_of(token) if isinstance(token, str) else token

    @property
    def has_template(self) -> bool:
        return bool(self._settings.template or self._settings.affixes)

    def opening(self, text: str) -> list[int]:
        """The ids of a text that comes first. They have the start token once, whether or not a template wrote it."""
        if self.start is None:
            return self.tokenizer.encode(text)
        return [self.start, *self.tokenizer.encode(text.removeprefix(self.tokenizer.token_of(self.start)))]

    def answer(self, text: str, end: str) -> tuple[list[int], int]:
        """The ids of an answer with the template's `end`, and how many of them the model says: up to a stop token."""
        said, ending = self.tokenizer.encode(text), self.tokenizer.encode(end) if end else []
        for stop in self.stops:  # SentencePiece does not read its own control tokens from text
            if (token := self.tokenizer.token_of(stop)) and token in end:
                before, after = (self.tokenizer.encode(part) if part else [] for part in end.split(token, 1))
                return [*said, *before, stop, *after], len(said) + len(before) + 1
        ids = [*said, *ending, *self.stops[:1]]
        return ids, len(ids)

    def rendered(self, messages: Sequence[Message], prompting: bool) -> str:
        """With `prompting`, the text ends where the model's answer begins."""
        settings = self._settings
        if not settings.template:
            pairs = [(settings.affixes.get(each["role"], ("", "")), each["content"]) for each in messages]
            lead = settings.affixes.get("assistant", ("", ""))[0] * prompting
            return settings.opening + "".join(before + text + after for (before, after), text in pairs) + lead
        ends = {"bos_token": [self.start], "eos_token": self.stops[:1]}
        names = {name: "".join(self.tokenizer.token_of(n) for n in ids if n is not None) for name, ids in ends.items()}
        try:
            return self._template.render(messages=messages, add_generation_prompt=prompting, **names)
        except Error:
            raise
        except Exception as problem:  # a template is a program, and can fail in any way
            raise DataError(f"the model's chat template fails on it: {problem}") from None

    @cached_property
    def _template(self) -> Any:
        sandbox = require("jinja2.sandbox", "text", "a chat template").ImmutableSandboxedEnvironment
        environment = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        helpers = {"raise_exception": _refuse, "strftime_now": datetime.date.today().strftime}
        return environment.from_string(_GENERATION.sub(_as_always, self._settings.template), helpers)


def _as_always(tag: re.Match[str]) -> str:
    return f"{tag[1]} {'endif' if tag[2] else 'if true'} "


def _refuse(cause: str) -> NoReturn:
    raise ValueError(cause)


def tokenizer_file(path: FilePath) -> Path:
    """The file itself, or the one in a model's folder."""
    with reading(path):
        if not Path(path).is_dir():
            return Path(path)
        if found := next((file for name in _TOKENIZER_FILES if (file := Path(path, name)).is_file()), None):
            return found
    raise DataError(f"{path} holds none of {', '.join(_TOKENIZER_FILES)}")


def _bundled(bundle: Bundle | None) -> Tokenizer:
    if bundle and (pieces := bundle.part(SENTENCEPIECE)):
        return tokenizer_of(bytes(pieces), "the bundle's tokenizer")
    if not bundle or not (packed := bundle.part(PACKED_TOKENIZER)):
        raise OptionError("the model comes with no tokenizer: name one with --tokenizer (tokenizer=)")
    try:
        data = zlib.decompressobj().decompress(bytes(packed[_SIZE_FIELD:]), _LARGEST_TOKENIZER)
    except zlib.error as problem:
        raise ModelError(f"the bundle's tokenizer is damaged: {problem}") from None
    return tokenizer_of(data, "the bundle's tokenizer")


def _settings_in(folder: Path) -> ChatSettings:
    """As Hugging Face's libraries save them beside a tokenizer."""
    path, separate = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else {}
        tokens = (config.get(name) for name in ("bos_token", "eos_token"))
        start, stop = (token["content"] if isinstance(token, dict) else token for token in tokens)
        template = separate.read_text("utf-8-sig") if separate.is_file() else config.get("chat_template") or ""
        if isinstance(template, list):
            template = next((each["template"] for each in template if each["name"] == "default"), "")
    except (ValueError, AttributeError, KeyError, TypeError) as problem:
        raise DataError(f"cannot read the settings beside the tokenizer, in {folder}: {problem}") from None
    return ChatSettings(start if config.get("add_bos_token") else None, (stop,) if stop else (), str(template))
