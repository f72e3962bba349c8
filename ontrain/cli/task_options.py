"""The data of a task that has a reader of its own: sounds, boxes, masks, text or logs."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

import ontrain
from ontrain.cli.arguments import count
from ontrain.cli.data_options import input_range

if TYPE_CHECKING:
    from ontrain.tasks.fine_tuning.task import Say, Task

NAMES = ("task", "tokenizer", "features", "sample_rate")
_FOR_OTHER_DATA = (
    "targets",
    "labels",
    "sample_weight",
    "input_codes",
    "keep",
    "calibration",
    "rotate",
    "header",
    "decimal",
    "encoding",
    "confusion_matrix",
    "pair_by_position",
)
_FOR_NO_SEQUENCES = ("features", "sample_rate", "input_range", "target_column", "input_columns")


def add_task(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the task").add_argument
    add("--task", metavar="NAME", help="photos, table, sounds, boxes, masks, text or logs (default: found out)")
    add("--tokenizer", metavar="PATH", help="a tokenizer.json, a SentencePiece model, a vocab.txt or their folder")
    add(
        "--features", metavar="KIND", help="of a sound: waveform, micro, logmel or mfcc, as in logmel:window=25,step=10"
    )
    add("--sample-rate", type=count, metavar="HZ", help="of the model's sound (default: the file's, or 16000)")


def read_sequences(args: argparse.Namespace, model: ontrain.Model, path: str) -> ontrain.Dataset | None:
    """None unless this is text for a language model."""
    if args.targets or Path(path).suffix.lower() not in (".txt", ".md", ".json", ".jsonl", ".ndjson"):
        return None
    from ontrain.tasks.language.models import extent_of

    if (extent := extent_of(model)) is None:
        return None
    if not extent.is_fixed:
        raise ontrain.OptionError("a language model needs --length, the tokens of a sequence")
    _refuse(args, (*_FOR_OTHER_DATA, *_FOR_NO_SEQUENCES), "a language model")
    return ontrain.read_text(path, model, tokenizer=args.tokenizer)


def read_task(args: argparse.Namespace, model: ontrain.Model, path: str, new_head: bool, say: Say) -> Task | None:
    """None for photos, tables and arrays, which `data_options` reads."""
    given = vars(args)
    may_be = len(args.inputs) == 1 and not args.targets and os.path.exists(path)
    kind = _kind(model, path, args.task) if may_be or args.task else None
    if kind is None:
        _refuse(args, NAMES[1:], "this data")
        return None
    from ontrain.tasks.fine_tuning.task import Options

    _refuse(args, _FOR_OTHER_DATA, f"the task {kind.name!r}")
    say(f"the task is {kind.name}")
    names = ("target_column", "input_columns", *NAMES[1:])
    return kind.read(
        model, Path(path), Options(say, new_head, input_range(args.input_range), **{n: given[n] for n in names})
    )


def _refuse(args: argparse.Namespace, names: tuple[str, ...], subject: str) -> None:
    if idle := [name for name in names if vars(args).get(name) not in (None, False)]:
        raise ontrain.OptionError(f"--{idle[0].replace('_', '-')} does not apply to {subject}")


def _kind(model: ontrain.Model, path: str, name: str | None) -> type[Task] | None:
    if (
        name is None
        and not os.path.isdir(path)
        and Path(path).suffix.lower() not in (".csv", ".tsv", ".txt", ".json", ".jsonl")
    ):
        return None
    from ontrain.tasks.choosing import PARTICULAR, task_for

    kind = task_for(model, path, name)
    return kind if kind in PARTICULAR else None
