import numpy as np
import pytest

import ontrain
from ontrain.tasks.fine_tuning.holdout import Groups, held_out
from ontrain.tasks.fine_tuning.judging import Score
from ontrain.tasks.fine_tuning.parts import bears_mirrors


@pytest.mark.parametrize("seed", range(5))
def test_each_class_gives_its_share(seed):
    strata = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2, 3], [200, 40, 2, 1]))
    is_held = held_out(np.arange(len(strata)), strata, seed)
    assert np.bincount(strata[is_held], minlength=4).tolist() == [30, 6, 1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_shots_of_one_scene_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    scenes = rng.permutation(np.arange(1200) // 20)
    points, strata = rng.normal(size=(60, 32))[scenes] + rng.normal(size=(1200, 32)) / 5, scenes % 3
    groups = Groups(strata)
    groups.join_near(points, 0.45, 0.4)
    is_held = held_out(groups.numbers(), strata, seed)
    assert not set(scenes[is_held]) & set(scenes[~is_held])
    assert np.bincount(strata[is_held]).tolist() == [60, 60, 60]


def test_a_class_that_is_far_from_the_others_is_not_taken_for_one_scene():
    rng, strata = np.random.default_rng(0), np.arange(200) // 40
    points = 10 * rng.normal(size=(5, 32))[strata] + rng.normal(size=(200, 32))
    points[1] = points[0] + 0.1
    groups = Groups(strata)
    groups.join_near(points, 0.45, 0.4)
    assert np.bincount(groups.numbers()).tolist() == [2] + [1] * 198


def test_copies_are_joined_however_far_apart():
    points = np.random.default_rng(0).normal(size=(5000, 3))
    points[-1] = points[0]
    groups = Groups(np.zeros(5000, int))
    groups.join_copies(points)
    numbers = groups.numbers()
    assert (numbers[0], numbers.max()) == (numbers[-1], 4998)


def test_a_chain_of_small_steps_leaves_something_to_hold_out():
    strata = np.zeros(300, int)
    groups = Groups(strata)
    groups.join_near(np.arange(300.0)[:, None], 0.45, 0.4)
    assert 0 < held_out(groups.numbers(), strata, 0).sum() <= 120


def test_one_sample_a_class_is_refused():
    with pytest.raises(ontrain.DataError, match="can be held out"):
        held_out(np.arange(3), np.arange(3), 0)


def test_wilsons_interval():
    np.testing.assert_allclose(Score(10, 0.8, 0, 0).interval, (0.4902, 0.9433), atol=1e-4)
    np.testing.assert_allclose(Score(20, 1.0, 0, 0).interval, (0.8389, 1), atol=1e-4)


@pytest.mark.parametrize(
    "sides, bears", [([0] * 8, True), ([1, 1, *[0] * 6], True), ([1, -1, *[0] * 6], False), ([1] * 8, False)]
)
def test_mirrors_are_left_out_where_they_would_mislead(sides, bears):
    classes = np.repeat(np.arange(8), 40)
    leanings = np.array(sides)[classes, None, None, None] * np.arange(8)[:, None]
    assert bears_mirrors(np.random.default_rng(0).normal(size=(320, 8, 8, 1)) + leanings, classes) == bears
