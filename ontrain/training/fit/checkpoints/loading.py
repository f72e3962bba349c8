"""Taking up a checkpoint: all of it, or none."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain._options import number
from ontrain.data.described import any_has_moved
from ontrain.errors import CheckpointError, OptionError
from ontrain.formats import conventions
from ontrain.formats.conventions import Conventions
from ontrain.graph import Weight
from ontrain.model.model import Model
from ontrain.training import optimizer_text
from ontrain.training.default_losses import FAMILIES
from ontrain.training.fit.checkpoints import file_format
from ontrain.training.fit.checkpoints.resuming import changed_error, check_conventions
from ontrain.training.fit.history import History
from ontrain.training.fit.run_state import Baseline, Runs, RunState
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.intake import Intake
from ontrain.training.parts.rate_source import RateSource
from ontrain.training.parts.state_arrays import flatten
from ontrain.training.saved_values import count, paired, weights_checksum
from ontrain.training.selection import select
from ontrain.training.settings import Settings
from ontrain.training.step.session import Session


def load(path: PathLike, engine: Engine, intake: Intake, rate: RateSource, runs: Runs, weights_only: bool) -> None:
    if runs.latest.callbacks is not None and engine.guard.fitting is not None:
        raise OptionError("a checkpoint cannot be loaded while fit is running")
    header, arrays = file_format.read(path)
    name, model, calibration = repr(os.fspath(path)), engine.settings.model, engine.calibration
    try:
        if header["model"] != model.network.fingerprint:
            raise CheckpointError(f"the checkpoint {name} belongs to another model, or to one with another head")
        settings = engine.settings if weights_only else _settings(engine.settings, header)
        weights = _group(arrays, "weights")
        left_out = _left_out(model, header, weights, name)
        settings = dataclasses.replace(settings, edited=settings.edited.difference(left_out)).with_weights(weights)
        session = engine.session_for(settings)
        if not weights_only:
            _check_owner(session, header, arrays, name)
        used = _conventions(model, intake.conventions.current, header, weights_only)
        views = {key: session.weight_views[key] for key in session.weight_views if key not in left_out}
        copies = [pair for pair in paired(views, weights) if pair[0].flags.writeable]
        live, network = session.live_weights, model.network
        copies += [(live[key], network.initial_values(weight)) for key, weight in left_out.items() if key in live]
        extra = _group(arrays, "extra")
        ranges = {key: view for key, view in session.extra_state.items() if key in extra}
        copies += paired(ranges, extra, finite=False)
        if calibration is not None:
            calibration = calibration.taken_up(header.get("calibration", {}), _group(arrays, "calibration"))
        if not weights_only:
            copies += paired(flatten(session.state_views), _group(arrays, "optimizer"), finite=False)
            step, seed, run = count(header["step"]), count(header["seed"], math.inf), _run(header, arrays)
            saved_rate = _rate(header, run.saved_optimizer or {})
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as problem:
        reason = f"it lacks {problem}" if isinstance(problem, KeyError) else str(problem)
        raise file_format.damaged(path, reason) from None
    for view, array in copies:
        view[...] = array
    engine.weight_edits += 1
    engine.calibration = calibration
    engine.switch_to(settings, session)
    intake.conventions.adopt(used)
    runs.claim_checkpoint(path)
    if weights_only:
        session.restart_average()
    else:
        session.step, engine.seed, runs.latest = step, seed, run
        if saved_rate is not None and not rate.is_given:
            rate.inherit(*saved_rate)
        intake.are_losses_settled |= "losses" in header


def _left_out(model: Model, header: dict[str, Any], saved: Mapping[str, np.ndarray], name: str) -> dict[str, Weight]:
    """The frozen weights that have only a checksum: all in a C library's state, and else those read as stored."""
    if "frozen" not in header:
        return {}
    frozen = {each.name: each for each in model.network.weights if each.name not in saved}
    if weights_checksum(map(model.network.initial_values, frozen.values())) != header["frozen"]:
        raise CheckpointError(f"the state {name} was saved for a model whose frozen weights have other values")
    return frozen


def _conventions(model: Model, own: Conventions, header: dict[str, Any], weights_only: bool) -> Conventions:
    """The trainer's `own`, with those of the checkpoint's data. The model may be the run's source or its result."""
    used = conventions.parse(header.get("conventions", {}))
    source = conventions.parse({"labels": header.get("labels")}).labels
    saved, in_file = used.labels or source, model.conventions.labels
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


def _run(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> RunState:
    saved = header["run"]
    run = RunState(seconds=float(saved["seconds"]), terms=dict(saved["plan"]))
    run.passes, run.offset, run.batch = count(saved["passes"]), count(saved["offset"]), count(saved["batch"])
    run.saved_optimizer = optimizer_text.parse(header["optimizer_settings"])
    if "rate_bits" in header:  # from a C library, which prints no floats
        rate = np.array(count(header["rate_bits"], 2**63), np.int64).view(np.float64).item()
        run.saved_optimizer["learning_rate"] = number("its rate", rate, at_least=0)
    stated, digests = [*run.terms.get("stated", []), *run.terms.get("figures", [])], run.terms.get("digests", {})
    if not (all(isinstance(name, str) for name in stated) and isinstance(digests, dict)):
        raise ValueError("its plan makes no sense")
    run.baseline = Baseline(*map(float, saved["baseline"])) if saved.get("baseline") else None
    run.sums = np.array(arrays["run/sums"], np.float64) if "run/sums" in arrays else None
    history = run.history = History(dict(saved["history"].items()), saved["epoch_seconds"])
    if any(len(values) != history.epochs for values in history.values()):
        raise ValueError("its history is ragged")
    history.stopped_early = bool(saved["stopped_early"])
    for position, (name, state) in enumerate(saved["callbacks"]):
        own = {key: array.copy() for key, array in _group(arrays, f"callback/{position}").items()}
        run.callback_states.append((str(name), {**state, **own}))
    return run
