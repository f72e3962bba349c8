"""The options that name data and say how to read it."""

from __future__ import annotations

import argparse
import dataclasses
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ontrain
from ontrain.cli.arguments import several

if TYPE_CHECKING:
    from ontrain.data.sources import Reading
    from ontrain.graph import Port


def add_data(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("data")
    add = group.add_argument
    add(
        "--inputs",
        required=True,
        **several("FILE"),
        help="a folder of images with a subfolder for each class, a CSV or TSV table, or a .npy, .npz[:ARRAY], idx "
        "or raw .bin file; for several inputs, one each, in order or as INPUT=FILE",
    )
    add("--targets", **several("FILE"), help="class numbers, class names or values, if the inputs do not hold them")
    add("--labels", metavar="FILE", help="the model's class names, one a line, if it packs none or wrong ones")
    add("--input-range", nargs="+", metavar=("LOW", "HIGH"), help="what pixel values 0 and 255 become, such as -1 1")
    add("--input-codes", action="store_true", help="the arrays hold a quantized input's codes, not real values")
    add("--target-column", **several("COLUMN"), help="a table's targets, by name or by number from 0")
    add("--input-columns", **several("COLUMN"), help="a table's inputs, such as 1-42 (default: the other numbers)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table has a header (default: found out)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, . or , (default: found out)")
    add("--encoding", help="a table's encoding, such as cp1250 (default: found out)")
    return group


def reading(args: argparse.Namespace, model: ontrain.Model, parts: tuple[str, ...]) -> Reading:
    from ontrain.data.pictures import PictureOptions
    from ontrain.data.sources import Reading
    from ontrain.data.table import TableOptions
    from ontrain.tasks.photos import range_source

    model._check_static()
    table = TableOptions(args.target_column, args.input_columns, args.header, args.decimal, args.encoding)
    pictures = PictureOptions(_input_range(args.input_range))
    return Reading(table, pictures, range_source(model), args.input_codes, parts)


def read(
    inputs: Sequence[str], targets: Sequence[str] | None, model: ontrain.Model, outputs: Sequence[Port], how: Reading
) -> ontrain.Dataset:
    """Samples with their targets. Named classes are still numbered in the data's own order."""
    from ontrain.data.sources import read_sources

    data = read_sources(inputs, targets or (), model.inputs, outputs, how)
    if data.y is None:
        raise ontrain.OptionError(
            f"{', '.join(inputs)} has no targets: name a file of them, a table's --target-column, "
            "or a folder with a subfolder for each class"
        )
    return data


def labels(args: argparse.Namespace, model: ontrain.Model) -> Sequence[str] | None:
    from ontrain.data.classes import read_labels

    if args.labels:
        return read_labels(args.labels)
    return model.labels if len(model.outputs) == 1 else None


def match(data: ontrain.Dataset, names: Sequence[str] | None, outputs: Sequence[Port]) -> ontrain.Dataset:
    """The data with its classes numbered as the model's, whose `names` it takes if it has none."""
    from ontrain.data.classes import class_count, matched

    if data.classes is None:
        fits = bool(names) and len(outputs) == 1 and len(names or ()) == class_count(outputs[0])
        return dataclasses.replace(data, classes=tuple(names or ())) if fits else data
    if len(outputs) != 1:
        raise ontrain.OptionError("named classes are for one output: choose it with --loss OUTPUT=LOSS or --outputs")
    return matched(data, names, outputs[0])


def has_class_numbers(targets: Any, output: Port) -> bool:
    """Whether there is one target for each row of the output, and not one for each value."""
    width = output.shape[-1] if output.shape else 1
    return width > 1 and math.prod(targets.shape[1:]) * width == math.prod(output.shape)


def _input_range(texts: list[str] | None) -> tuple[Any, Any] | None:
    """Two numbers, as `-1 1` or `-1,1`, or two lists with a number for each channel."""
    if texts is None:
        return None
    ends = re.split(r",|:|\.\.", texts[0]) if len(texts) == 1 else texts
    try:
        low, high = (tuple(map(float, end.split(","))) if "," in end else float(end) for end in ends)
    except ValueError:
        raise ontrain.OptionError(f"--input-range takes two numbers, such as -1 1, not {' '.join(texts)}") from None
    return low, high
