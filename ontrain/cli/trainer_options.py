"""The options that become a Trainer's arguments."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import ontrain
from ontrain.cli import rewrites
from ontrain.cli.arguments import count, load_model, named_number, several
from ontrain.cli.data_options import has_class_numbers

if TYPE_CHECKING:
    from ontrain.graph import Port

# Each is a field of some losses or optimizers, and an option of the same name; a type of None makes a switch.
_LOSS_FIELDS = {
    "reduction": (str, "sum_over_batch_size (the default) or sum"),
    "from_logits": (None, "whether a cross-entropy's input is logits (default: found from the model)"),
    "label_smoothing": (float, "for cross-entropies, from 0 to 1"),
    "ignore_class": (int, "for cross-entropies: a label, such as 255, that marks targets to leave out"),
    "delta": (float, "where Huber's loss turns linear"),
    "alpha": (float, "the scale of a focal loss"),
    "gamma": (float, "the exponent of a focal loss"),
    "apply_class_balancing": (None, "whether binary focal loss weights classes by alpha"),
}
_OPTIMIZER_FIELDS = {
    "momentum": (float, "for sgd and rmsprop"),
    "nesterov": (None, "for sgd with momentum"),
    "beta_1": (float, "for adam and adamw"),
    "beta_2": (float, "for adam and adamw"),
    "amsgrad": (None, "for adam and adamw"),
    "rho": (float, "for rmsprop and adadelta"),
    "centered": (None, "for rmsprop"),
    "epsilon": (float, "for all but sgd"),
    "weight_decay": (float, "shrink the weights by this times the rate in each step"),
    "clipnorm": (float, "the largest norm of each weight's gradient"),
    "global_clipnorm": (float, "the largest norm of all gradients together"),
    "clipvalue": (float, "the largest size of each cell of a gradient"),
    "use_ema": (None, "end with a moving average of the weights"),
    "ema_momentum": (float, "the share of that average which a step keeps (default: 0.99)"),
    "ema_overwrite_frequency": (int, "also go on from that average every N steps"),
}
# A field that does nothing without another, where a loss or an optimizer has both.
_NEEDS = {
    "nesterov": "momentum",
    "alpha": "apply_class_balancing",
    "ema_momentum": "use_ema",
    "ema_overwrite_frequency": "use_ema",
}
_EXECUTION = ("batch_size", "threads", "parallel", "memory_budget", "planner")
_PLAIN = ("learning_rate", "metrics", "seed", *_EXECUTION)
_LOSS_OPTIONS = ("loss", "loss_weights", "metrics", *_LOSS_FIELDS)
FROM_DATA = 0  # --new-head with no number


def add_loss(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("loss")
    add = group.add_argument
    add(
        "--loss",
        **several("[OUTPUT=]LOSS"),
        help="categorical_crossentropy, binary_crossentropy, mse, mae, huber, categorical_focal_crossentropy or "
        "binary_focal_crossentropy (default: as suits the model); naming outputs leaves the others out",
    )
    add("--loss-weights", type=named_number, **several("OUTPUT=WEIGHT"), help="each output's share of the loss")
    add("--metrics", **several("METRIC"), help="accuracy, top_K_accuracy, auc, mae or mse")
    _add_fields(group, _LOSS_FIELDS)


def add_execution(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("speed and memory").add_argument
    add("--batch-size", type=count, metavar="N", help="samples in a step (default: the file's, or 32)")
    add("--threads", type=count, metavar="N", help="(default: the cores that this process may use)")
    add("--parallel", choices=("auto", "samples", "operators"), help="what the threads share out (default: auto)")
    add("--memory-budget", metavar="SIZE", help="the most tensor memory to use, such as 80MiB")
    add("--planner", metavar="NAME", help="bump, first_fit or wic (default: the smallest plan)")


def add_training(parser: argparse.ArgumentParser, finds_rate: bool = True) -> None:
    """Every option of a Trainer, and of a new head."""
    add = parser.add_argument_group("what trains").add_argument
    add(
        "--new-head",
        nargs="?",
        type=count,
        const=FROM_DATA,
        metavar="N",
        help="replace the last layer by one for the data's classes, or for N classes, and train only that",
    )
    add("--keep", nargs="*", metavar="CLASS", help="start the head from these old classes, or those of the same name")
    add(
        "--trainable",
        **several("WHAT"),
        help="layers (the default), all, bias, none, a number of last layers, or patterns of weight names",
    )
    add(
        "--layer-rates",
        type=named_number,
        **several("PATTERN=SHARE"),
        help="give these weights a share of the learning rate, from 0 to 1",
    )
    add("--quantization-aware", action="store_true", help="round in the forward pass, as the quantized file will")
    add("--no-keep-zeros", dest="keep_zeros", action="store_false", help="let training fill in pruned layers")
    rewrites.add_rewrites(parser)
    add_loss(parser)
    group = parser.add_argument_group("optimizer")
    add = group.add_argument
    add("--optimizer", metavar="NAME", help="sgd, adam, adamw, rmsprop or adadelta (default: the file's, or adam)")
    otherwise = "the resumed run's, or found by trial" if finds_rate else "the optimizer's own"
    add("--learning-rate", type=float, metavar="X", help=f"(default: the file's, or {otherwise})")
    _add_fields(group, _OPTIMIZER_FIELDS)
    add("--seed", type=int, default=0, metavar="N", help="for shuffling, splitting, flips and crops (default: 0)")
    add_execution(parser)


def _add_fields(group: argparse._ArgumentGroup, fields: dict[str, tuple[Any, str]]) -> None:
    for name, (kind, text) in fields.items():
        if kind is None:
            group.add_argument(_flag(name), action=argparse.BooleanOptionalAction, help=text)
        else:
            group.add_argument(_flag(name), type=kind, metavar={float: "X", int: "N"}.get(kind, "NAME"), help=text)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def load_without_data(args: argparse.Namespace) -> ontrain.Model:
    """The model with its new head, for a command that reads no data to count classes in."""
    if args.new_head == FROM_DATA:
        raise ontrain.OptionError("there is no data to count classes in: give their number, as in --new-head 10")
    if args.keep is not None and args.new_head is None:
        raise ontrain.OptionError("--keep needs --new-head")
    model = load_model(args).before_decisions()
    model = model if args.new_head is None else model.with_new_head(args.new_head, kept_classes(args))
    return rewrites.rewritten(args, model)


def kept_classes(args: argparse.Namespace) -> Any:
    """--keep, as `with_new_head` takes it."""
    return None if args.keep is None else [int(old) if old.isdecimal() else old for old in args.keep] or True


def chosen_outputs(args: argparse.Namespace, model: ontrain.Model) -> list[Port]:
    """The outputs that have a loss, and so need targets."""
    return [model.outputs[position] for position in _defaults(args, model).losses]


def trainer_arguments(
    args: argparse.Namespace, model: ontrain.Model, data: ontrain.Dataset | None = None
) -> dict[str, Any]:
    """The keyword arguments of `Trainer`; what the command line leaves out is left to it."""
    given = vars(args)
    defaults = _defaults(args, model)
    losses = _with_fields(_losses(args, model, data, list(defaults.losses.values())), _LOSS_FIELDS, given)
    options = {name: given.get(name) for name in (*_PLAIN, "quantization_aware", "keep_zeros")}
    options |= {
        "loss": dict(zip(defaults.losses, losses, strict=True)),
        "loss_weights": dict(args.loss_weights) if args.loss_weights else None,
        "optimizer": _with_fields([defaults.optimizer], _OPTIMIZER_FIELDS, given)[0],
        "trainable": _trainable(given.get("trainable")),
        "layer_rates": dict(args.layer_rates) if given.get("layer_rates") else None,
    }
    if not args.loss and not _given(args, _LOSS_FIELDS):
        del options["loss"]  # the targets have a say in it
    if args.metrics:
        options["metrics"] = [name for text in args.metrics for name in text.split(",")]
    return {name: value for name, value in options.items() if value is not None}


def execution_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `Trainer` that are for speed and memory."""
    return {name: value for name in _EXECUTION if (value := getattr(args, name)) is not None}


