"""The options that shape a run: its length, the course of its learning rate, and what it keeps."""

from __future__ import annotations

import argparse
import math
from typing import Any

import ontrain
from ontrain.cli.arguments import count, named_number, several

_EPOCHS = 10
_NEEDS_SCHEDULE = {
    "warmup_steps": ("constant", "step", "cosine"),
    "decay_steps": ("step", "cosine"),
    "decay_rate": ("step", "plateau"),
    "min_learning_rate": ("cosine", "plateau"),
    "plateau_patience": ("plateau",),
}


def add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--epochs", type=count, metavar="N", help=f"passes over the data (default: {_EPOCHS})")
    add("--steps-per-epoch", type=count, metavar="N", help="end an epoch after this many steps")
    add("--no-shuffle", action="store_true", help="take the samples in the files' order")
    add("--class-weight", **several("CLASS=WEIGHT"), help="weights by class name or number, or the word balanced")
    add("--sample-weight", metavar="FILE", help="a weight for each sample: an array, or a table with ids")
    add("--mixup", type=float, default=0.0, metavar="ALPHA", help="blend pairs of samples, such as by 0.2")
    add("--no-prefetch", action="store_true", help="do not read the next batch while this one trains")
    add("--no-cache-frozen", action="store_true", help="run frozen layers again in every epoch")

    add = parser.add_argument_group("validation").add_argument
    add("--validation-split", type=float, default=0.0, metavar="SHARE", help="hold out this share of every class")
    add("--validation-inputs", **several("FILE"), help="validate on these, read as --inputs are")
    add("--validation-targets", **several("FILE"), help="their targets")
    add("--validation-steps", type=count, metavar="N", help="validate on this many batches only")
    add("--early-stopping", type=int, metavar="N", help="stop after N epochs with no gain, and keep the best weights")
    add("--keep-best", action="store_true", help="end with the weights of the best epoch")
    add("--monitor", metavar="FIGURE", help="what best means (default: val_loss, or loss with no validation)")
    add("--min-delta", type=float, metavar="X", help="the least gain that counts for early stopping")

    add = parser.add_argument_group("learning rate").add_argument
    add("--schedule", choices=("constant", "step", "cosine", "plateau"), default="constant", help="(default: constant)")
    add("--warmup-steps", type=int, metavar="N", help="rise from 0 over this many steps")
    add("--decay-steps", type=count, metavar="N", help="(default: the whole run for cosine, a third of it for step)")
    add("--decay-rate", type=float, metavar="X", help="the factor of each drop, for step and plateau (default: 0.1)")
    add("--min-learning-rate", type=float, metavar="X", help="the floor, for cosine and plateau (default: 0)")
    add("--plateau-patience", type=int, metavar="N", help="epochs with no gain before a drop (default: 3)")

    add = parser.add_argument_group("checkpoints and history").add_argument
    add("--checkpoint", metavar="FILE", help="written after every epoch, and on Ctrl-C or SIGTERM")
    add("--checkpoint-every", type=count, metavar="N", help="also write it every N steps")
    add("--resume", action="store_true", help="carry on from the checkpoint, if it exists, up to --epochs in all")
    add("--initial-weights", metavar="FILE", help="start a new run from the weights in this checkpoint")
    add("--history", **several("FILE"), default=[], help="each epoch's figures: .csv, .json, or a .png, .svg or .pdf")


def check(args: argparse.Namespace) -> None:
    """Refuse options that would be ignored."""
    for name, schedules in _NEEDS_SCHEDULE.items():
        if getattr(args, name) is not None and args.schedule not in schedules:
            raise ontrain.OptionError(f"--{name.replace('_', '-')} needs --schedule {' or '.join(schedules)}")
    if (args.resume or args.checkpoint_every) and not args.checkpoint:
        raise ontrain.OptionError("--resume and --checkpoint-every need --checkpoint FILE")
    if args.validation_targets and not args.validation_inputs:
        raise ontrain.OptionError("--validation-targets needs --validation-inputs")
    if args.validation_split and args.validation_inputs:
        raise ontrain.OptionError("give --validation-split or --validation-inputs, not both")
    if not 0 <= args.validation_split < 1:
        raise ontrain.OptionError(f"--validation-split is a share, from 0 to below 1, not {args.validation_split}")
    if args.monitor and not (args.early_stopping is not None or args.keep_best or args.schedule == "plateau"):
        raise ontrain.OptionError("--monitor needs --early-stopping, --keep-best or --schedule plateau")
    if args.min_delta is not None and args.early_stopping is None:
        raise ontrain.OptionError("--min-delta needs --early-stopping")
    if args.validation_steps and not (args.validation_split or args.validation_inputs):
        raise ontrain.OptionError("--validation-steps needs --validation-split or --validation-inputs")


