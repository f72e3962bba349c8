"""The folder beside the output from which a killed run resumes. It is removed when the run is complete."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ontrain._files import PathLike, atomic_write, sweep
from ontrain._hashing import sha256
from ontrain._version import __version__
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.pictures import Pictures
from ontrain.model.model import Model

_ROWS_AT_ONCE = 64


class Unfinished:
    """Only the last stage is saved. A head is quick, and comes out the same again."""

    def __init__(self, output: PathLike, model: Model, parts: Sequence[Dataset], *options: object) -> None:
        self._folder = Path(f"{os.fspath(output)}.unfinished")
        self.checkpoint, self._plan = self._folder / "checkpoint", self._folder / "plan.json"
        digest = sha256(repr((__version__, model.network.fingerprint, options)).encode())
        digest.update(model.source.data)  # the fingerprint leaves out the weights
        for data in parts:
            for array in (*as_list(data.x), data.y):
                if isinstance(array, Pictures):
                    digest.update(array.fingerprint().encode())
                    continue
                for start in range(0, len(array), _ROWS_AT_ONCE):
                    digest.update(np.asarray(array[start : start + _ROWS_AT_ONCE]).tobytes())
        self._job = digest.hexdigest()

    def planned(self) -> int | None:
        """The epochs or the steps of this same job, if it was begun."""
        with contextlib.suppress(OSError, ValueError):
            match json.loads(self._plan.read_bytes()):
                case {"job": self._job, "extent": int(extent)} if extent > 0 and self.checkpoint.exists():
                    return extent
        return None

    def begin(self, extent: int) -> None:
        self._folder.mkdir(exist_ok=True)
        self.checkpoint.unlink(missing_ok=True)
        with atomic_write(self._plan) as file:
            file.write(json.dumps({"job": self._job, "extent": extent}).encode())

    def remove(self) -> None:
        """Anything else that lies in the folder stays."""
        with contextlib.suppress(OSError):
            self.checkpoint.unlink(missing_ok=True)
            self._plan.unlink(missing_ok=True)
            sweep(self._folder)
            self._folder.rmdir()
