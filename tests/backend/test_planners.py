import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ontrain.backend import memory_planner
from ontrain.backend.memory_planner import Claim, extent
from ontrain.backend.tensor_registry import ALIGNMENT

claims = st.lists(
    st.builds(
        lambda size, first, length: Claim(size * ALIGNMENT, first, first + length),
        st.integers(1, 50),
        st.integers(0, 20),
        st.integers(0, 12),
    ),
    min_size=1,
    max_size=30,
)


@pytest.mark.parametrize("planner", [*memory_planner.PLANNERS.values(), memory_planner.best])
@given(claims)
def test_claims_alive_together_never_overlap(planner, claims):
    offsets = planner(claims)
    assert all(offset >= 0 and offset % ALIGNMENT == 0 for offset in offsets)
    for (a, at_a), (b, at_b) in itertools.combinations(zip(claims, offsets, strict=True), 2):
        assert a.last < b.first or b.last < a.first or at_a + a.size <= at_b or at_b + b.size <= at_a
    assert extent(claims, offsets) >= memory_planner.bytes_alive(claims).max()


@given(claims)
def test_the_default_is_never_worse_than_a_named_planner(claims):
    assert extent(claims, memory_planner.best(claims)) <= min(
        extent(claims, p(claims)) for p in memory_planner.PLANNERS.values()
    )


def test_each_planner_follows_its_own_rule():
    claims = [Claim(64, 0, 1), Claim(128, 1, 2), Claim(256, 2, 3), Claim(64, 3, 3)]
    assert memory_planner.bump(claims) == [0, 64, 192, 448]
    assert memory_planner.first_fit(claims) == [0, 64, 192, 0]
    assert memory_planner.wic(claims) == [0, 256, 0, 256]
    assert memory_planner.bytes_alive(claims).tolist() == [64, 192, 384, 320, 0]
