"""A copy of all that steps change, to go back to. A large one waits on disk, if there is room."""

import contextlib
import io
import tempfile
from typing import IO

import numpy as np

from ontrain.training.parts.state_arrays import flatten
from ontrain.training.step.session import Session

_MOST_IN_MEMORY = 4 << 20


class Snapshot:
    def __init__(self, session: Session) -> None:
        self._session, self._step = session, session.step
        trained = [session.weight_views[name] for name in session.learning]
        self._views = [*trained, *flatten(session.state_views).values(), *session.extra_state.values()]
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115

    def take(self) -> None:
        self._step = self._session.step
        try:
            self._write()
        except OSError:
            with contextlib.suppress(OSError):  # closing tries the failed write again
                self._file.close()
            self._file = io.BytesIO()
            self._write()

    def _write(self) -> None:
        self._file.seek(0)
        for view in self._views:
            self._file.write(view.tobytes())
        self._file.flush()

    def restore(self) -> None:
        self._session.step = self._step
        self._file.seek(0)
        for view in self._views:
            view[...] = np.frombuffer(self._file.read(view.nbytes), view.dtype).reshape(view.shape)

    def close(self) -> None:
        self._file.close()
