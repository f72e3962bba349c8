"""One call of `fit`: taking up a run or starting one, what comes before its first step, and what after its last."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.training.fit.arguments import FitArguments
from ontrain.training.fit.callbacks.base import TrainerInFit
from ontrain.training.fit.callbacks.dispatch import Callbacks
from ontrain.training.fit.checkpoints.resuming import check_resumable, has_another_optimizer
from ontrain.training.fit.checkpoints.terms import terms_of
from ontrain.training.fit.history import History
from ontrain.training.fit.loop import Loop
from ontrain.training.fit.run_state import Runs, RunState
from ontrain.training.fit.validation import training_and_validation
from ontrain.training.fit.warning import warn
from ontrain.training.optimizer_text import describe, settings_of
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.intake import Intake
from ontrain.training.parts.rate_source import RateSource


def fit(
    trainer: TrainerInFit,
    engine: Engine,
    intake: Intake,
    rate: RateSource,
    runs: Runs,
    samples: Samples | Stream,
    arguments: FitArguments,
) -> History:
    """`trainer` goes to the callbacks, and reads and writes the checkpoints, which a subclass may do in its own way."""
    with engine.guard.one_fit():
        callbacks = Callbacks(arguments.callbacks, arguments.verbose)
        with engine.guard.soon():
            run, arguments = _run_for(arguments, runs, rate, trainer.load_checkpoint)
        training, validation = training_and_validation(engine, intake, samples, arguments)

        def is_optimizer_changed() -> bool:
            is_rate_steered = rate.is_open or callbacks.may_lower_the_rate
            return not is_rate_steered and has_another_optimizer(run, engine.session.optimizer)

        figures = engine.figure_names()
        terms = terms_of(engine.settings, training, validation, arguments, figures, runs.required_options)
        check_resumable(
            run,
            terms,
            engine.settings,
            engine.session.optimizer,
            epochs=arguments.epochs,
            is_rate_given=rate.is_given,
            is_optimizer_changed=is_optimizer_changed(),
        )
        save = functools.partial(_save, trainer.save_checkpoint, arguments.checkpoint, run)
        loop = Loop(engine, rate, runs, run, training, validation, arguments, callbacks, save)

        history = run.history = copy.deepcopy(run.history)  # the one that an earlier fit returned stays as it was
        history.interrupted, history.best_epoch = False, None
        reported = figures + (["val_" + name for name in figures] if validation is not None else [])
        callbacks.begin_run(trainer, run, {"epochs": arguments.epochs, "steps": loop.steps, "figures": reported})
        if is_optimizer_changed():
            before, now = describe(run.saved_optimizer or {}), describe(settings_of(engine.session.optimizer))
            warn(f"the run was made with {before!r}, and carries on with {now!r}")

        with engine.guard.soon():
            _restore_sums(engine, run, figures)
            if engine.calibration is not None and isinstance(training, Samples):
                engine.calibration.meet(training, engine.seed)
            run.terms, run.saved_optimizer, run.callbacks, runs.latest = terms, None, callbacks.members, run
        try:
            loop.run_epochs()
        finally:
            with engine.guard.soon():
                run.sums, run.callback_states = engine.steps.sums.copy(), run.current_callback_states()
                run.callbacks, runs.stop_requested = None, False

        if not history.interrupted:
            with engine.guard.soon():
                engine.session.adopt_average()  # after the last checkpoint, so that a longer run carries on from that
            loop.warn_if_wrecked()
        callbacks.end_run(history)
        return history


def _run_for(
    arguments: FitArguments, runs: Runs, rate: RateSource, load_checkpoint: Callable[[Any], None]
) -> tuple[RunState, FitArguments]:
    """A new run, or the one to resume, whose batch size then stands in for a default."""
    if not arguments.resume:
        if arguments.checkpoint is not None:
            runs.check_may_overwrite(arguments.checkpoint)
        rate.start_anew()
        return runs.latest.following(), arguments
    if arguments.checkpoint is not None and os.path.exists(arguments.checkpoint):
        load_checkpoint(arguments.checkpoint)
    size = runs.latest.terms.get("batch_size")
    if not arguments.is_batch_size_given and type(size) is int and size > 0:
        arguments = dataclasses.replace(arguments, batch_size=size)
    return runs.latest, arguments


def _restore_sums(engine: Engine, run: RunState, figures: list[str]) -> None:
    """Those of an epoch that is resumed halfway; zeros otherwise."""
    sums = engine.steps.sums
    sums[...] = 0
    if run.batch and run.sums is not None and run.terms.get("figures") == figures:
        sums[: run.sums.size] = run.sums.ravel()[: sums.size]  # an earlier release kept fewer behind the same figures


def _save(save_checkpoint: Callable[[Any], None], path: Any, run: RunState, is_last: bool) -> None:
    if path is not None:
        run.saves_quickly = not is_last
        try:
            save_checkpoint(path)
        finally:
            run.saves_quickly = False
