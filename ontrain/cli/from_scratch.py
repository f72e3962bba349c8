"""The options that rewrite a model for training from scratch."""

from __future__ import annotations

import argparse

import ontrain
from ontrain.cli.arguments import count


def add_rewrites(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("from scratch").add_argument
    add("--reinitialize", action="store_true", help="draw the layers' weights anew, by --seed")
    add(
        "--batch-norm",
        nargs="?",
        type=count,
        const=8,
        metavar="GROUP",
        help="add batch norm to the hidden layers, over groups of so many samples (default: 8)",
    )
    add("--dropout", type=float, metavar="SHARE", help="drop this share before the head and later dense layers")


def rewritten(args: argparse.Namespace, model: ontrain.Model) -> ontrain.Model:
    model = model.reinitialized(args.seed) if args.reinitialize else model
    model = model.with_batch_norm(args.batch_norm) if args.batch_norm else model
    return model if args.dropout is None else model.with_dropout(args.dropout)


def given_options(args: argparse.Namespace) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in ("reinitialize", "batch_norm", "dropout") if vars(args)[name]]
