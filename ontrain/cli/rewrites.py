"""The options that rewrite a model for training: from scratch, or with adapters."""

from __future__ import annotations

import argparse

import ontrain
from ontrain.cli.arguments import count, several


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
    add_adapters(parser)


def add_adapters(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("adapters").add_argument
    add("--lora", type=count, metavar="RANK", help="train low-rank adapters, and leave the layers as they are")
    add("--lora-alpha", type=float, metavar="X", help="their update counts X / RANK times (default: 16)")
    add("--lora-targets", **several("TARGET"), help="q, k, v, o, attention, mlp, all, or patterns of layers' names")


def with_adapters(args: argparse.Namespace, model: ontrain.Model) -> ontrain.Model:
    options = {name: value for name in ("alpha", "targets") if (value := vars(args)[f"lora_{name}"]) is not None}
    if options and not args.lora:
        raise ontrain.OptionError(f"--lora-{next(iter(options))} needs --lora")
    return model.with_lora(args.lora, **options) if args.lora else model


def rewritten(args: argparse.Namespace, model: ontrain.Model) -> ontrain.Model:
    model = model.reinitialized(args.seed) if args.reinitialize else model
    model = model.with_batch_norm(args.batch_norm) if args.batch_norm else model
    return with_adapters(args, model if args.dropout is None else model.with_dropout(args.dropout))


def given_options(args: argparse.Namespace) -> list[str]:
    names = ("reinitialize", "batch_norm", "dropout", "lora")
    return [f"--{name.replace('_', '-')}" for name in names if vars(args)[name]]
