"""What a checkpoint holds, and taking it up: all of it, or none."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._files import PathLike
from ontrain.data.described import any_has_moved
from ontrain.errors import CheckpointError, OptionError
from ontrain.formats import conventions
from ontrain.formats.conventions import Conventions
from ontrain.training import optimizer_text, rebuilding
from ontrain.training.default_losses import FAMILIES, family_of
from ontrain.training.fit import checkpoint_file
from ontrain.training.fit.resuming import changed_error, check_conventions
from ontrain.training.fit.run import Baseline, Run
from ontrain.training.optimizers import Optimizer
from ontrain.training.options import number
from ontrain.training.selection import select
from ontrain.training.settings import Settings
from ontrain.training.state import count, flatten, paired
from ontrain.training.step.session import Session

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_POSITION = ("passes", "offset", "batch")


def save(trainer: Trainer, path: PathLike) -> None:
    session, run = trainer._session, trainer._run
    groups: dict[str, Mapping[str, np.ndarray]] = {
        "weights": session.weight_views,
        "optimizer": flatten(session.state_views),
        "extra": session.extra_state,
    }
    callbacks = []
    for position, (name, state) in enumerate(run.current_callback_states()):
        groups[f"callback/{position}"] = {key: each for key, each in state.items() if isinstance(each, np.ndarray)}
        callbacks.append([name, {key: each for key, each in state.items() if not isinstance(each, np.ndarray)}])
    if (sums := run.sums if run.callbacks is None else trainer._steps.sums) is not None:
        groups["run"] = {"sums": sums}
    header: dict[str, Any] = {
        "model": trainer.model.network.fingerprint,
        "optimizer": type(trainer.optimizer).__name__,
        "optimizer_settings": describe(trainer.optimizer),
        "rate": {"is_open": trainer._rate.is_open, "found": trainer._rate.found},
        "labels": trainer.model.conventions.labels,
        "conventions": trainer._conventions.known(),
        "trainable": trainer.trainable,
        "step": trainer.step,
        "seed": trainer._seed,
        "run": {
            **{field: getattr(run, field) for field in _POSITION},
            "seconds": run.seconds,
            "plan": run.plan,
            "baseline": run.baseline,
            "history": run.history.history,
            "epoch_seconds": run.history.seconds,
            "stopped_early": run.history.stopped_early,
            "callbacks": callbacks,
        },
    }
    if "loss" in trainer._settings.left_out and trainer._are_losses_settled:
        header["losses"] = list(map(family_of, trainer._settings.losses.values()))
    if trainer._calibration is not None:
        header["calibration"], groups["calibration"] = trainer._calibration.saved(measure=not run.saves_quickly)
    checkpoint_file.write(path, header, flatten(groups))
    trainer._own_checkpoints.add(os.path.realpath(path))


def load(trainer: Trainer, path: PathLike, weights_only: bool = False) -> None:
    if trainer._run.callbacks is not None and trainer._guard.fitting is not None:
        raise OptionError("a checkpoint cannot be loaded while fit is running")
    header, arrays = checkpoint_file.read(path)
    name = repr(os.fspath(path))
    try:
        if header["model"] != trainer.model.network.fingerprint:
            raise CheckpointError(f"the checkpoint {name} belongs to another model, or to one with another head")
        settings = trainer._settings if weights_only else _settings(trainer._settings, header)
        session, calibration = rebuilding.parts_for(trainer, settings)
        if not weights_only:
            _check_owner(session, header, arrays, name)
        used = _conventions(trainer, header, weights_only)
        copies = paired(session.weight_views, _group(arrays, "weights"))
        extra = _group(arrays, "extra")
        ranges = {key: view for key, view in session.extra_state.items() if key in extra}
        copies += paired(ranges, extra, finite=False)
        if calibration is not None:
            calibration = calibration.taken_up(header.get("calibration", {}), _group(arrays, "calibration"))
        if not weights_only:
            copies += paired(flatten(session.state_views), _group(arrays, "optimizer"), finite=False)
            step, seed, run = count(header["step"]), count(header["seed"], math.inf), _run(header, arrays)
            rate = _rate(header, run.saved_optimizer or {})
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as problem:
        reason = f"it lacks {problem}" if isinstance(problem, KeyError) else str(problem)
        raise checkpoint_file.damaged(path, reason) from None
    for view, array in copies:
        view[...] = array
    trainer._weight_edits += 1
    trainer._adopt(used)
    rebuilding.take_over(trainer, settings, session, calibration)
    trainer._own_checkpoints.add(os.path.realpath(path))
    if weights_only:
        session.restart_average()
    else:
        session.step, trainer._seed, trainer._run = step, seed, run
        if rate is not None and not trainer._rate.is_given:
            trainer._rate.inherit(session, *rate)
        trainer._are_losses_settled |= "losses" in header


def describe(optimizer: Optimizer) -> str:
    return optimizer_text.describe(optimizer_text.settings_of(optimizer))


def _conventions(trainer: Trainer, header: dict[str, Any], weights_only: bool) -> Conventions:
    """The trainer's, with those of the checkpoint's data. Its model may be the run's source or the run's result."""
    used, own = conventions.parse(header.get("conventions", {})), trainer._conventions
    source = conventions.parse({"labels": header.get("labels")}).labels
    saved, in_file = used.labels or source, trainer.model.conventions.labels
    now = own.labels or (saved if in_file == source else in_file)
    if saved is not None and now is not None and now != saved:
        # Weights may start a run on quite other classes, but a class that is in both must not take another's rows.
        if not weights_only or any_has_moved(saved, now):
            raise changed_error("classes", saved, now)
        used = dataclasses.replace(used, labels=None)
    if not weights_only:
        check_conventions(used, own)
    return used.updated(own)


def _rate(header: dict[str, Any], settings: Mapping[str, Any]) -> tuple[Any, float | None] | None:
    """The run's rate, and what was found if none was given; None if it has none yet. Format 1's count as given."""
    saved = header.get("rate", {"is_open": False})
    if saved["is_open"] and saved["found"] is None:
        return None
    return settings["learning_rate"], number("its rate", saved["found"], above=0) if saved["is_open"] else None


def _settings(settings: Settings, header: dict[str, Any]) -> Settings:
    """With the run's own choices, where they were the defaults of its data or of its release."""
    if (families := header.get("losses")) and "loss" in settings.left_out:
        if len(families) != len(settings.losses) or not set(families) <= set(FAMILIES):
            raise ValueError("its losses are unknown")
        settings = settings.with_losses(dict(enumerate(families)))
    saved, own = set(header["trainable"]), set(settings.trainable)
    # Format 1's release trained a fixed front end, such as a mel matrix, with the layers.
    if "rate" not in header and saved > own > set() and own == set(select(settings.model, settings.losses, "layers")):
        names = tuple(weight.name for weight in settings.model.network.weights if weight.name in saved)
        if all(name.endswith(("/kernel", "/bias")) for name in saved - own):
            settings = dataclasses.replace(settings, trainable=names)
    return settings


