"""Dividing the data into what trains, what chooses among the results, and what measures the one that is chosen."""

import math

import numpy as np

from ontrain._startup import frozen
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.geometry import channels_last, geometry_of
from ontrain.data.lazy import spread
from ontrain.data.pictures import Pictures
from ontrain.errors import DataError
from ontrain.model.model import Model, load
from ontrain.ops import op_of
from ontrain.tasks.fine_tuning.holdout import Groups, held_out
from ontrain.tasks.fine_tuning.task import Say, Task, part
from ontrain.training.trainer import Trainer

_THUMBNAIL = 8  # cells a side
# How near two samples must be, as a share of the usual distance, and the largest share of a class that is joined so.
_NEAR_ROWS = 0.05, 0.05
_NEAR_FEATURES = 0.45, 0.4
_NEAR_THUMBNAILS, _NEAR_SCENES = (0.15, 0.4), (0.25, 0.4)
_VALUE_STRATA, _LOOKED_AT = 5, 256
_OPPOSITE = -0.7  # a cosine
_ONE_SIDED = 0.7  # the share that leans as the others do, less two standard errors


@frozen
class Parts:
    training: Dataset
    validation: Dataset
    test: Dataset | None
    head: tuple[str, ...]  # the names of its weights
    feature_sum: float  # the mean, over samples, of the sum of the absolute values that the head reads
    bears_mirrors: bool  # whether a mirrored photo could pass for one of its class


def divide(task: Task, seed: int, threads: int | None, say: Say) -> Parts:
    data, model = task.data, task.model
    head, rows, validation = task.head, np.arange(len(data)), task.validation
    looked_at = data if task.groups is None else part(data, spread(len(data), _LOOKED_AT))
    features, thumbnails = _look_at(model, head, task.for_training(looked_at), threads)
    if validation is None:
        strata = _strata(task)
        groups = _groups(task, strata, features, thumbnails) if task.groups is None else task.groups
        is_held = held_out(groups, strata, seed)
        rows, validation = rows[~is_held], part(data, rows[is_held])
        alike = int((np.bincount(groups)[groups] > 1).sum())
        kept = f"; {alike:,} stay with others {task.kinship}" * bool(alike)
        say(f"holding out {len(validation):,} of {len(data):,} samples{kept}")
    else:
        say(f"training on {len(data):,} samples, and choosing by the {len(validation):,} of the validation folder")
    unit = model.network.samples_per_invocation
    training, validation = _in_units(data, rows, unit), _in_units(validation, np.arange(len(validation)), unit)
    test = task.test and _in_units(task.test, np.arange(len(task.test)), unit)
    may_flip = thumbnails is not None and bears_mirrors(thumbnails, _strata(task))
    return Parts(task.for_training(training), validation, test, head, float(np.abs(features).sum(1).mean()), may_flip)


def bears_mirrors(thumbnails: np.ndarray, classes: np.ndarray) -> bool:
    """Not where most pictures lean to one side, as digits and spectrograms do, or two classes to opposite ones."""
    leanings = (thumbnails - thumbnails[:, :, ::-1]).reshape(len(classes), -1).astype(np.float64)
    leanings /= np.linalg.norm(leanings, axis=1, keepdims=True) + 1e-30
    sums = np.zeros((classes.max() + 1, leanings.shape[1]))
    np.add.at(sums, classes, leanings)
    agrees = np.einsum("ij,ij->i", leanings, sums[classes] - leanings) > 0
    counts, agreeing = (np.append(each, each.sum()) for each in (np.bincount(classes), np.bincount(classes, agrees)))
    *of_classes, of_all = agreeing - np.sqrt(counts) > _ONE_SIDED * counts
    directions = sums[of_classes] / np.linalg.norm(sums[of_classes], axis=1, keepdims=True)
    return not of_all and bool((directions @ directions.T).min(initial=0) > _OPPOSITE)


def _in_units(data: Dataset, rows: np.ndarray, unit: int) -> Dataset:
    if len(rows) < unit:
        raise DataError(f"the model takes {unit} samples at once, and a part of the data has only {len(rows)}")
    return part(data, rows[: len(rows) // unit * unit])


def _look_at(
    model: Model, head: tuple[str, ...], data: Dataset, threads: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """For each sample, what the head reads of it, and a photo's thumbnail."""
    network = model.network
    index = next(weight.layer for weight in network.weights if weight.name in head)
    layer = next(operator for operator in network.stored.operators if operator.index == index)
    source, front = layer.inputs[op_of(layer.kind).weights.input], None
    if source in network.stored.producers:
        front = Trainer(load(model, outputs=[source]), loss="mse", trainable="none", threads=threads)
    size = front.batch_size if front else 32
    width = max(math.prod(each.shape[1:]) for each in network.weights if each.name in head and each.layer == index)
    features, thumbnails = [], []
    for start in range(0, len(data), size):
        rows = np.arange(start, min(start + size, len(data)))
        filled = np.resize(rows, size)  # for a file that takes several samples at once
        inputs = [np.asarray(x[filled]) for x in as_list(data.x)]
        found = (front.predict(inputs) if front else inputs[0])[: len(rows)].reshape(len(rows), -1)
        features.append(found.reshape(len(rows), -1, math.gcd(width, found.shape[1])).mean(1))
        if isinstance(data.x, Pictures):
            thumbnails.append(_thumbnails(inputs[0][: len(rows)]))
    return np.concatenate(features), np.concatenate(thumbnails) if thumbnails else None


def _thumbnails(batch: np.ndarray) -> np.ndarray:
    geometry = geometry_of(batch.shape[1:])
    assert geometry is not None
    small = channels_last(batch, geometry)
    for axis in (1, 2):
        starts = np.unique(np.arange(_THUMBNAIL) * small.shape[axis] // _THUMBNAIL)
        sizes = np.diff(starts, append=small.shape[axis]).reshape(-1, *[1] * (3 - axis))
        small = np.add.reduceat(small, starts, axis) / sizes.astype(np.float32)
    return small


def _strata(task: Task) -> np.ndarray:
    if task.has_places:
        return np.zeros(len(task.data), np.intp)
    y = np.asarray(task.data.y[:])
    if not task.is_regression:
        return y.ravel().astype(np.intp)
    ranks = np.argsort(np.argsort(y.reshape(len(y), -1)[:, 0], kind="stable"))
    return ranks * min(_VALUE_STRATA, max(len(y) // 20, 1)) // len(y)


def _groups(task: Task, strata: np.ndarray, features: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    data, groups = task.data, Groups(strata)
    if thumbnails is None:
        rows = np.hstack([np.asarray(x[:]).reshape(len(data), -1) for x in as_list(data.x)])
        groups.join_copies(rows)
        spreads = rows.std(0)
        groups.join_near(rows / np.where(spreads > 0, spreads, 1), *_NEAR_ROWS)
    else:
        groups.join_copies(thumbnails)
        if task.has_places:  # the features' mean over all places says little of a scene
            groups.join_near(thumbnails.reshape(len(data), -1), *_NEAR_SCENES)
        else:
            groups.join_near(thumbnails.reshape(len(data), -1), *_NEAR_THUMBNAILS)
            groups.join_near(features, *_NEAR_FEATURES)
    return groups.numbers()