def stated(args: argparse.Namespace) -> list[str]:
    """The flags that a resumed run must give again, and whose absence `fit` cannot see for itself."""
    given = [
        name
        for name in (*_NEEDS_SCHEDULE, "early_stopping", "monitor", "min_delta", "crop")
        if vars(args)[name] is not None
    ]
    given += [name for name in ("flip", "rotate", "colour") if vars(args)[name]]
    given += ["keep_best"] * args.keep_best + ["schedule"] * (args.schedule != "constant")
    given += ["epochs"] * (args.epochs is not None and (args.resume or args.epochs > _EPOCHS))
    return ["--" + name.replace("_", "-") for name in given]


def rate_schedule(args: argparse.Namespace, rate: float, samples: int, batch_size: int) -> Any:
    """The learning rate for a run over this many samples: a number, or a function of the step."""
    warmup = args.warmup_steps or 0
    steps_per_epoch = args.steps_per_epoch or math.ceil((samples - round(samples * args.validation_split)) / batch_size)
    steps = max((args.epochs or _EPOCHS) * steps_per_epoch - warmup, 1)
    if args.learning_rate is not None and (args.min_learning_rate or 0.0) > args.learning_rate:
        raise ontrain.OptionError(f"--min-learning-rate is above the learning rate, {args.learning_rate:g}")
    if args.schedule == "cosine":
        floor = min(args.min_learning_rate or 0.0, rate)  # a rate that was found may be lower
        return ontrain.CosineDecay(rate, args.decay_steps or steps, floor and floor / rate, warmup_steps=warmup)
    if args.schedule == "step":
        return ontrain.StepDecay(rate, args.decay_steps or math.ceil(steps / 3), _drop(args), warmup_steps=warmup)
    return ontrain.ConstantRate(rate, warmup_steps=warmup) if warmup else rate


def _drop(args: argparse.Namespace) -> float:
    return 0.1 if args.decay_rate is None else args.decay_rate


def fit_arguments(args: argparse.Namespace, data: ontrain.Dataset) -> dict[str, Any]:
    """The keyword arguments of `Trainer.fit`, apart from the data and the display."""
    same = ("steps_per_epoch", "validation_split", "validation_steps", "checkpoint", "checkpoint_every")
    return {name: getattr(args, name) for name in (*same, "resume", "mixup")} | {
        "epochs": args.epochs or _EPOCHS,
        "shuffle": not args.no_shuffle,
        "prefetch": not args.no_prefetch,
        "cache_frozen": not args.no_cache_frozen,
        "class_weight": class_weight(args, data),
        "sample_weight": data.sample_weight,
        "callbacks": _callbacks(args),
    }


def _callbacks(args: argparse.Namespace) -> list[ontrain.Callback]:
    callbacks: list[ontrain.Callback] = []
    if args.schedule == "plateau":
        patience = 3 if args.plateau_patience is None else args.plateau_patience
        floor = args.min_learning_rate or 0.0
        callbacks.append(ontrain.ReduceLROnPlateau(args.monitor, factor=_drop(args), patience=patience, min_lr=floor))
    if args.early_stopping is not None:
        patience, delta = args.early_stopping, args.min_delta or 0.0
        callbacks.append(ontrain.EarlyStopping(args.monitor, patience=patience, min_delta=delta))
    if args.keep_best or args.early_stopping is not None:
        callbacks.append(ontrain.KeepBest(args.monitor))
    return callbacks + [ontrain.HistoryLogger(path) for path in args.history]


def class_weight(args: argparse.Namespace, data: ontrain.Dataset) -> Any:
    texts, classes = args.class_weight, list(data.classes or ())
    if not texts or texts == ["balanced"]:
        return texts and "balanced"
    try:
        pairs = list(map(named_number, texts))
    except argparse.ArgumentTypeError as problem:
        raise ontrain.OptionError(f"--class-weight: {problem}") from None
    return {
        classes.index(name) if name in classes else int(name) if name.removeprefix("-").isdecimal() else name: weight
        for name, weight in pairs
    }
