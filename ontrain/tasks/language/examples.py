"""The examples that a language model learns from, and those that it is judged on."""

import numpy as np

from ontrain._arithmetic import round_up
from ontrain._options import integer
from ontrain._startup import frozen
from ontrain.data.groups import in_first_groups, numbered_groups
from ontrain.data.readers.opening import FilePath
from ontrain.data.readers.text.dialect import Dialect
from ontrain.data.readers.text.sequences import Tokens, fitted, read_sequences
from ontrain.errors import DataError
from ontrain.tasks.language.models import Extent

_LONGEST, _WINDOW = 1024, 128  # unless a length is given
_HELD_SHARE, _MOST_HELD = 0.1, 64


@frozen
class Examples:
    length: int
    training: list[Tokens]
    held_out: list[Tokens]


def read_examples(path: FilePath, dialect: Dialect, extent: Extent, length: int | None, seed: int) -> Examples:
    """By default a sequence is as long as the longest chat, so that none is cut."""
    length = None if length is None else integer("length", length)
    most = length or (extent.longest if extent.is_fixed else min(extent.longest, _LONGEST))
    sequences = read_sequences(path, dialect, extent.vocabulary, most)
    if length is None:
        needed = max(min(len(each.ids) - 1, _WINDOW if each.is_document else most) for each in sequences)
        length = most if extent.is_fixed else min(round_up(needed, 8), most)
    sequences = fitted(sequences, length, dialect.start)
    is_held = _held_out(sequences, seed)
    parts = ([each for each, held in zip(sequences, is_held, strict=True) if held == side] for side in (False, True))
    return Examples(length, *parts)


def _held_out(sequences: list[Tokens], seed: int) -> np.ndarray:
    """Examples with the same prompts stay on one side. Of plain text, whose neighbours are alike, the end goes."""
    keys = ((each.ids if each.is_document else each.ids[~each.is_scored]).tobytes() for each in sequences)
    groups = numbered_groups(keys)
    if (kinds := int(groups.max()) + 1) < 2:
        raise DataError("nothing can be held out: fine-tuning needs two different prompts, or more text")
    is_plain = all(each.is_document for each in sequences)
    order = np.arange(kinds)[::-1] if is_plain else np.random.default_rng(seed).permutation(kinds)
    quota = min(_HELD_SHARE * len(sequences), _MOST_HELD)
    sizes = np.bincount(groups)
    return in_first_groups(groups, order[sizes[order] <= max(quota, sizes.min())], quota)
