"""A run that ends in an error loses none of its steps."""

from __future__ import annotations

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ontrain
from ontrain.cli.free_names import free_name


@contextlib.contextmanager
def keeping_the_work(args: argparse.Namespace, trainer: ontrain.Trainer) -> Iterator[None]:
    """If the block fails after any step, a checkpoint is written, and the error says where."""
    try:
        yield
    except (ontrain.Error, OSError, MemoryError) as problem:
        # A checkpoint that is refused must stay as it is, and weights that diverge are not worth keeping.
        is_worth_keeping = trainer.step and not isinstance(problem, ontrain.CheckpointError | ontrain.DivergenceError)
        if is_worth_keeping and (path := _save(args, trainer)):
            problem.add_note(
                f"The training so far is kept in {path}. Add --checkpoint {path} --resume to carry on or to write "
                f"the file, or --initial-weights {path} to train further in another way"
            )
        raise


def _save(args: argparse.Namespace, trainer: ontrain.Trainer) -> str | None:
    places = [args.checkpoint] if args.checkpoint else []
    if args.output:
        name = Path(args.output).stem + ".checkpoint"
        beside = Path(args.output).parent if not os.path.exists(args.output) or os.path.isfile(args.output) else Path()
        places += [free_name(folder / name) for folder in (beside, Path(tempfile.gettempdir()))]
    for path in places:
        with contextlib.suppress(ontrain.Error, OSError):  # the disk that failed the export may fail this too
            trainer.save_checkpoint(path)
            return str(path)
    return None
