"""Chats, prompts with their completions, and plain text, as sequences of tokens of which some are to be learned."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.data.lazy import LazyArray
from ontrain.data.readers.opening import FilePath
from ontrain.data.readers.text.dialect import Dialect, Message
from ontrain.data.readers.text.records import checked_text, holds_records, records, text_of
from ontrain.errors import DataError

_log = logging.getLogger("ontrain")

UNSCORED = -100  # the target of a token that is given or is padding, as in PyTorch
_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user", "tool": "tool"}
_ROLES |= dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant")
_MARK = "\x1f0\x1f0"  # stands in for an answer, to find its place
_PIECE = 1 << 16  # characters; tokenizers take hundreds of bytes for each one that they are given at once


class Tokens(NamedTuple):
    name: str  # its place in the file
    ids: np.ndarray
    is_scored: np.ndarray
    is_document: bool = False  # plain text, which may be cut anywhere

    @property
    def prompt(self) -> list[int]:
        """All that comes before the first token that is scored."""
        return self.ids[: max(int(self.is_scored.argmax()), 1)].tolist()


def read_sequences(path: FilePath, dialect: Dialect, vocabulary: int, most: int) -> list[Tokens]:
    """A chat's turns are no longer read once it has over `most` tokens."""
    if Path(path).suffix.lower() in (".csv", ".tsv"):
        raise DataError(f"{path} is a table, and a language model learns from JSON Lines or plain text")
    text, found = text_of(path), []
    for place, record in records(path, text) if holds_records(path, text) else [("the text", {"text": text})]:
        try:
            found += _of_record(place, record, dialect, most)
        except DataError as problem:
            raise DataError(f"{path}, {place}: {problem}") from None
    if not found:
        raise DataError(f"{path} holds no text")
    for each in found:
        if (highest := each.ids.max()) >= vocabulary or each.ids.min() < 0:
            raise DataError(
                f"{path}, {each.name}: the tokenizer gives the id {highest}, and the model has {vocabulary:,} tokens. "
                "Is it this model's tokenizer?"
            )
    return found


def _of_record(place: str, record: dict[str, Any], dialect: Dialect, most: int) -> list[Tokens]:
    prompt, completion = record.get("prompt"), record.get("completion")
    if (chat := record.get("messages") or record.get("conversations")) is not None:
        messages = _messages(chat)
    elif isinstance(prompt, list):
        messages = [each | {"weight": 0} for each in _messages(prompt)] + _messages(completion)
    elif prompt is not None or completion is not None:
        pair = {"user": checked_text(prompt, "the prompt"), "assistant": checked_text(completion, "the completion")}
        if not dialect.has_template:
            return [_joined(place, [(dialect.opening(pair["user"]), 0), dialect.answer(pair["assistant"], "")])]
        messages = [{"role": role, "content": content} for role, content in pair.items()]
    elif "text" in record:
        return _document(place, checked_text(record["text"], "the text"), dialect)
    else:
        raise DataError(f'expected "messages", "prompt" and "completion", or "text", and there is {list(record)[:8]}')
    if record.get("tools") or record.get("functions"):
        raise DataError(
            "it lists tools, which are not supported: write them into a message, as the model will see them"
        )
    if record.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": checked_text(record["system"], "the system prompt")})
    if not dialect.has_template:
        raise DataError("messages need a chat template, and the model has none: give its folder as --tokenizer")
    return list(_chat(place, messages, dialect, most))


def _messages(given: Any) -> list[Message]:
    if not given or not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        raise DataError('messages are a list of objects, each with a "role" and a "content"')
    messages = []
    for number, each in enumerate(given, 1):
        role = checked_text(each.get("role", each.get("from")), f"the role of message {number}").lower()
        if role not in _ROLES or each.get("tool_calls") or each.get("function_call"):
            what = "calls a tool: write the call as its content" if role in _ROLES else f"has the unknown role {role!r}"
            raise DataError(f"message {number} {what}")
        content = each.get("content", each.get("value"))
        parts = (
            [p.get("text") if isinstance(p, dict) else p for p in content] if isinstance(content, list) else [content]
        )
        text = "".join(checked_text(part, f"the content of message {number}") for part in parts)
        messages.append({"role": _ROLES[role], "content": text, "weight": each.get("weight", 1)})
    return messages


