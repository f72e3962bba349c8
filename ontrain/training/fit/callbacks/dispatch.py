"""Calling each of a run's callbacks in turn."""

from collections.abc import Callable
from typing import Any

from ontrain.errors import CheckpointError, OptionError
from ontrain.training.fit.callbacks.base import Callback, Logs, TrainerInFit
from ontrain.training.fit.callbacks.monitors import Monitor, ReduceLROnPlateau
from ontrain.training.fit.callbacks.progress import Progress
from ontrain.training.fit.history import History
from ontrain.training.fit.run_state import RunState

_BUILT_IN_HOOKS = (Callback.on_train_batch_end, Progress.on_train_batch_end)


class Callbacks:
    """Those that `fit` was given, and a `Progress` if `verbose` asks for one."""

    def __init__(self, given: Any, verbose: Any) -> None:
        self.members = as_callbacks(given)
        self.progress = next((each for each in self.members if isinstance(each, Progress)), None)
        if self.progress is None and verbose:
            self.progress = Progress(bar=False if verbose == 2 else None)
            self.members.append(self.progress)
        self.may_lower_the_rate = any(isinstance(each, ReduceLROnPlateau) for each in self.members)

    def begin_run(self, trainer: TrainerInFit, run: RunState, params: dict[str, Any]) -> None:
        """Each is then given back the state that the run has kept for its class."""
        states, follows_users_code = list(run.callback_states), False
        for callback in self.members:
            callback.trainer, callback.history, callback.params = trainer, run.history, dict(params)
            if isinstance(callback, Monitor):
                callback.may_get_more_figures = follows_users_code
            callback.on_train_begin({})
            follows_users_code = follows_users_code or _is_users_code(callback)
            names = [name for name, _ in states]
            if (name := type(callback).__name__) in names:
                try:
                    callback.set_state(states.pop(names.index(name))[1])
                except (KeyError, TypeError, ValueError, OverflowError) as problem:
                    raise CheckpointError(f"{name} cannot take up its saved state: {problem!r}") from problem

    def begin_epoch(self, epoch: int) -> None:
        for callback in self.members:
            callback.on_epoch_begin(epoch, {})

    def step_hooks(self) -> tuple[Progress | None, list[Callable[[int, Logs], None]]]:
        """A progress that only counts steps, which needs no logs; and the hooks that do more than nothing or that."""
        hooks = [each.on_train_batch_end for each in self.members]
        only_counts = (
            self.progress is not None and type(self.progress).on_train_batch_end is Progress.on_train_batch_end
        )
        return (
            self.progress if only_counts else None,
            [hook for hook in hooks if getattr(hook, "__func__", None) not in _BUILT_IN_HOOKS],
        )

    def end_epoch(self, epoch: int, logs: Logs, history: History) -> None:
        """Ctrl-C in one callback waits for the others, or the checkpoint would hold states that miss this epoch."""
        interrupt = None
        for callback in self.members:
            try:
                callback.on_epoch_end(epoch, logs)
                history.amend_epoch(logs)
            except KeyboardInterrupt as caught:
                interrupt = caught
        if interrupt is not None:
            try:
                raise interrupt
            finally:
                interrupt = None  # or its traceback and this frame would hold each other, and so the trainer

    def end_run(self, history: History) -> None:
        """The progress comes last, so that it can say what the others did."""
        logs = {name: values[-1] for name, values in history.items()}
        for callback in sorted(self.members, key=lambda each: each is self.progress):
            callback.on_train_end(logs)

    def close_bar(self) -> None:
        if self.progress is not None:
            self.progress.close_bar()


class _EpochFunction(Callback):
    def __init__(self, function: Callable[[int, Logs], object]) -> None:
        self._function = function

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._function(epoch, logs)


def as_callbacks(given: Any) -> list[Callback]:
    """Callbacks from one or several; a plain function is called as `on_epoch_end`."""
    callbacks: list[Callback] = []
    for each in () if given is None else given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, Callback):
            callbacks.append(each)
        elif callable(each) and not isinstance(each, type):
            callbacks.append(_EpochFunction(each))
        else:
            raise OptionError(f"a callback is an ontrain.Callback object or a function of (epoch, logs), not {each!r}")
    return callbacks


def _is_users_code(callback: Callback) -> bool:
    """Whether this is the user's own code, which can put figures of its own into an epoch's logs."""
    return isinstance(callback, _EpochFunction) or not type(callback).__module__.startswith("ontrain.")
