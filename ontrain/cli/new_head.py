"""--new-head, where there is data to take the classes from."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ontrain
from ontrain.cli.fit_options import class_weight
from ontrain.cli.trainer_options import FROM_DATA, kept_classes

if TYPE_CHECKING:
    from ontrain.graph import Port

_MOST_NUMBERED_CLASSES = 100_000  # a larger number among the targets is an id or a mistake


def target_ports(args: argparse.Namespace, model: ontrain.Model) -> Sequence[Port]:
    """What the targets are read for, before the head exists."""
    from ontrain.data.readers.raw import RawReader

    if not any(map(RawReader.recognizes, args.targets or ())):
        return model.outputs[:1]
    if args.new_head == FROM_DATA:
        raise ontrain.OptionError("a raw file does not say how many classes it has: give N, as in --new-head 10")
    return model.with_new_head(args.new_head).outputs


def attach(
    args: argparse.Namespace, model: ontrain.Model, data: ontrain.Dataset
) -> tuple[ontrain.Model, Sequence[str] | None]:
    """The model with a head for the data's classes, and their names: those in --labels, else the data's."""
    from ontrain.data.readers.labels import read_labels

    names = read_labels(args.labels, args.encoding) if args.labels else data.classes
    if not (names or args.new_head or args.keep is not None or _void_labels(args, data)):
        names = _number_names(data.y)
    classes: Any = args.new_head or names or _count_classes(data.y, _void_labels(args, data))
    if names and len(names) == args.new_head:
        classes = names
    elif names and args.new_head:
        if (args.new_head, len(names)) != (1, 2) and not all(name.isdecimal() for name in names):
            raise ontrain.DataError(f"--new-head {args.new_head} does not fit the {len(names)} classes that are named")
        names = names if args.new_head == 1 else None
    elif not args.new_head and (len(names) if names else classes) < 2:
        raise ontrain.DataError("the data has one class, and a classifier needs at least two")
    keep = kept_classes(args)
    if keep is True and classes is names and not args.labels:
        keep = _old_rows(model, data) or True
    return model.with_new_head(classes, keep), names


def _old_rows(model: ontrain.Model, data: ontrain.Dataset) -> dict[int, int] | None:
    """Which old class each of the data's is, where the model has no labels to match them with."""
    from ontrain.data.classes import listed
    from ontrain.data.targets import class_count
    from ontrain.model.head.classes import Labels
    from ontrain.tasks.class_order import class_order

    names, output = data.classes or (), model.outputs[0]
    if model.labels or Labels(None).are_class_numbers(names, class_count(output)):
        return None
    if len(names) != class_count(output) or len(names) != output.shape[-1]:
        raise ontrain.DataError(
            f"the model has no labels, so --keep cannot tell which of {listed(names)} it knows: "
            "list the new classes in --labels FILE, with the model's own first and in their order"
        )
    return dict(enumerate(class_order(data, model, output)))


def _void_labels(args: argparse.Namespace, data: ontrain.Dataset) -> list[Any]:
    weights = class_weight(args, data)
    weightless = [label for label, weight in weights.items() if not weight] if isinstance(weights, dict) else []
    return [label for label in (args.ignore_class, *weightless) if isinstance(label, int)]


def _number_names(targets: Any) -> list[str] | None:
    """Numbers that do not count the classes from 0, such as 1, 2, 3 or 0, 10, 20, are their names."""
    import numpy as np

    if math.prod(targets.shape[1:]) > 1:
        return None
    count, used = _count_classes(targets, []), np.unique(np.asarray(targets[:]))
    return [str(int(number)) for number in used] if used[0] or 2 * len(used) < count else None


def _count_classes(targets: Any, voids: list[int]) -> int:
    import numpy as np

    if math.prod(targets.shape[1:]) > 1 and (targets.ndim == 2 or targets.dtype.kind == "f"):
        return int(targets.shape[-1])
    numbers = np.asarray(targets[:])
    numbers = np.where(np.isin(numbers, voids), 0, numbers)
    sound = (numbers >= 0) & (numbers < _MOST_NUMBERED_CLASSES) & (numbers == np.floor(numbers * 1.0))
    if not sound.all():
        where = tuple(np.argwhere(~sound)[0])
        raise ontrain.DataError(
            f"sample {where[0]} has the target {numbers[where]}, which is no class number: "
            "give the head's size, as in --new-head 1"
        )
    if numbers.max() == 255 and not (numbers == 254).any():
        raise ontrain.DataError(
            "the targets hold 255, which often marks those to leave out: add --ignore-class 255, or give --new-head 256"
        )
    return int(numbers.max()) + 1
