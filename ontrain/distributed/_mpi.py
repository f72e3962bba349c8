"""Data-parallel training over MPI."""

import contextlib
import os
import secrets
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._files import PathLike, temporary_copy
from ontrain.distributed._ranks import Purpose, Ranks, ranks_of
from ontrain.distributed._replica import Replica
from ontrain.distributed._shards import ShardedSteps
from ontrain.errors import CheckpointError, OptionError
from ontrain.kernels.machine.cores import default_threads
from ontrain.training.fit.callbacks.dispatch import as_callbacks
from ontrain.training.fit.callbacks.history_logger import HistoryLogger
from ontrain.training.fit.callbacks.progress import Progress
from ontrain.training.fit.checkpoints.saving import describe
from ontrain.training.fit.history import History
from ontrain.training.fit.warning import TrainingWarning
from ontrain.training.losses import Loss
from ontrain.training.settings import Settings, resolve
from ontrain.training.step.session import Session
from ontrain.training.trainer import Trainer

_SHARED_SETTINGS = (
    "trainable",
    "layer_rates",
    "batch_size",
    "seed",
    "metrics",
    "loss_weights",
    "quantization_aware",
    "keep_zeros",
)


class _Sharing:
    """Makes the shared steps for each session that a trainer has in turn. It must not hold the trainer."""

    def __init__(self, replica: Replica, on_stop: Callable[[], None]) -> None:
        self._replica, self._on_stop = replica, on_stop
        self._shards: ShardedSteps | None = None

    def __call__(self, session: Session, settings: Settings) -> ShardedSteps:
        are_means = all(loss.is_mean for loss in settings.losses.values() if isinstance(loss, Loss))
        self._replica.session, earlier = session, self._shards
        self._shards = ShardedSteps(session, cast(Ranks, self._replica), are_means, self._on_stop)
        self._shards.wants_stop = earlier is not None and earlier.wants_stop
        return self._shards

    def want_stop(self, is_wanted: bool) -> None:
        assert self._shards is not None
        self._shards.wants_stop = is_wanted


