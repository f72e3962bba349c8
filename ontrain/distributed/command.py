"""What `ontrain train --mpi` does differently."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from ontrain.distributed._mpi import MPITrainer
from ontrain.distributed._ranks import ranks_of
from ontrain.training.fit.history import History


@contextlib.contextmanager
def as_one_command(args: argparse.Namespace) -> Iterator[bool]:
    """Gives whether this is rank 0. The others write nothing, and fall silent for good: rank 0 reports their errors."""
    ranks = ranks_of()
    if ranks.rank:
        args.output = None
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    with ranks.together():
        yield not ranks.rank


class CommandTrainer(MPITrainer):
    """After its one run, rank 0 exports and checks the result alone."""

    def fit(self, x: Any, y: Any = None, **options: Any) -> History:
        history = super().fit(x, y, **options)
        engine = self.parts.engine
        engine.share_batches(engine.settings, None)
        return history
