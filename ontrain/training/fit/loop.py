"""The loop behind `Trainer.fit`."""

from __future__ import annotations

import copy
import dataclasses
import logging
import os
import threading
import time
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.batches import Samples, Stream
from ontrain.errors import CheckpointError, DataError, DivergenceError, OptionError
from ontrain.training.evaluation import evaluate, name_the_sample, prefetched, summing_into
from ontrain.training.fit import resuming
from ontrain.training.fit.callbacks import Callback, ReduceLROnPlateau, as_callbacks, may_add_figures
from ontrain.training.fit.fit_data import parts_of
from ontrain.training.fit.fit_options import FitOptions
from ontrain.training.fit.front_cache import FrontCache, front_caches
from ontrain.training.fit.history import History
from ontrain.training.fit.progress import Progress
from ontrain.training.fit.rate.pilot import Pilot
from ontrain.training.fit.rate.wreck_alarm import Watch, warn
from ontrain.training.fit.rate.yardstick import Stopped, Yardstick
from ontrain.training.fit.run import Run
from ontrain.training.optimizer_text import describe, settings_of

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_log = logging.getLogger("ontrain")


def fit(
    trainer: Trainer, data: Samples | Stream, validation: Any, class_weight: Any, callbacks: Any, options: FitOptions
) -> History:
    guard = trainer._guard
    with guard.soon():
        if guard.fitting is not None:
            raise OptionError("this trainer is already in fit")
        guard.fitting = threading.get_ident()
    try:
        return _Loop(trainer, data, validation, class_weight, callbacks, options).run_all()
    finally:
        guard.fitting = None


def _take_up_run(trainer: Trainer, options: FitOptions) -> tuple[Run, FitOptions]:
    if not options.resume:
        if options.checkpoint is not None:
            resuming.check_unused(options.checkpoint, trainer._own_checkpoints)
        trainer._rate.start_anew(trainer._session)
        return trainer._run.following(), options
    if options.checkpoint is not None and os.path.exists(options.checkpoint):
        trainer.load_checkpoint(options.checkpoint)
    size = trainer._run.plan.get("batch_size")
    if not options.is_batch_size_given and type(size) is int and size > 0:
        options = dataclasses.replace(options, batch_size=size)
    return trainer._run, options


