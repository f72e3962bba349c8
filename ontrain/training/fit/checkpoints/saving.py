"""What a checkpoint holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain.training import optimizer_text
from ontrain.training.default_losses import family_of
from ontrain.training.fit.checkpoints import file_format
from ontrain.training.fit.run_state import Runs
from ontrain.training.optimizers import Optimizer
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.intake import Intake
from ontrain.training.parts.rate_source import RateSource
from ontrain.training.parts.state_arrays import flatten
from ontrain.training.saved_values import weights_checksum


def save(path: PathLike, engine: Engine, intake: Intake, rate: RateSource, runs: Runs) -> None:
    file_format.write(path, *contents(engine, intake, rate, runs))
    runs.claim_checkpoint(path)


def contents(
    engine: Engine, intake: Intake, rate: RateSource, runs: Runs
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and the arrays."""
    settings, session, run = engine.settings, engine.session, runs.latest
    groups: dict[str, Mapping[str, np.ndarray]] = {
        "weights": session.held_weights,
        "optimizer": flatten(session.state_views),
        "extra": session.extra_state,
    }
    callbacks = []
    for position, (name, state) in enumerate(run.current_callback_states()):
        groups[f"callback/{position}"] = {key: each for key, each in state.items() if isinstance(each, np.ndarray)}
        callbacks.append([name, {key: each for key, each in state.items() if not isinstance(each, np.ndarray)}])
    if (sums := run.sums if run.callbacks is None else engine.steps.sums) is not None:
        groups["run"] = {"sums": sums}
    header: dict[str, Any] = {
        "model": settings.model.network.fingerprint,
        "optimizer": type(session.optimizer).__name__,
        "optimizer_settings": describe(session.optimizer),
        "rate": {"is_open": rate.is_open, "found": rate.found},
        "labels": settings.model.conventions.labels,
        "conventions": intake.conventions.current.known(),
        "trainable": settings.trainable,
        "step": session.step,
        "seed": engine.seed,
        "run": {
            "passes": run.passes,
            "offset": run.offset,
            "batch": run.batch,
            "seconds": run.seconds,
            "plan": run.terms,
            "baseline": run.baseline,
            "history": run.history.history,
            "epoch_seconds": run.history.seconds,
            "stopped_early": run.history.stopped_early,
            "callbacks": callbacks,
        },
    }
    if left_out := [name for name in session.weight_views if name not in session.held_weights]:
        header["frozen"] = weights_checksum(session.weight_views[name] for name in left_out)
    if "loss" in settings.left_out and intake.are_losses_settled:
        header["losses"] = list(map(family_of, settings.losses.values()))
    if engine.calibration is not None:
        saved = engine.calibration.saved(session.held_weights, measure=not run.saves_quickly)
        header["calibration"], groups["calibration"] = saved
    return header, flatten(groups)


def describe(optimizer: Optimizer) -> str:
    return optimizer_text.describe(optimizer_text.settings_of(optimizer))
