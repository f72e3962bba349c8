"""Text: with a class for each, for a classifier or an encoder; or as sequences, for a language model."""

import contextlib
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._arithmetic import round_up
from ontrain._options import integer
from ontrain._text import name_key
from ontrain.data.classes import named_classes
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.groups import numbered_groups
from ontrain.data.lazy import LazyArray, spread
from ontrain.data.readers.folders import files_in, part_places
from ontrain.data.readers.opening import FilePath, reading
from ontrain.data.readers.spool import ragged
from ontrain.data.readers.text.dialect import Dialect
from ontrain.data.readers.text.encoding import IDS, MASK, Encoder, encoder_for, roles_of
from ontrain.data.readers.text.labelled import SUFFIXES, has_words, labelled_texts
from ontrain.data.readers.text.sequences import as_dataset, fitted, read_sequences
from ontrain.errors import DataError, Error, OptionError
from ontrain.formats.packed import task_metadata
from ontrain.graph import Port
from ontrain.model.adapting.shortening import Shortened
from ontrain.model.model import Model
from ontrain.passes.attention import projections
from ontrain.tasks.classes import Classes, check_arguments, numbered_for
from ontrain.tasks.fine_tuning.heads import with_head
from ontrain.tasks.fine_tuning.judging import Predicting, as_deployed
from ontrain.tasks.fine_tuning.pace import Pace
from ontrain.tasks.fine_tuning.task import HELD_PARTS, Options, Task
from ontrain.tasks.language.models import extent_of, table_rows

_log = logging.getLogger("ontrain")

_TABLES = {".csv", ".tsv", ".json", ".jsonl"}
_COVERED = 0.95  # of the texts, by the length that trains
_SEEN = 16_000  # texts, over the epochs of an encoder's adapters
_SHOWN = 80  # characters of a text, in its name


def read_text(
    path: FilePath,
    model: Model,
    *,
    tokenizer: FilePath | None = None,
    target_column: str | int | None = None,
    classes: Classes = "model",
) -> Dataset:
    """Texts with a class each, from a table, JSON Lines or a folder for each class. `classes` is as for `read_images`.

    For a model `for_sequences` it reads chats, pairs or plain text: `y` has each next token, or -100 where that is not
    to be learned. `tokenizer` names a tokenizer.json, a SentencePiece model, a vocab.txt or their folder.
    """
    check_arguments(model, classes)
    if (extent := extent_of(model)) is None:
        with reading(path):
            texts = _Texts(Path(path), model, encoder_for(model.source.metadata(), tokenizer), target_column)
        return numbered_for(texts.for_model(model), model, classes)
    if not extent.is_fixed:
        raise OptionError("read_text needs a language model that takes whole sequences, as for_sequences gives")
    dialect = Dialect.of(model.source.bundle, tokenizer)
    sequences = read_sequences(path, dialect, extent.vocabulary, extent.longest)
    return as_dataset(fitted(sequences, extent.longest, dialect.start), extent.longest)


class _Texts:
    """Their ids, with no padding."""

    def __init__(self, path: Path, model: Model, encoder: Encoder, target: Any) -> None:
        model.network.check_static()
        self._roles, self._encoder = roles_of(model.inputs, model.source.metadata()), encoder
        longest, vocabulary = math.prod(model.inputs[0].shape), max(table_rows(model), default=0)
        self._names, labels, keys, cut = list[str](), list[str](), list[int](), list[str]()

        def encoded(place: str, text: str, label: str) -> np.ndarray:
            if (ids := np.array(encoder.encode(text), np.int64)).max(initial=0) >= vocabulary:
                raise DataError(
                    f"{path}, {place}: the tokenizer gives the id {ids.max(initial=0)}, and the model has "
                    f"{vocabulary:,} tokens. Is it this model's tokenizer?"
                )
            self._names.append(f"{place}: {' '.join(text[:_SHOWN].split())}")
            labels.append(label)
            keys.append(hash(name_key(text)))
            cut.extend([place] * (len(ids) > longest))
            return encoder.cut(ids, longest)

        self.ids = ragged((encoded(*row) for row in labelled_texts(path, target)), np.int32)
        if not self.ids:
            raise DataError(f"{path} holds no texts")
        if cut:
            _log.info(f"texts of over {longest} tokens lose their ends: {len(cut):,}, such as {cut[0]}")
        self._y, self._classes = named_classes(labels, (), lambda n: f"{path}, {self._names[n].partition(':')[0]}")
        self.groups = numbered_groups(keys)

    def for_model(self, model: Model) -> Dataset:
        length = math.prod(model.inputs[0].shape)

        def array(role: str, port: Port) -> LazyArray:
            def read(rows: np.ndarray) -> np.ndarray:
                batch = np.full((len(rows), length), self._encoder.padding * (role == IDS), np.int32)
                for cells, row in zip(batch, rows.tolist(), strict=True):
                    ids = self._encoder.cut(self.ids[row], length)
                    cells[: len(ids)] = ids if role == IDS else role == MASK
                return batch

            return LazyArray((len(self.ids), *port.shape), read, np.int32)

        x = list(map(array, self._roles, model.inputs))
        return Dataset(x if len(x) > 1 else x[0], self._y, self._classes, names=self._names)


