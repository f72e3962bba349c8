"""A file of text, as a model takes it."""

from ontrain.data.dataset import Dataset
from ontrain.data.readers.opening import FilePath
from ontrain.data.readers.text.dialect import Dialect
from ontrain.data.readers.text.sequences import as_dataset, fitted, read_sequences
from ontrain.errors import OptionError
from ontrain.model.model import Model
from ontrain.tasks.classes import check_arguments
from ontrain.tasks.language.models import extent_of


def read_text(path: FilePath, model: Model, *, tokenizer: FilePath | None = None) -> Dataset:
    """Plain text, or JSON Lines of chats, of prompts with completions or of texts, for a model `for_sequences`.

    `x` has token ids, and `y` each next token, or -100 where that is not to be learned: give the loss
    `ignore_class=-100`. `tokenizer` names a tokenizer.json, a SentencePiece model or their folder.
    """
    check_arguments(model, "model")
    if (extent := extent_of(model)) is None or not extent.is_fixed:
        raise OptionError("read_text needs a language model that takes whole sequences, as for_sequences gives")
    dialect = Dialect.of(model.source.bundle, tokenizer)
    sequences = read_sequences(path, dialect, extent.vocabulary, extent.longest)
    return as_dataset(fitted(sequences, extent.longest, dialect.start), extent.longest)
