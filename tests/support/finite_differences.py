"""Judging gradients by central differences of predictions, along random directions."""

import numpy as np

STEP = 1e-3
ROUNDING = 3e-7  # of a float32 result, relative to the largest


def flat_predictions(trainer, inputs):
    """All outputs side by side, as float64 [samples, cells], and their shapes."""
    outputs = trainer.predict(inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    flat = np.concatenate([output.reshape(len(output), -1) for output in outputs], axis=1)
    return flat.astype(np.float64), [output.shape for output in outputs]


def _targets(predictions, shapes, pull):
    """Targets for which the summed mean squared errors have the gradient of sum(pull * predictions)."""
    ends = np.cumsum([np.prod(shape[1:], dtype=int) for shape in shapes])[:-1]
    pieces = zip(np.split(predictions, ends, axis=1), np.split(pull, ends, axis=1), shapes, strict=True)
    return [(y - part * part.size / 2).reshape(shape).astype(np.float32) for y, part, shape in pieces]


def check_gradients(trainer, inputs, rng, gradients=None):
    """Move each weight that trains along its own direction. The trainer's loss must be the mean squared error."""
    gradients = gradients or trainer.gradients
    middle, shapes = flat_predictions(trainer, inputs)
    noise = ROUNDING * max(np.abs(middle).max(), 1)
    weights = trainer.get_weights()
    assert trainer.trainable
    for name in trainer.trainable:
        weight = weights[name]
        move = STEP * max(weight.std(), 0.5) * rng.standard_normal(weight.shape)
        ends = [np.asarray(weight + sign * move, np.float32) for sign in (1, -1)]
        results = []
        for moved in ends:
            trainer.set_weights({name: moved})
            results.append(flat_predictions(trainer, inputs)[0])
        trainer.set_weights({name: weight})
        change, bend = results[0] - results[1], results[0] + results[1] - 2 * middle
        typical = np.sqrt(np.sum(change**2) / max(np.count_nonzero(change), 1))

        # A cell whose ReLU or maximum flips within the step has no derivative to compare, so it gets no weight.
        smooth = np.abs(bend) <= 4e-3 * typical + 4 * noise
        assert smooth.mean() > 0.6, f"{name}: too few cells are smooth"
        # The part along the change shows a wrong scale, and the random part a gradient that is in the wrong cell.
        pull = smooth * (change / (typical + noise) + rng.standard_normal(change.shape))
        gradient = gradients(inputs, _targets(middle, shapes, pull))[name]
        claimed, measured = np.sum(gradient * (ends[0].astype(np.float64) - ends[1])), np.sum(pull * change)
        allowed = 2e-4 * abs(measured) + np.linalg.norm(pull) * (2e-3 * typical + 2 * noise)
        assert abs(claimed - measured) <= allowed, f"{name}: the gradient says {claimed}, the differences {measured}"