class MPITrainer(Trainer):
    """A `Trainer` that shares each batch among the ranks of `comm`, an mpi4py communicator (by default, all).

    Every rank makes one with the same options, and then the same calls of `fit`, `evaluate`, `train_step`,
    `gradients` and `load_checkpoint`, with the same data. `batch_size` is that of the whole batch. Only rank 0 prints
    and writes. By default, ranks that run on the same cores divide the threads among them.
    """

    def __init__(self, model: Any, *, comm: Any = None, **options: Any) -> None:
        self._ranks = ranks = ranks_of(comm)
        self._replica, self._checkpoint_copy = Replica(ranks), contextlib.ExitStack()
        with ranks.together():
            whole = resolve(model, **options)
            unit, threads = whole.model.network.samples_per_invocation, options.get("threads")
            own: dict[str, Any] = {
                "batch_size": min(unit * ceil_div(whole.batch_size, unit * ranks.size), whole.batch_size),
                "threads": max(default_threads() // ranks.sharing_cores, 1) if threads is None else threads,
            }
            super().__init__(whole.model, **options | own)  # memory and threads are planned for a shard
            self._sharing = _Sharing(self._replica, self.parts.runs.request_stop)
            self.parts.engine.share_batches(whole, self._sharing)
            self._start_alike()

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._ranks.rank

    @property
    def ranks(self) -> int:
        """The number of processes."""
        return self._ranks.size

    def fit(self, x: Any, y: Any = None, **options: Any) -> History:
        """As `Trainer.fit`. An exception on one rank is raised on all; only rank 0 needs to see the checkpoint."""
        with self._ranks.together(), self._checkpoint_copy, contextlib.ExitStack() as stack:
            if options.get("checkpoint") is not None:
                options["checkpoint"] = self._seen_by_all(options["checkpoint"], bool(options.get("resume")))
            if options.get("epochs", 1) == 1 and not options.get("steps_per_epoch"):
                options.setdefault("cache_frozen", False)  # every rank would run the frozen layers on every sample
            if self.rank:
                callbacks = as_callbacks(options.get("callbacks"))
                options["callbacks"] = [each for each in callbacks if not isinstance(each, Progress | HistoryLogger)]
                options["verbose"] = False
                stack.enter_context(warnings.catch_warnings(action="ignore", category=TrainingWarning))
            try:
                return super().fit(x, y, **options)
            finally:
                self._sharing.want_stop(False)

    def stop(self) -> None:
        """As `Trainer.stop`; a call on any rank stops all of them, after the same step."""
        self._sharing.want_stop(True)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """As `Trainer.set_weights`. The next step is an error unless every rank has set the same values."""
        super().set_weights(weights)
        self._replica.note_edit(weights.values())

    def set_optimizer_state(self, state: Mapping[str, Mapping[str, Any]]) -> None:
        """As `set_weights`, for the optimizer's slots."""
        super().set_optimizer_state(state)
        self._replica.note_edit(array for slot in state.values() for array in slot.values())

    def apply_gradients(self, gradients: Mapping[str, Any]) -> None:
        """As `Trainer.apply_gradients`, with the same gradients on every rank, such as `gradients` gives."""
        super().apply_gradients(gradients)
        self._replica.note_edit(gradients.values())

    def export(self, path: PathLike, **options: Any) -> None:
        """As `Trainer.export` on rank 0; elsewhere it does nothing."""
        if not self.rank:
            super().export(path, **options)

    def save_checkpoint(self, path: PathLike) -> None:
        """Rank 0 writes the checkpoint, which any number of ranks can take up, or a plain `Trainer`."""
        if not self.rank:
            super().save_checkpoint(path)

    def load_checkpoint(self, path: PathLike, *, weights_only: bool = False) -> None:
        """Every rank takes up the checkpoint that rank 0 finds at `path`."""
        if self.parts.engine.is_fitting:  # `fit` has already handed it round
            with self._checkpoint_copy:  # not kept through the run, which a scheduler may well end with a kill
                super().load_checkpoint(path, weights_only=weights_only)
            self._replica.forget_edits()
            return
        with self._ranks.together(), self._checkpoint_copy:
            own = self._seen_by_all(path, True)
            if self.rank and not os.path.exists(own):
                return  # rank 0 is about to say why
            super().load_checkpoint(own, weights_only=weights_only)
        self._replica.forget_edits()

    def _start_alike(self) -> None:
        engine, intake, rate, _ = self.parts
        settings = engine.settings
        losses = [repr(loss) for loss in settings.losses.values() if isinstance(loss, Loss)]
        own = {
            "model": self.model.network.fingerprint,
            "loss": (losses, intake.are_losses_settled),
            "optimizer": (describe(self.optimizer), rate.is_given),
            "metric": [metric.name for metric in settings.python_metrics],
            **{name: getattr(settings, name) for name in _SHARED_SETTINGS},
        }
        with self._ranks.meeting(Purpose.START):
            everyones = self._ranks.from_each(own)
            weights = self._ranks.from_first(None if self.rank else self.get_weights())
        for rank, other in enumerate(everyones):
            if differing := [name for name in own if other[name] != everyones[0][name]]:
                raise OptionError(f"rank {rank} was given another {differing[0]} than rank 0")
        engine.go_on_with(settings.with_weights(weights))
        for name, view in engine.session.live_weights.items():
            view[...] = weights[name]

    def _seen_by_all(self, path: PathLike, is_read: bool) -> PathLike:
        """`path` on rank 0. Elsewhere a temporary one, which holds a copy if the file exists and is to be read."""
        data = None
        if is_read and not self.rank and self.ranks > 1 and os.path.isfile(path):
            try:
                data = np.frombuffer(Path(path).read_bytes(), np.uint8)
            except OSError as problem:
                raise CheckpointError(f"cannot read {os.fspath(path)!r}: {problem.strerror}") from problem
        with self._ranks.meeting(Purpose.LOAD_A_CHECKPOINT):
            data = self._ranks.from_first(data)
        if not self.rank:
            return path
        if data is None:
            return Path(tempfile.gettempdir(), f"no-checkpoint-{secrets.token_hex(8)}")
        return self._checkpoint_copy.enter_context(temporary_copy(data.data, f"a copy of {os.fspath(path)!r}"))