def _chat(place: str, messages: Sequence[Message], dialect: Dialect, most: int) -> Iterator[Tokens]:
    """Prompts and answers are tokenized apart, as a runtime meets them.

    Some templates show earlier answers otherwise than as they were given. Each answer is then a sequence of its own.
    """
    turns = [
        n for n, message in enumerate(messages) if message["role"] == "assistant" and n and message.get("weight") != 0
    ]
    if not turns:
        raise DataError('no message after the first has the role "assistant", so there is nothing to learn')
    parts: list[tuple[list[int], int]] = []
    written = ""
    for turn in turns:
        prompt, whole = dialect.rendered(messages[:turn], True), dialect.rendered(messages[: turn + 1], False)
        content = messages[turn]["content"].strip()
        start = len(prompt)
        if not whole.startswith(prompt):
            start = (
                dialect.rendered([*messages[:turn], {**messages[turn], "content": f"0{_MARK}"}], False).find(_MARK) - 1
            )
        if start < 0 or (found := whole.find(content, start)) < 0:
            raise DataError(f"the model's chat template does not show message {turn + 1} as it is")
        if parts and not prompt.startswith(written):
            yield _joined(place, parts)
            parts = []
        parts.append((dialect.tokenizer.encode(prompt[len(written) :]) if parts else dialect.opening(prompt), 0))
        parts.append(dialect.answer(whole[start : found + len(content)], whole[found + len(content) :]))
        written = prompt + whole[start:]
        if sum(len(ids) for ids, _ in parts) > most + 1 and turn != turns[-1]:
            break
    yield _joined(place, parts)


def _joined(place: str, parts: Sequence[tuple[list[int], int]]) -> Tokens:
    """Each part has its ids, and how many of the first of them are scored."""
    ids = np.array([number for own, _ in parts for number in own], np.int64)
    is_scored = np.concatenate([np.arange(len(own)) < scored for own, scored in parts])
    is_scored[:1] = False
    if not is_scored.any():
        raise DataError("it has no answer to learn")
    end = np.flatnonzero(is_scored)[-1] + 1
    return Tokens(place, ids[:end], is_scored[:end])


def _document(place: str, text: str, dialect: Dialect) -> list[Tokens]:
    if not text.strip():
        return []
    pieces, start = [], 0
    while start < len(text):
        line = text.rfind("\n", start + _PIECE // 2, start + _PIECE) + 1  # no token is likely to span a line's start
        end = line if line and start + _PIECE < len(text) else start + _PIECE
        pieces.append(np.array((dialect.tokenizer.encode if start else dialect.opening)(text[start:end]), np.int64))
        start = end
    ids = np.concatenate([*pieces, np.array(dialect.stops[:1], np.int64)])
    return [Tokens(place, ids, np.arange(len(ids)) > 0, True)] if len(ids) > 1 else []


def fitted(sequences: Sequence[Tokens], length: int, start: int | None) -> list[Tokens]:
    """For a model that takes `length` tokens: documents are cut into windows, and a longer chat loses its end."""
    found, shortened, lost = list[Tokens](), list[str](), list[str]()
    for each in sequences:
        if each.is_document and len(each.ids) > length + 1:
            found += _windows(each, length, start)
        elif not each.is_scored[: length + 1].any():
            lost.append(each.name)
        else:
            shortened += [each.name] * (len(each.ids) > length + 1)
            found.append(each._replace(ids=each.ids[: length + 1], is_scored=each.is_scored[: length + 1]))
    if not found:
        raise DataError(f"every prompt is longer than the {length} tokens of a sequence")
    for names, fate in (
        (shortened, "lose the end of their answers"),
        (lost, "are left out, for the length of their prompts"),
    ):
        if names:
            _log.warning(
                f"with {length} tokens, {len(names):,} of {len(sequences):,} examples {fate}; first {names[0]}"
            )
    return found


def _windows(document: Tokens, length: int, start: int | None) -> Iterator[Tokens]:
    """Every token is scored once. A model that knows a start token needs it in each window."""
    lead = np.array([start] if start is not None and length > 1 else [], np.int64)
    for first in range(1, len(document.ids), length):
        ids = document.ids[first - 1 : first + length].copy()
        ids[: len(lead)] = lead
        yield Tokens(f"{document.name}, from token {first}", ids, np.arange(len(ids)) > 0, True)


def as_dataset(sequences: Sequence[Tokens], length: int) -> Dataset:
    """The target of each position is the next token. Padding comes last, where causal attention never sees it."""

    def read(rows: np.ndarray, of_targets: bool) -> np.ndarray:
        batch = np.full((len(rows), length), UNSCORED if of_targets else 0, np.int32)
        for row, (_, ids, is_scored, _) in zip(batch, map(sequences.__getitem__, rows.tolist()), strict=True):
            row[: len(ids) - 1] = np.where(is_scored, ids, UNSCORED)[1:] if of_targets else ids[:-1]
        return batch

    shape = len(sequences), length
    x, y = (LazyArray(shape, partial(read, of_targets=side), np.int32) for side in (False, True))
    return Dataset(x, y, names=[each.name for each in sequences])
