"""The epochs of a run, and the steps of an epoch."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from ontrain.data.batching.batches import Advance
from ontrain.data.batching.mixup import check_mixable, mixed
from ontrain.data.batching.prefetch import prefetched
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.errors import DataError, DivergenceError
from ontrain.training.fit.arguments import FitArguments
from ontrain.training.fit.callbacks.dispatch import Callbacks
from ontrain.training.fit.front_cache import FrontCache, front_caches
from ontrain.training.fit.rate.auto_rate import AutoRate
from ontrain.training.fit.rate.high_rate_alarm import HighRateAlarm
from ontrain.training.fit.rate.trial_samples import Stopped, TrialSamples
from ontrain.training.fit.run_state import Runs, RunState
from ontrain.training.fit.warning import warn
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.evaluation import evaluate
from ontrain.training.parts.rate_source import RateSource

_log = logging.getLogger("ontrain")


class Loop:
    """Moves `run` on. `save` writes any checkpoint, and is told whether that is the last of this call."""

    def __init__(
        self,
        engine: Engine,
        rate: RateSource,
        runs: Runs,
        run: RunState,
        training: Samples | Stream,
        validation: Samples | Stream | None,
        arguments: FitArguments,
        callbacks: Callbacks,
        save: Callable[..., None],
    ) -> None:
        self._engine, self._rate, self._runs, self._run = engine, rate, runs, run
        self._training, self._validation = training, validation
        self._arguments, self._callbacks, self._save = arguments, callbacks, save
        self.steps = arguments.steps_per_epoch or training.count_batches(arguments.batch_size)  # in an epoch, if known
        self._steps_taken = 0
        self._can_repeat = isinstance(training, Samples) or not training.is_one_shot
        self._alarm = HighRateAlarm(engine, is_armed=not rate.is_open)
        self._auto_rate: AutoRate | None = None
        self._cache: FrontCache | None = None
        self._validation_cache: FrontCache | None = None
        if arguments.mixup:
            check_mixable(training.layout)
        if arguments.cache_frozen:
            repeats = arguments.epochs - run.history.epochs > 1 or arguments.steps_per_epoch is not None
            steady = [None if arguments.mixup else training, validation]
            with engine.guard.soon():
                self._cache, self._validation_cache = front_caches(engine, steady, repeats)

    def run_epochs(self) -> None:
        try:
            self._epochs()
        except (KeyboardInterrupt, DataError):  # the weights are sound, and the steps so far are kept
            self._save(is_last=False)
            raise
        finally:
            self._callbacks.close_bar()
        if self._run.history.interrupted:
            self._save(is_last=True)

    def warn_if_wrecked(self) -> None:
        self._alarm.confirm(self._steps_taken)

    def _epochs(self) -> None:
        history, epochs = self._run.history, self._arguments.epochs
        if history.epochs >= epochs or history.stopped_early:
            return
        with ExitStack() as stack:
            try:
                if self._rate.is_open and self._engine.settings.trainable:
                    self._find_rate(stack)
                while history.epochs < epochs and not history.stopped_early and self._epoch():
                    self._save(is_last=history.epochs == epochs or history.stopped_early)
            except Stopped:
                history.interrupted = True

    def _find_rate(self, stack: ExitStack) -> None:
        run, arguments, progress = self._run, self._arguments, self._callbacks.progress
        samples = TrialSamples(self._engine, self._training, self._cache, arguments.batch_size, self._runs.is_stopping)
        auto_rate = AutoRate(self._engine, self._rate, samples, _log.info if progress is None else progress.say)
        self._auto_rate = stack.enter_context(closing(auto_rate))
        steps, earlier = self.steps and self.steps * arguments.epochs, run.baseline if self._can_repeat else None
        run.baseline = auto_rate.begin(steps, arguments.prefetch, earlier)

    def _steering(self) -> AutoRate | None:
        return self._auto_rate if self._rate.is_open else None  # a callback may have set the rate since

    def _epoch(self) -> bool:
        """Train and validate what is left of an epoch. False if it did not reach its end."""
        run, history, stopped = self._run, self._run.history, self._runs.is_stopping
        epoch, began, wanted = history.epochs, time.perf_counter() - run.seconds, self._arguments.steps_per_epoch
        if not stopped():
            self._callbacks.begin_epoch(epoch)
            if auto_rate := self._steering():
                self._train_without_harm(auto_rate)
            else:
                self._train()
        validated = self._validate() if run.batch and not stopped() else {}
        if stopped():
            history.interrupted, run.seconds = True, time.perf_counter() - began
            return False
        if wanted and run.batch < wanted and not history.stopped_early:
            warn(f"the stream ran out in epoch {epoch + 1}, after {run.offset} batches in all, so training ends here")
            history.stopped_early = True
        if not run.batch:
            self._save(is_last=True)
            return False
        with self._engine.guard.soon():
            logs = self._engine.steps.take_means() | {"val_" + name: value for name, value in validated.items()}
            history.add_epoch(logs, time.perf_counter() - began)
            run.batch, run.seconds = 0, 0.0
            if run.offset and wanted is None:
                run.passes, run.offset = run.passes + 1, 0
        self._callbacks.end_epoch(epoch, logs, history)
        return True

    def _validate(self) -> dict[str, float]:
        if self._validation is None:
            return {}
        arguments, cache = self._arguments, self._validation_cache
        return evaluate(
            self._engine,
            self._validation,
            arguments.batch_size,
            arguments.validation_steps,
            prefetch=arguments.prefetch,
            with_features=None if cache is None else cache.with_features,
            stopped=self._runs.is_stopping,
        )

    def _train_without_harm(self, auto_rate: AutoRate) -> None:
        """Train what is left of the epoch; and again from there, at a lower rate, while that harms the model."""
        run, sums = self._run, self._engine.steps.sums
        mark = run.batch, run.passes, run.offset, sums.copy()
        auto_rate.mark()
        while True:
            try:
                self._train()
                if not (harm := auto_rate.harm()):
                    return
            except DivergenceError as problem:
                if not problem.rate_can_help:
                    raise
                harm = "values stopped being finite"
            self._callbacks.close_bar()
            run.batch, run.passes, run.offset, sums[...] = mark
            auto_rate.go_back()
            if self._runs.stop_requested:  # the checkpoint gets sound weights, and the resumed run meets the harm again
                return
            auto_rate.slow_down(harm, run.history.epochs, self._can_repeat)

    def _train(self) -> None:
        engine, runs, run, cache, alarm = self._engine, self._runs, self._run, self._cache, self._alarm
        guard, session, history, every = engine.guard, engine.session, run.history, self._arguments.checkpoint_every
        calibration = engine.calibration if isinstance(self._training, Stream) else None
        progress, hooks = self._callbacks.step_hooks()
        batches = prefetched(self._batches(), self._training, self._arguments.prefetch, runs.is_stopping)
        with closing(batches):
            for batch, passes, offset in batches:
                if runs.stop_requested or history.stopped_early:
                    return
                if guard.waiters:
                    guard.give_way()
                with guard.lock:
                    step = session.step
                    try:
                        if cache is not None:
                            batch = cache.with_features(batch)
                        loss = engine.train(batch)
                    finally:
                        if session.step != step:  # also when Ctrl-C arrives between the update and here
                            run.batch, run.passes, run.offset = run.batch + 1, passes, offset
                            if calibration is not None:
                                calibration.offer(batch.inputs, engine.seed)
                self._steps_taken += 1
                if self._steps_taken == alarm.due:
                    alarm.look(self._steps_taken, loss, batch)
                if progress is not None:
                    progress.count_step(run.batch - 1, loss, batch.size)
                for hook in hooks:
                    hook(run.batch - 1, {"loss": loss, "size": batch.size})
                if every and session.step % every == 0 and not ((auto_rate := self._steering()) and auto_rate.harm()):
                    self._save(is_last=False)

    def _batches(self) -> Iterator[Advance]:
        batches, alpha = self._unmixed_batches(), self._arguments.mixup
        return mixed(batches, self._training.layout, alpha, self._engine.seed) if alpha else batches

    def _unmixed_batches(self) -> Iterator[Advance]:
        run, arguments, samples = self._run, self._arguments, self._training
        if isinstance(samples, Samples):
            assert self.steps is not None
            count, seed = self.steps - run.batch, self._engine.seed
            return samples.for_training(arguments.batch_size, count, run.passes, run.offset, arguments.shuffle, seed)
        skip = run.iterator is not samples.source
        run.iterator = samples.source if samples.is_one_shot else None
        left = None if arguments.steps_per_epoch is None else arguments.steps_per_epoch - run.batch
        return samples.for_training(left, run.passes, run.offset, skip, self._runs.is_stopping)
