"""Kinds of argument that several commands take, and the options that name a model."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import ontrain


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def named_number(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name:
            return name, float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=NUMBER")


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    return name, tuple(count(size.strip()) for size in re.split("[,x]", sizes.strip("()[] ")))


def several(metavar: str) -> dict[str, Any]:
    """The settings of an option that takes several values, at once or by being repeated."""
    return {"metavar": metavar, "nargs": "+", "action": "extend"}


def add_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "model", metavar="MODEL", help="a .tflite or .circle file, a .litertlm or .task bundle, or an nnpackage"
    )
    group.add_argument("--signature", metavar="NAME", help="which of the file's entry points (default: the first)")
    group.add_argument("--outputs", **several("TENSOR"), help="end the model at these inner tensors")
    group.add_argument(
        "--input-shape",
        type=_named_shape,
        **several("[INPUT=]SHAPE"),
        help="the whole shape of an input with dynamic dimensions, or at another resolution, such as 1,224,224,3",
    )
    text = "take whole sequences: so many of a language model's tokens, or of a streaming model's invocations"
    group.add_argument("--length", type=count, metavar="N", help=text)


def add_target(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("where the kernels will run")
    add = group.add_argument
    add("--target", metavar="NAME", help="aarch64-linux or x86_64-linux (default: this machine)")
    add("--cpu", metavar="NAME", help="that machine's processor, such as cortex-a76 (default: any of its kind)")
    return group


def load_model(args: argparse.Namespace) -> ontrain.Model:
    model = load_file(args)
    return model if args.length is None else model.for_sequences(args.length)


def load_file(args: argparse.Namespace) -> ontrain.Model:
    shapes = dict(args.input_shape or ())
    if "" in shapes:
        names = [port.name for port in ontrain.load(args.model, signature=args.signature).inputs]
        if len(names) != 1:
            raise ontrain.OptionError(f"--input-shape needs a name, as in INPUT=1,8,8,3: the inputs are {names}")
        shapes[names[0]] = shapes.pop("")
    return ontrain.load(args.model, outputs=args.outputs, input_shapes=shapes or None, signature=args.signature)


def check_destinations(paths: Iterable[str | None], keep: Iterable[str | None] = ()) -> None:
    """Refuse, before any work, a path that cannot be written, is named twice, or is one of those to `keep`."""
    from ontrain._files import check_writable

    taken = {os.path.realpath(path) for path in keep if path}
    for path in paths:
        if path is None:
            continue
        if os.path.realpath(path) in taken:
            raise ontrain.OptionError(f"{path} is named twice, and writing it would destroy the other file")
        taken.add(os.path.realpath(path))
        try:
            check_writable(path)
        except ontrain.OptionError as problem:
            raise ontrain.Error(str(problem)) from problem  # the call is right; the system refuses


@contextlib.contextmanager
def own_destinations(args: argparse.Namespace) -> Iterator[None]:
    """Refuse a launcher's task that, without --mpi, would write the same file as another. Each may have its own."""
    from ontrain._files import claimed
    from ontrain.distributed._launchers import launch_of_several

    with contextlib.ExitStack() as stack:
        if args.command == "train" and not args.mpi and (launch := launch_of_several()):
            for path in {os.path.realpath(path): path for path in (args.output, args.checkpoint) if path}.values():
                if not stack.enter_context(claimed(path)):
                    raise ontrain.Error(
                        f"{launch}, and another is training into {path} too: add --mpi to share one run among them, "
                        "or give each its own file"
                    )
        yield