class _ByLength:
    """Runs each text at the file's own length only if it needs that."""

    def __init__(self, whole: Model, length: int, **options: Any) -> None:
        self._length, self._mask = length, roles_of(whole.inputs, whole.source.metadata()).index(MASK)
        self._whole = as_deployed(whole, **options)
        self._short = as_deployed(whole.rewritten(Shortened(length)), **options)

    def predict(self, x: Any) -> Any:
        answers = np.empty((len(x[0]), *self._whole.model.outputs[0].shape), np.float32)
        for start in range(0, len(answers), 1024):
            batch, own = [each[start : start + 1024] for each in x], answers[start : start + 1024]
            is_long = batch[self._mask][:, self._length :].any(1)
            for rows, trainer in ((is_long, self._whole), (~is_long, self._short)):
                if rows.any():
                    own[rows] = trainer.predict([each[rows, : trainer.model.inputs[0].shape[0]] for each in batch])
        return answers


class TextTask(Task):
    name, kinship, pace = "text", "that say the same", Pace(6e-2)

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        takes_ids = all(port.dtype.startswith("int") and port.quantization is None for port in model.inputs)
        if not (takes_ids and table_rows(model)):
            return False
        if path.is_dir():
            return any(files_in(path, SUFFIXES | _TABLES))
        return has_words(path)

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "tokenizer", "target_column", "length")
        encoder, target = encoder_for(model.source.metadata(), options.tokenizer), options.target_column
        target = target[0] if isinstance(target, list | tuple) and len(target) == 1 else target
        parts = {}
        for name, place in part_places(path, _TABLES).items():
            try:
                parts[name] = _Texts(place, model, encoder, target)
            except OptionError:  # as a competition's test part
                if name == "train" or target is not None:
                    raise
                options.say(f"{place} has no classes, and is left out")
        texts, roles = parts["train"], roles_of(model.inputs, model.source.metadata())
        model, data = with_head(model, texts.for_model(model), options)
        held = [
            numbered_for(parts[n].for_model(model), model, data.classes or ()) if n in parts else None
            for n in HELD_PARTS
        ]
        if options.tokenizer and len(roles) == 3 and encoder.word_pieces and options.new_head is not False:
            model = model.described(lambda metadata: task_metadata.describe_bert(metadata, roles, encoder.word_pieces))
        return cls(_shortened(model, texts, options) if MASK in roles else model, data, held[0], held[1], texts.groups)

    def for_training(self, data: Dataset) -> Dataset:
        return replace(data, x=_cut(data.x, self.model))

    def for_tuning(self) -> Task:
        """An encoder has too many weights to move them all, and int8 would round the moves away."""
        if projections(self.model.network.graph) and not self.model.network.adapters:
            return replace(self, model=self.model.with_lora(targets="attention"))
        return self

    def deep_epochs(self, samples: int) -> int:
        return min(max(round(_SEEN / samples), 1), 20) if self.model.network.adapters else super().deep_epochs(samples)

    def deployed(self, written: Model, **options: Any) -> Predicting:
        if self.model.network.has_other_inputs:
            return _ByLength(written, self.model.inputs[0].shape[0], **options)
        return super().deployed(written, **options)

    def input_meaning(self, port: Port) -> str:
        role = roles_of(self.model.inputs, self.model.source.metadata())[
            [p.name for p in self.model.inputs].index(port.name)
        ]
        return {IDS: "the tokenizer's ids, and then padding", MASK: "1 for each token, and then 0"}.get(role, "zeros")


def _cut(x: Any, model: Model) -> Any:
    if not model.network.has_other_inputs:
        return x
    (length,) = model.inputs[0].shape

    def start(array: Any) -> LazyArray:
        return LazyArray((len(array), length), lambda rows: array[rows][:, :length], array.dtype)

    return list(map(start, x))


def _shortened(model: Model, texts: _Texts, options: Options) -> Model:
    """For the length that most texts have at most, if the model then answers as before."""
    lengths, whole = np.array(list(map(len, texts.ids))), model.inputs[0].shape
    length = (
        round_up(int(np.quantile(lengths, _COVERED)), 8)
        if options.length is None
        else integer("length", options.length)
    )
    rows = np.flatnonzero(lengths <= length)
    if len(whole) != 1 or length >= whole[0] or not len(rows) or model.network.is_quantized:
        return model
    x = [each[rows[spread(len(rows), 4)]] for each in as_list(texts.for_model(model).x)]
    wanted = as_deployed(model).predict(x)
    with contextlib.suppress(Error):  # another axis is as long as the tokens'
        short = model.rewritten(Shortened(length))
        got = as_deployed(short).predict([each[:, :length] for each in x])
        if got.shape == wanted.shape and np.abs(got - wanted).max() <= 1e-3 * np.ptp(wanted):
            share = len(rows) / len(lengths)
            options.say(f"training on {length} of the file's {whole[0]} tokens, enough for {share:.0%} of the texts")
            return short
    return model
