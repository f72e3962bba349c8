"""What must stay the same for a run to carry on. What a resumed run leaves out never falls back to a default."""

import dataclasses
import os
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain.data.batches import Samples, Stream
from ontrain.errors import CheckpointError
from ontrain.formats.conventions import Conventions
from ontrain.training.default_losses import usual_loss
from ontrain.training.fit.digests import checksum, digest
from ontrain.training.fit.fit_options import FitOptions
from ontrain.training.fit.run import Run
from ontrain.training.losses import Loss
from ontrain.training.optimizer_text import FUNCTION, settings_of
from ontrain.training.optimizers import Optimizer
from ontrain.training.settings import Settings

_NEW_RUN = "To start a new run from its weights, use load_checkpoint(path, weights_only=True) and no resume"
_OF_THE_DATA = ("samples", "validation_split", "targets")
_OF_THE_POSITION = ("steps_per_epoch", "batch_size", "shuffle")


def plan_of(data: Samples | Stream, validation: Samples | Stream | None, options: FitOptions) -> dict[str, Any]:
    """`data` is the part that is trained on."""
    plan: dict[str, Any] = {"steps_per_epoch": options.steps_per_epoch}
    if isinstance(data, Stream):
        return plan | {"samples": "a stream"}
    # These few targets are all that format 1 has, and all that is read of lazy ones when there is no checkpoint.
    rows, targets = data.rows[:: max(len(data) // 16, 1)], 0
    for array in data.targets:
        targets = checksum(array, rows, targets) if np.dtype(array.dtype).kind in "biuf" else targets
    sides = {"inputs": data.inputs, "targets": data.targets, "sample weights": data.weights or ()}
    if isinstance(validation, Samples) and not options.validation_split:  # the best epoch so far was chosen by it
        sides["validation data"] = [*validation.inputs, *validation.targets]
    return plan | {
        "samples": len(data),
        "batch_size": options.batch_size,
        "shuffle": options.shuffle,
        "validation_split": options.validation_split,
        "targets": f"{targets:08x}",
        "digests": {
            f"{side} {number}": found
            for side, arrays in sides.items()
            for number, array in enumerate(arrays)
            if (found := digest(array, reads_lazy=options.checkpoint is not None or options.resume))
        },
    }


def objective_of(settings: Settings, class_weight: Any) -> str:
    """A checksum of what the run minimizes."""
    built_in = [loss for loss in settings.losses.values() if isinstance(loss, Loss)]
    weights = sorted(map(str, class_weight.items())) if isinstance(class_weight, Mapping) else class_weight
    return f"{zlib.crc32(repr((built_in, settings.loss_weights, weights)).encode()):08x}"


def stated_settings(settings: Settings, options: FitOptions, **others: Any) -> list[str]:
    """The names of the settings that shape a run and are not at their defaults; each of `others` is, if it is None."""
    names = [name for name, value in others.items() if value is not None]
    names += ["shuffle=False"] * (not options.shuffle) + ["steps_per_epoch"] * bool(options.steps_per_epoch)
    names += ["keep_zeros=False"] * (not settings.keep_zeros)
    names += ["loss_weights"] * any(weight != 1 for weight in settings.loss_weights.values())
    for position, loss in settings.losses.items():
        if "loss" not in settings.left_out and loss != (usual := usual_loss(settings.model, position)):
            names += [] if isinstance(loss, type(usual)) else ["loss"]
            names += changed_fields(loss) if isinstance(loss, Loss) else []
    return sorted(set(names))


def changed_fields(spec: Any) -> list[str]:
    """Those fields of a loss or an optimizer that are not at their defaults."""
    return [field.name for field in dataclasses.fields(spec) if getattr(spec, field.name) != field.default]


def check_plan(run: Run, plan: Mapping[str, Any]) -> None:
    is_within_a_pass = bool(run.batch or run.offset)
    if not (is_within_a_pass or run.history.epochs):
        return
    if left_out := [name[:40] for name in run.plan.get("stated", ()) if name not in plan["stated"]]:
        raise _left_out_error(left_out)
    changes = [
        "other targets" if key == "targets" else f"{key}={str(run.plan.get(key))[:40]!r}, not {plan.get(key)!r}"
        for key in _OF_THE_DATA + (_OF_THE_POSITION if is_within_a_pass else ())
        if run.plan.get(key) != plan.get(key)
    ]
    before, now = run.plan.get("digests", {}), plan.get("digests", {})
    changes += [f"other {key.rpartition(' ')[0]}" for key in now if before.get(key, now[key]) != now[key]]
    if changes:
        raise CheckpointError(
            f"the data or its order has changed since the run in the checkpoint, which had {changes[0]}: give it the "
            f"same data and options. {_NEW_RUN}"
        )


def check_finished(run: Run, plan: Mapping[str, Any], has_another_optimizer: bool) -> None:
    """With no step left, a new setting would do nothing, and the old weights would pass for its result."""
    changed = [key for key in ("objective", *_OF_THE_POSITION) if run.plan.get(key, plan.get(key)) != plan.get(key)]
    if changed or has_another_optimizer:
        what = "another optimizer or rate" if not changed else "another " + changed[0].replace("objective", "loss")
        raise CheckpointError(f"the run is finished, and was made with {what}: give more epochs. {_NEW_RUN}")


def check_format_1_loss(run: Run, settings: Settings, figures: Collection[str]) -> None:
    """Format 1 does not say its loss, and its release took squared error where the targets now choose another."""
    if "loss" not in settings.left_out or not run.plan or "stated" in run.plan:
        return
    is_settled_anew = any(loss != usual_loss(settings.model, position) for position, loss in settings.losses.items())
    if is_settled_anew or ("metrics" in settings.left_out and len(figures) > len(run.plan.get("figures", figures))):
        raise CheckpointError(
            "the checkpoint is of an earlier release, which may have had another default loss: name the run's, "
            'such as loss="mse"'
        )


def check_optimizer(saved: Mapping[str, Any], optimizer: Optimizer, is_rate_given: bool) -> None:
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


def check_unused(path: PathLike, own: Collection[str]) -> None:
    """A new run may write only over a checkpoint whose real path is among the trainer's `own`."""
    if os.path.isfile(path) and os.path.getsize(path) and os.path.realpath(path) not in own:
        raise CheckpointError(
            f"{os.fspath(path)!r} exists, and a new run would overwrite it: give resume=True to carry on from that "
            "checkpoint, or remove it, or name another file"
        )