class _Loop:
    def __init__(
        self,
        trainer: Trainer,
        data: Samples | Stream,
        validation: Any,
        class_weight: Any,
        callbacks: Any,
        options: FitOptions,
    ) -> None:
        self.trainer = trainer
        self.callbacks = as_callbacks(callbacks)
        self.progress = next((each for each in self.callbacks if isinstance(each, Progress)), None)
        if self.progress is None and options.verbose:
            self.progress = Progress(bar=False if options.verbose == 2 else None)
            self.callbacks.append(self.progress)
        with trainer._guard.soon():
            self.run, options = _take_up_run(trainer, options)
        self.options = options
        self.data, self.validation = parts_of(trainer, data, validation, class_weight, options)
        self.steps = options.steps_per_epoch or self.data.count_batches(options.batch_size)
        with summing_into(trainer, np.ones_like(trainer._steps.sums)):
            self.figures = list(trainer._steps.take_means())
        stated = resuming.stated_settings(
            trainer._settings,
            options,
            class_weight=class_weight,
            sample_weight=getattr(data, "weights", None),
            validation=self.validation,
        )
        self.plan = resuming.plan_of(self.data, self.validation, options)
        self.plan |= {"figures": self.figures, "stated": [*stated, *trainer._stated_options]}
        self.plan["objective"] = resuming.objective_of(trainer._settings, class_weight)
        self._check_resumable()
        self.watch = Watch(trainer)
        self.steps_taken = 0
        self.pilot: Pilot | None = None
        self.cache: FrontCache | None = None
        self.validation_cache: FrontCache | None = None
        if options.cache_frozen:
            repeats = options.epochs - self.run.history.epochs > 1 or options.steps_per_epoch is not None
            with trainer._guard.soon():
                self.cache, self.validation_cache = front_caches(trainer, [self.data, self.validation], repeats)

    def run_all(self) -> History:
        trainer, run = self.trainer, self.run
        history = run.history = copy.deepcopy(run.history)  # the one that an earlier fit returned stays as it was
        history.interrupted, history.best_epoch = False, None
        self._begin()
        try:
            try:
                self._epochs()
            except (KeyboardInterrupt, DataError):  # the weights are sound, and the steps so far are kept
                self._save()
                raise
            finally:
                if self.progress is not None:
                    self.progress._close()
            if history.interrupted:
                self._save(is_last=True)
        finally:
            with trainer._guard.soon():
                run.sums, run.callback_states = trainer._steps.sums.copy(), run.current_callback_states()
                run.callbacks, trainer._stop_requested = None, False
        if not history.interrupted:
            with trainer._guard.soon():
                trainer._session.adopt_average()  # after the last checkpoint, so that a longer run carries on from that
            self.watch.confirm(self.steps_taken)
        last = {name: values[-1] for name, values in history.items()}
        for callback in sorted(self.callbacks, key=lambda each: each is self.progress):
            callback.on_train_end(last)
        return history

    def _begin(self) -> None:
        trainer, run = self.trainer, self.run
        figures = self.figures + (["val_" + name for name in self.figures] if self.validation is not None else [])
        states, custom_figures = list(run.callback_states), False
        for callback in self.callbacks:
            callback.trainer, callback.history = trainer, run.history
            callback.params = {"epochs": self.options.epochs, "steps": self.steps, "figures": figures}
            callback._more_figures = custom_figures
            callback.on_train_begin({})
            custom_figures = custom_figures or may_add_figures(callback)
            names = [name for name, _ in states]
            if (name := type(callback).__name__) in names:
                try:
                    callback.set_state(states.pop(names.index(name))[1])
                except (KeyError, TypeError, ValueError, OverflowError) as problem:
                    raise CheckpointError(f"{name} cannot take up its saved state: {problem!r}") from problem
        if self._has_another_optimizer():
            before, now = describe(run.saved_optimizer or {}), describe(settings_of(trainer.optimizer))
            warn(f"the run was made with {before!r}, and carries on with {now!r}")
        with trainer._guard.soon():
            sums = trainer._steps.sums
            sums[...] = 0
            # An earlier release kept fewer sums behind the same figures.
            if run.batch and run.sums is not None and run.plan.get("figures") == self.figures:
                sums[: run.sums.size] = run.sums.ravel()[: sums.size]
            if trainer._calibration is not None and isinstance(self.data, Samples):
                trainer._calibration.meet(self.data, trainer._seed)
            run.plan, run.saved_optimizer, run.callbacks, trainer._run = self.plan, None, self.callbacks, run

    def _epochs(self) -> None:
        trainer, history, options = self.trainer, self.run.history, self.options
        if history.epochs >= options.epochs or history.stopped_early:
            return
        with ExitStack() as stack:
            try:
                if trainer._rate.is_open and trainer.trainable:
                    say = _log.info if self.progress is None else self.progress._outlet.say
                    self.pilot = Pilot(trainer, Yardstick(trainer, self.data, self.cache, options.batch_size), say)
                    stack.callback(self.pilot.close)
                    steps, earlier = self.steps and self.steps * options.epochs, self.run.baseline
                    self.run.baseline = self.pilot.begin(
                        steps, options.prefetch, earlier if self._can_repeat() else None
                    )
                while history.epochs < options.epochs and not history.stopped_early and self._epoch():
                    self._save(is_last=history.epochs == options.epochs or history.stopped_early)
            except Stopped:
                history.interrupted = True

    def _train_safely(self, pilot: Pilot) -> None:
        """Train what is left of the epoch; and again from there, at a lower rate, while that harms the model."""
        run, sums = self.run, self.trainer._steps.sums
        mark = run.batch, run.passes, run.offset, sums.copy()
        pilot.mark()
        while True:
            try:
                self._train()
                if not (harm := pilot.harm()):
                    return
            except DivergenceError as problem:
                if not problem.rate_can_help:
                    raise
                harm = "values stopped being finite"
            if self.progress is not None:
                self.progress._close()
            run.batch, run.passes, run.offset, sums[...] = mark
            pilot.go_back()
            if self._stopped():  # the checkpoint gets sound weights, and the resumed run meets the harm again
                return
            pilot.slow_down(harm, run.history.epochs, self._can_repeat())

    def _can_repeat(self) -> bool:
        return isinstance(self.data, Samples) or not self.data.is_one_shot

    def _is_steered(self) -> bool:
        return self.pilot is not None and self.trainer._rate.is_open  # a callback may have set the rate since

    def _epoch(self) -> bool:
        """Train and validate what is left of an epoch. False if it did not reach its end."""
        trainer, run, history = self.trainer, self.run, self.run.history
        epoch, began = history.epochs, time.perf_counter() - run.seconds
        validated: dict[str, float] = {}
        if not self._stopped():
            for callback in self.callbacks:
                callback.on_epoch_begin(epoch, {})
            if self.pilot and self._is_steered():
                self._train_safely(self.pilot)
            else:
                self._train()
        if run.batch and self.validation is not None and not self._stopped():
            validated = evaluate(
                trainer,
                self.validation,
                self.options.batch_size,
                self.options.validation_steps,
                prefetch=self.options.prefetch,
                cache=self.validation_cache,
                stopped=self._stopped,
            )
        if self._stopped():
            history.interrupted, run.seconds = True, time.perf_counter() - began
            return False
        if self.options.steps_per_epoch and run.batch < self.options.steps_per_epoch and not history.stopped_early:
            warn(f"the stream ran out in epoch {epoch + 1}, after {run.offset} batches in all, so training ends here")
            history.stopped_early = True
        if not run.batch:
            self._save(is_last=True)
            return False
        with trainer._guard.soon():
            logs = trainer._take_means() | {"val_" + name: value for name, value in validated.items()}
            history._append(logs, time.perf_counter() - began)
            run.batch, run.seconds = 0, 0.0
            if run.offset and self.options.steps_per_epoch is None:
                run.passes, run.offset = run.passes + 1, 0
        self._end_epoch(epoch, logs)
        return True

    def _end_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        """Ctrl-C in one callback waits for the others, or the checkpoint would hold states that miss this epoch."""
        interrupt = None
        for callback in self.callbacks:
            try:
                callback.on_epoch_end(epoch, logs)
                self.run.history._amend(logs)
            except KeyboardInterrupt as caught:
                interrupt = caught
        if interrupt is not None:
            try:
                raise interrupt
            finally:
                interrupt = None  # or its traceback and this frame would hold each other, and so the trainer

    def _train(self) -> None:
        trainer, run, cache, watch, progress = self.trainer, self.run, self.cache, self.watch, self.progress
        guard, session, history, every = trainer._guard, trainer._session, run.history, self.options.checkpoint_every
        train, calibration = trainer._train_batch, trainer._calibration if isinstance(self.data, Stream) else None
        listeners = [
            each.on_train_batch_end
            for each in self.callbacks
            if getattr(each.on_train_batch_end, "__func__", None) not in _BUILT_IN_HOOKS
        ]
        if progress is not None and type(progress).on_train_batch_end is not Progress.on_train_batch_end:
            progress = None
        with closing(prefetched(self._batches(), self.data, self.options.prefetch, self._stopped)) as batches:
            for batch, passes, offset in batches:
                if trainer._stop_requested or history.stopped_early:
                    return
                if guard.waiters:
                    guard.give_way()
                with guard.lock:
                    step = session.step
                    try:
                        inputs = batch.inputs if cache is None else cache.features(batch)
                        loss = train(inputs, batch.targets, batch.weights, cache is not None)
                    except DataError as problem:
                        raise name_the_sample(trainer, batch, problem) from None
                    finally:
                        if session.step != step:  # also when Ctrl-C arrives between the update and here
                            run.batch, run.passes, run.offset = run.batch + 1, passes, offset
                            if calibration is not None:
                                calibration.offer(batch.inputs, trainer._seed)
                self.steps_taken += 1
                if self.steps_taken == watch.due:
                    watch.look(self.steps_taken, loss, inputs, batch, cache is not None)
                if progress is not None:
                    progress._count(run.batch - 1, loss, len(inputs[0]))
                for listener in listeners:
                    listener(run.batch - 1, {"loss": loss, "size": len(inputs[0])})
                if (
                    every
                    and session.step % every == 0
                    and not (self.pilot and self._is_steered() and self.pilot.harm())
                ):
                    self._save()

    def _batches(self) -> Any:
        run, options, data = self.run, self.options, self.data
        if isinstance(data, Samples):
            assert self.steps is not None
            count = self.steps - run.batch
            return data.for_training(
                options.batch_size, count, run.passes, run.offset, options.shuffle, self.trainer._seed
            )
        skip = run.iterator is not data.source
        run.iterator = data.source if data.is_one_shot else None
        left = None if options.steps_per_epoch is None else options.steps_per_epoch - run.batch
        return data.for_training(left, run.passes, run.offset, skip, self._stopped)

    def _stopped(self) -> bool:
        return self.trainer._stop_requested

    def _save(self, is_last: bool = False) -> None:
        if self.options.checkpoint is not None:
            self.run.saves_quickly = not is_last
            try:
                self.trainer.save_checkpoint(self.options.checkpoint)
            finally:
                self.run.saves_quickly = False

    def _has_another_optimizer(self) -> bool:
        trainer, saved = self.trainer, self.run.saved_optimizer
        if (
            saved is None
            or trainer._rate.is_open
            or any(isinstance(each, ReduceLROnPlateau) for each in self.callbacks)
        ):
            return False
        usual = settings_of(type(trainer.optimizer)())
        return usual | saved != usual | settings_of(trainer.optimizer)

    def _check_resumable(self) -> None:
        run, trainer = self.run, self.trainer
        if (saved := run.saved_optimizer) is not None:
            resuming.check_optimizer(saved, trainer.optimizer, trainer._rate.is_given)
        resuming.check_plan(run, self.plan)
        resuming.check_format_1_loss(run, trainer._settings, self.figures)
        if run.history.epochs and (run.history.epochs >= self.options.epochs or run.history.stopped_early):
            resuming.check_finished(run, self.plan, self._has_another_optimizer())
        if isinstance(self.data, Samples) and run.offset >= self.data.count_batches(self.options.batch_size):
            raise CheckpointError("the run's position lies beyond the end of its data")


_BUILT_IN_HOOKS = (Callback.on_train_batch_end, Progress.on_train_batch_end)
