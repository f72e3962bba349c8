"""The order of a file's classes where it has no labels, from how it answers samples of each."""

import logging
import math
from collections import Counter, defaultdict

import numpy as np

from ontrain.data.classes import listed
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.targets import class_count
from ontrain.errors import DataError, UnsupportedModelError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.training.trainer import Trainer

_log = logging.getLogger(__name__)
_ASK_FOR_LABELS = "name its classes in their order with --labels FILE (in Python, classes=[...])"
_SAMPLES = 1000  # in all, as far as the next two allow
_FEWEST, _MOST = 8, 64  # of each class
_BATCH = 8
_HESITANT = 0.15  # of the way from equal odds to certainty
_SIGMAS = 2.0
_CHANCE = 1e-3

Votes = Counter[tuple[int, int]]  # how often a class of the data got each of the model's classes as the answer


def class_order(data: Dataset, model: Model, output: Port) -> list[int]:
    """For each of the data's classes, which are as many as the model's, its number in the model."""
    model.source.check_metadata(_ASK_FOR_LABELS)
    count = class_count(output)
    as_sorted = list(range(count))
    if math.prod(output.shape) > count:
        return as_sorted  # one name for a whole sample does not fit such an output, as training will say
    if model.network.new_head and not model.source.head_keeps_rows:
        return as_sorted  # a head that was just made has no order to find
    try:
        trainer = answering_trainer(model, output)
    except UnsupportedModelError as problem:
        raise UnsupportedModelError(
            f"{problem}; so its answers cannot number the classes: {_ASK_FOR_LABELS}"
        ) from problem
    votes, certainty = _answers(trainer, data, count)
    hesitant = certainty < 1 / count + _HESITANT * (1 - 1 / count)
    untouched = _has_untouched_head(trainer)
    if hesitant and untouched:
        return as_sorted
    pairs = _clear_pairs(votes)
    if len(pairs) >= count - 1:
        _log.info("the model has no labels, and its answers show the order of its classes")
        left_over = min(set(as_sorted) - set(pairs.values()), default=0)
        return [pairs.get(number, left_over) for number in as_sorted]
    agree = all(name == answer for name, answer in pairs.items()) and math.perm(count, len(pairs)) * _CHANCE > 1
    if agree or hesitant or untouched or _are_unrelated(votes):
        return as_sorted
    unclear = [name for number, name in enumerate(data.classes or ()) if number not in pairs]
    raise DataError(
        f"the model has no labels, and its answers do not show which of its classes are {listed(unclear)}: "
        f"{_ASK_FOR_LABELS}, or train a new head"
    )


def answering_trainer(model: Model, output: Port) -> Trainer:
    batch_size = _BATCH * model.network.samples_per_invocation
    return Trainer(model, loss={output.name: "mse"}, trainable="none", batch_size=batch_size, threads=1)


def _answers(trainer: Trainer, data: Dataset, count: int) -> tuple[Votes, float]:
    """The votes, and the mean probability of an answer. No seed has a part, so a resumed run gets the same."""
    y = np.asarray(data.y)
    each = min(max(_SAMPLES // count, _FEWEST), _MOST)
    by_class = np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1])
    rows = np.sort(np.concatenate([members[:: math.ceil(len(members) / each)] for members in by_class]))
    votes, certainty = Votes(), 0.0
    for start in range(0, len(rows), trainer.batch_size):
        chosen = rows[start : start + trainer.batch_size]
        filled = np.resize(chosen, trainer.batch_size)  # for a file that takes several samples at once
        inputs = [x[filled] for x in as_list(data.x)]
        try:
            scores = trainer.predict(inputs)[: len(chosen)]
        except DataError as problem:
            raise DataError(f"of the samples {chosen.tolist()}, {problem}") from problem
        odds = probabilities(scores.reshape(len(chosen), -1))
        votes.update(zip(y[chosen].tolist(), odds.argmax(1).tolist(), strict=True))
        certainty += odds.max(1).sum() / len(rows)
    return votes, certainty


def probabilities(scores: np.ndarray) -> np.ndarray:
    scores = np.nan_to_num(scores.astype(np.float64), posinf=1e30, neginf=-1e30)
    are_logits = scores.min() < 0 or scores.max() > 1
    if scores.shape[1] == 1:
        scores = np.hstack([0 * scores if are_logits else 1 - scores, scores])
    odds = np.exp(scores - scores.max(1, keepdims=True)) if are_logits else scores + 1e-30
    return odds / odds.sum(1, keepdims=True)


def _clear_pairs(votes: Votes) -> dict[int, int]:
    """The classes whose usual answer is beyond doubt, and is given to them more often than to any other class."""
    by_name: dict[int, Counter[int]] = defaultdict(Counter)
    for (name, answer), times in votes.items():
        by_name[name][answer] = times
    shares: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for name, answers in by_name.items():
        total = answers.total()
        for answer, times in answers.items():
            shares[answer].append((times / total, name))
    pairs = {}
    for answer, claims in shares.items():
        (share, name), (rival, _), *_ = [*sorted(claims, reverse=True), (0.0, 0)]
        (usual, first), (_, second), *_ = [*by_name[name].most_common(2), (0, 0)]
        stands_out = first >= 4 * second or first - second >= _SIGMAS * math.sqrt(first + second)
        if usual == answer and stands_out and share >= 1.5 * rival:
            pairs[name] = answer
    return pairs


def _are_unrelated(votes: Votes) -> bool:
    """Whether the answers are all the same, or Pearson's test has enough of them and finds no tie to the classes."""
    names, answers = Counter[int](), Counter[int]()
    for (name, answer), times in votes.items():
        names[name] += times
        answers[answer] += times
    if len(answers) == 1:
        return True
    statistic = votes.total() * (sum(n * n / (names[name] * answers[to]) for (name, to), n in votes.items()) - 1)
    freedom = (len(names) - 1) * (len(answers) - 1)
    return votes.total() >= 5 * len(names) and statistic < freedom + 2 * _SIGMAS * math.sqrt(2 * freedom)


def _has_untouched_head(trainer: Trainer) -> bool:
    """Whether the last layer is as it was drawn: a kernel of assorted values, and a bias that never left 0."""
    if not trainer.model.layers:
        return False
    weights = trainer.get_weights()
    arrays = [weights[name] for name in trainer.model.layers[-1].weights]
    kernel = max(arrays, key=np.size)
    is_drawn = np.count_nonzero(kernel) > 0.75 * kernel.size and len(np.unique(kernel)) > min(kernel.size / 2, 12)
    return bool(is_drawn) and not any(array.any() for array in arrays if array is not kernel)
