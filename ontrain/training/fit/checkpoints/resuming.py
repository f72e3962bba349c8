"""What must stay the same for a run to carry on. What a resumed run leaves out never falls back to a default."""

from collections.abc import Collection, Mapping
from typing import Any

from ontrain._arithmetic import ceil_div
from ontrain.errors import CheckpointError
from ontrain.formats.conventions import Conventions
from ontrain.training.default_losses import usual_loss
from ontrain.training.fit.checkpoints.terms import changed_fields
from ontrain.training.fit.run_state import RunState
from ontrain.training.optimizer_text import FUNCTION, settings_of
from ontrain.training.optimizers import Optimizer
from ontrain.training.settings import Settings

_NEW_RUN = "To start a new run from its weights, use load_checkpoint(path, weights_only=True) and no resume"
_OF_THE_DATA = ("samples", "validation_split", "targets")
_OF_THE_POSITION = ("steps_per_epoch", "batch_size", "shuffle")


def check_resumable(
    run: RunState,
    terms: Mapping[str, Any],
    settings: Settings,
    optimizer: Optimizer,
    *,
    epochs: int,
    is_rate_given: bool,
    is_optimizer_changed: bool,
) -> None:
    """Refuse to carry `run` on, up to `epochs`, under other `terms` than its own. A new run passes."""
    if run.saved_optimizer is not None:
        _check_optimizer(run.saved_optimizer, optimizer, is_rate_given)
    _check_terms(run, terms)
    _check_format_1_loss(run, settings, terms["figures"])
    if run.history.epochs and (run.history.epochs >= epochs or run.history.stopped_early):
        _check_finished(run, terms, is_optimizer_changed)
    if isinstance(terms["samples"], int) and run.offset >= ceil_div(terms["samples"], terms["batch_size"]):
        raise CheckpointError("the run's position lies beyond the end of its data")


def has_another_optimizer(run: RunState, optimizer: Optimizer) -> bool:
    """Whether the run came from a checkpoint whose optimizer had other settings."""
    if run.saved_optimizer is None:
        return False
    usual = settings_of(type(optimizer)())
    return usual | run.saved_optimizer != usual | settings_of(optimizer)


def _check_terms(run: RunState, terms: Mapping[str, Any]) -> None:
    is_within_a_pass = bool(run.batch or run.offset)
    if not (is_within_a_pass or run.history.epochs):
        return
    if left_out := [name[:40] for name in run.terms.get("stated", ()) if name not in terms["stated"]]:
        raise _left_out_error(left_out)
    changes = [
        "other targets" if key == "targets" else f"{key}={str(run.terms.get(key))[:40]!r}, not {terms.get(key)!r}"
        for key in _OF_THE_DATA + (_OF_THE_POSITION if is_within_a_pass else ())
        if run.terms.get(key) != terms.get(key)
    ]
    before, now = run.terms.get("digests", {}), terms.get("digests", {})
    changes += [f"other {key.rpartition(' ')[0]}" for key in now if before.get(key, now[key]) != now[key]]
    if changes:
        raise CheckpointError(
            f"the data or its order has changed since the run in the checkpoint, which had {changes[0]}: give it the "
            f"same data and options. {_NEW_RUN}"
        )


def _check_finished(run: RunState, terms: Mapping[str, Any], is_optimizer_changed: bool) -> None:
    """With no step left, a new setting would do nothing, and the old weights would pass for its result."""
    changed = [key for key in ("objective", *_OF_THE_POSITION) if run.terms.get(key, terms.get(key)) != terms.get(key)]
    if changed or is_optimizer_changed:
        what = "another optimizer or rate" if not changed else "another " + changed[0].replace("objective", "loss")
        raise CheckpointError(f"the run is finished, and was made with {what}: give more epochs. {_NEW_RUN}")


def _check_format_1_loss(run: RunState, settings: Settings, figures: Collection[str]) -> None:
    """Format 1 does not say its loss, and its release took squared error where the targets now choose another."""
    if "loss" not in settings.left_out or not run.terms or "stated" in run.terms:
        return
    is_settled_anew = any(loss != usual_loss(settings.model, position) for position, loss in settings.losses.items())
    if is_settled_anew or ("metrics" in settings.left_out and len(figures) > len(run.terms.get("figures", figures))):
        raise CheckpointError(
            "the checkpoint is of an earlier release, which may have had another default loss: name the run's, "
            'such as loss="mse"'
        )


def _check_optimizer(saved: Mapping[str, Any], optimizer: Optimizer, is_rate_given: bool) -> None:
    """Refuse a default in the place of the run's own setting. One that is given anew is meant."""
    usual = settings_of(type(optimizer)())
    stated = {"learning_rate", *changed_fields(optimizer)}
    left_out = [name[:40] for name, value in saved.items() if name not in stated and value != usual.get(name)]
    left_out += ["a function as its learning_rate"] * (saved["learning_rate"] == FUNCTION and not is_rate_given)
    if left_out:
        raise _left_out_error(left_out)


def _left_out_error(names: Collection[str]) -> CheckpointError:
    return CheckpointError(f"the run was made with {', '.join(names)}, which resuming must give again. {_NEW_RUN}")


def check_conventions(before: Conventions, now: Conventions) -> None:
    changes = now.changes_from(before)
    for what, field in (("classes", "labels"), ("columns", "columns"), ("input range", "input_range")):
        if field in changes and (old := getattr(before, field)) is not None:
            raise changed_error(what, old, changes[field])


def changed_error(what: str, old: tuple[Any, ...], new: tuple[Any, ...]) -> CheckpointError:
    start = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0) // 8 * 8
    shown = [", ".join(["..."] * bool(start) + [repr(each)[:60] for each in side[start:][:8]]) for side in (old, new)]
    return CheckpointError(
        f"the checkpoint was made with the {what} {shown[0]}, and here it is {shown[1]}: "
        "give it the same data (--labels fixes the order of classes), or start a new run with another checkpoint file"
    )