def _check_owner(session: Session, header: dict[str, Any], arrays: Mapping[str, np.ndarray], name: str) -> None:
    optimizer, trainable, ranges = type(session.optimizer).__name__, session.gradient_views, _group(arrays, "extra")
    if header["optimizer"] != optimizer:
        difference = f"with {str(header['optimizer'])[:40]!r}, and this trainer uses {optimizer!r}"
    elif set(header["trainable"]) != trainable.keys():
        difference = f"with other trainable weights ({len(header['trainable'])}, and here {len(trainable)})"
    elif _group(arrays, "optimizer").keys() != flatten(session.state_views).keys():
        difference = f"with other settings of {optimizer}, which keep other state"
    elif bool(ranges) != bool(session.extra_state):
        difference = "with another value of quantization_aware"
    else:
        return
    raise CheckpointError(f"the checkpoint {name} was made {difference}; weights_only=True loads just its weights")


def _group(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(group + "/"): array for name, array in arrays.items() if name.startswith(group + "/")}


def _run(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Run:
    saved = header["run"]
    run = Run(seconds=float(saved["seconds"]), plan=dict(saved["plan"]))
    for field in _POSITION:
        setattr(run, field, count(saved[field]))
    run.saved_optimizer = optimizer_text.parse(header["optimizer_settings"])
    stated, digests = [*run.plan.get("stated", []), *run.plan.get("figures", [])], run.plan.get("digests", {})
    if not (all(isinstance(name, str) for name in stated) and isinstance(digests, dict)):
        raise ValueError("its plan makes no sense")
    run.baseline = Baseline(*map(float, saved["baseline"])) if saved.get("baseline") else None
    run.sums = np.array(arrays["run/sums"], np.float64) if "run/sums" in arrays else None
    history = run.history
    history.seconds = [float(each) for each in saved["epoch_seconds"]]
    history._figures = {name: [float(each) for each in values] for name, values in saved["history"].items()}
    if any(len(values) != history.epochs for values in history.values()):
        raise ValueError("its history is ragged")
    history.stopped_early = bool(saved["stopped_early"])
    for position, (name, state) in enumerate(saved["callbacks"]):
        own = {key: array.copy() for key, array in _group(arrays, f"callback/{position}").items()}
        run.callback_states.append((str(name), {**state, **own}))
    return run