def _losses(
    args: argparse.Namespace, model: ontrain.Model, data: ontrain.Dataset | None, usual: list[Any]
) -> list[Any]:
    """The losses that options such as --label-smoothing apply to: with no --loss, those that the targets settle."""
    if args.loss or not _given(args, _LOSS_FIELDS):
        return usual
    if data is not None:
        looking = ontrain.Trainer(model, trainable="none", threads=1)
        voids = {args.ignore_class: 0} if args.ignore_class is not None else None
        with contextlib.suppress(ontrain.DataError):  # the trainer proper says what is wrong with the data
            looking.parts.intake.samples(data.x, data.y, data.sample_weight, voids, for_training=False)
        usual = list(looking.loss.values())
    are_values = all(type(each) is ontrain.MeanSquaredError for each in usual)
    if are_values and len(usual) == 1 and _given(args, ("from_logits", "label_smoothing", "ignore_class")):
        is_single = model.outputs[0].shape[-1:] in ((), (1,))
        return [ontrain.BinaryCrossentropy() if is_single else ontrain.CategoricalCrossentropy()]
    return usual


def _defaults(args: argparse.Namespace, model: ontrain.Model) -> Any:
    """The losses and the optimizer that the names alone, or the file, stand for."""
    from ontrain.training.settings import resolve

    pairs = [text.rpartition("=") for text in args.loss or ()]
    loss: Any = [name for _, _, name in pairs]
    if any(output for output, _, _ in pairs):
        loss = {output: name for output, _, name in pairs}
    elif len(loss) < 2:
        loss = loss[0] if loss else None
    return resolve(model, loss=loss, optimizer=vars(args).get("optimizer"), trainable="none")


