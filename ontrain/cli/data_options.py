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
    from ontrain.data.readers.reader import DataFile, Reading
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
    add("--pair-by-position", action="store_true", help="the files have their samples in one order, whatever the names")
    add("--labels", metavar="FILE", help="the model's class names, one a line, if it packs none or wrong ones")
    add("--input-range", nargs="+", metavar=("LOW", "HIGH"), help="what pixel values 0 and 255 become, such as -1 1")
    add("--input-codes", action="store_true", help="the arrays hold a quantized input's codes, not real values")
    add("--target-column", **several("COLUMN"), help="a table's targets, by name or by number from 0")
    add("--input-columns", **several("COLUMN"), help="a table's inputs, such as 1-42 (default: the other numbers)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table has a header (default: found out)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, . or , (default: found out)")
    add("--encoding", help="the encoding of tables and --labels, such as cp1250 (default: found out)")
    return group


def reading(args: argparse.Namespace, model: ontrain.Model, parts: tuple[str, ...]) -> Reading:
    from ontrain.data.pictures import PictureOptions
    from ontrain.data.readers.reader import Reading
    from ontrain.data.readers.table_options import TableOptions
    from ontrain.tasks.photos import range_source

    model.network.check_static()
    _refuse_idle_options(args, model)
    is_new = getattr(args, "new_head", None) is not None and not args.labels
    known = tuple(() if is_new else labels(args, model) or ())
    choices = (args.target_column, args.input_columns, args.header, args.decimal, args.encoding)
    recorded = model.conventions
    table = TableOptions(*choices, order=recorded.columns, labels=known, recorded_targets=recorded.targets or ())
    pictures = PictureOptions(input_range(args.input_range))
    return Reading(table, pictures, range_source(model), args.input_codes, parts, args.pair_by_position)


def after(how: Reading, data: ontrain.Dataset) -> Reading:
    """How to read further samples, so that their columns and classes are those of `data`."""
    order, labels = data.columns or how.table.order, data.classes or ()
    table = dataclasses.replace(how.table, order=order, target_order=data.target_columns, labels=labels)
    return dataclasses.replace(how, table=table)


def _refuse_idle_options(args: argparse.Namespace, model: ontrain.Model) -> None:
    from ontrain.data.readers.data_files import data_file

    given = vars(args)
    groups = [given.get(name) or () for name in ("inputs", "validation_inputs", "calibration")]
    inputs = [data_file(text, model.inputs) for group in groups for text in group]
    answers = [*(args.targets or ()), *(given.get("validation_targets") or ())]
    weights = [given["sample_weight"]] if given.get("sample_weight") else []
    kinds = [each.kind for each in inputs] + [data_file(text, model.outputs).kind for text in answers + weights]
    for name in ("target_column", "input_columns", "header", "decimal", "encoding"):
        among = kinds[: len(inputs)] if name == "input_columns" else kinds
        if given[name] is not None and "table" not in among and not (name == "encoding" and args.labels):
            flag, files = name.replace("_", "-"), "inputs" if name == "input_columns" else "files"
            raise ontrain.OptionError(f"--{flag} belongs to a table, and none of the {files} is one")
    if args.pair_by_position and not answers and not weights and max(map(len, groups)) == 1:
        raise ontrain.OptionError("--pair-by-position pairs several files, and there is only one")
    if args.input_codes:
        _check_codes(args, model, inputs)


def _check_codes(args: argparse.Namespace, model: ontrain.Model, inputs: Sequence[DataFile]) -> None:
    coded = [port.quantization is not None and not port.dtype.startswith("float") for port in model.inputs]
    if not any(coded):
        raise ontrain.OptionError("--input-codes needs a quantized input, and the model has none")
    tables = [each.path for each in inputs if each.kind == "table"] if all(coded) else []
    if tables or not any(each.is_array for each in inputs):
        other = tables[0] if tables else inputs[0].path
        raise ontrain.OptionError(f"--input-codes is for .npy, .npz and idx files, and has no effect on {other}")
    if all(each.is_array for each in inputs) and any(
        map(vars(args).get, ("input_range", "flip", "crop", "rotate", "colour"))
    ):
        raise ontrain.OptionError(
            "--input-codes has no effect with --input-range or augmentation, which take the arrays as pictures"
        )


def read(
    inputs: Sequence[str],
    targets: Sequence[str] | None,
    model: ontrain.Model,
    outputs: Sequence[Port],
    how: Reading,
    weights: str | None = None,
) -> ontrain.Dataset:
    """Samples with their targets, and their `weights` from that file. Named classes are still in sorted order."""
    from ontrain.data.readers.joining import read_data_files

    data = read_data_files(inputs, targets or (), model.inputs, outputs, how, weights)
    if data.y is None:
        raise ontrain.OptionError(
            f"{', '.join(inputs)} has no targets: name a file of them, a table's --target-column, "
            "or a folder with a subfolder for each class"
        )
    return data


def labels(args: argparse.Namespace, model: ontrain.Model) -> Sequence[str] | None:
    from ontrain.data.readers.labels import read_labels
    from ontrain.tasks.classes import own_labels

    if args.labels:
        return read_labels(args.labels, args.encoding)
    return own_labels(model, model.outputs[0]) if len(model.outputs) == 1 else None


def match(
    data: ontrain.Dataset, names: Sequence[str] | None, outputs: Sequence[Port], model: ontrain.Model
) -> ontrain.Dataset:
    """The data with its classes numbered as the model's, whose `names` it takes if it has none."""
    from ontrain.tasks.classes import numbered_as

    if len(outputs) != 1 and (data.classes or names):
        raise ontrain.OptionError("named classes are for one output: choose it with --loss OUTPUT=LOSS or --outputs")
    if model.network.new_head and not names and not all(name.isdecimal() for name in data.classes or ()):
        raise ontrain.DataError("the training data has class numbers, and this data names: match them with --labels")
    return numbered_as(data, names, model, outputs[0])


def has_class_numbers(targets: Any, output: Port) -> bool:
    """Whether there is one target for each row of the output, and not one for each value."""
    width = output.shape[-1] if output.shape else 1
    return width > 1 and math.prod(targets.shape[1:]) * width == math.prod(output.shape)


def input_range(texts: list[str] | None) -> tuple[Any, Any] | None:
    """Two numbers, as `-1 1` or `-1,1`, or two lists with a number for each channel."""
    if texts is None:
        return None
    ends = re.split(r",|:|\.\.", texts[0]) if len(texts) == 1 else texts
    try:
        low, high = (tuple(map(float, end.split(","))) if "," in end else float(end) for end in ends)
    except ValueError:
        raise ontrain.OptionError(f"--input-range takes two numbers, such as -1 1, not {' '.join(texts)}") from None
    return low, high
