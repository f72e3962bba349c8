"""The helpers that shorten a start change nothing that a program can see."""

import dataclasses
import gc

import pytest

import ontrain
from ontrain._startup import frozen, without_collections


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was_found(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(ontrain.ModelError):
            ontrain.load(b"no model")
        with without_collections():
            assert not gc.isenabled()
        assert gc.isenabled() == was_enabled
        assert gc.get_freeze_count() == 0
    finally:
        gc.enable()


def test_a_frozen_class_is_as_a_frozen_dataclass():
    def made_by(decorator):
        @decorator
        class Pair:
            left: int
            right: tuple = dataclasses.field(default=(), compare=False, repr=False)

        return Pair

    ours, usual = made_by(frozen), made_by(dataclasses.dataclass(frozen=True))
    assert repr(ours(1, (2,))) == repr(usual(1, (2,)))
    assert len({ours(1), ours(1, (2,)), ours(2), usual(1)}) == 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        ours(1).left = 2