def _with_fields(objects: list[Any], fields: dict[str, Any], given: dict[str, Any]) -> list[Any]:
    values = {name: given[name] for name in fields if given.get(name) is not None}
    for name in values:
        if not any(hasattr(each, name) for each in objects):
            raise ontrain.OptionError(f"{_flag(name)} does not apply to {type(objects[0]).__name__}")
    changed = [dataclasses.replace(each, **{n: v for n, v in values.items() if hasattr(each, n)}) for each in objects]
    for name, needed in _NEEDS.items():
        if values.get(name) and not any(getattr(each, needed, True) for each in changed if hasattr(each, name)):
            raise ontrain.OptionError(f"{_flag(name)} needs {_flag(needed)}")
    return changed


def _given(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    return [_flag(name) for name in names if getattr(args, name, None) is not None]


def refuse_loss_options(args: argparse.Namespace, subject: str) -> None:
    if idle := _given(args, _LOSS_OPTIONS):
        raise ontrain.OptionError(f"{idle[0]} does not apply to {subject}, which has figures of its own")


def given_options(args: argparse.Namespace) -> list[str]:
    """The flags of a Trainer's options that are set."""
    names = (
        "loss",
        "loss_weights",
        "optimizer",
        "trainable",
        "layer_rates",
        *_PLAIN,
        *_LOSS_FIELDS,
        *_OPTIMIZER_FIELDS,
    )
    flags = [flag for flag in _given(args, names) if flag != "--seed" or args.seed] + rewrites.given_options(args)
    return flags + ["--quantization-aware"] * args.quantization_aware + ["--no-keep-zeros"] * (not args.keep_zeros)


def _trainable(words: list[str] | None) -> Any:
    if words and len(words) == 1 and re.fullmatch(r"-?[0-9]{1,9}", words[0]):
        return int(words[0])
    return words[0] if words in (["layers"], ["all"], ["bias"], ["none"]) else words


def with_accuracy(options: dict[str, Any], model: ontrain.Model, data: ontrain.Dataset) -> dict[str, Any]:
    """The options with accuracy as the metric, where the data has classes, whatever the model ends in."""
    position, *others = options.get("loss", range(len(model.outputs)))
    if others or not (data.classes or has_class_numbers(data.y, model.outputs[position])):
        return options
    return {"metrics": ["accuracy"], **options}
