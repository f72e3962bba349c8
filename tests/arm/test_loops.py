"""The inner loops as they are compiled for Arm, which any machine can read."""

import pytest

from bench import arm_loops


@pytest.fixture(scope="module")
def loops():
    return arm_loops.shipped_loops("cortex-a76")


def test_no_inner_loop_spills(loops):
    assert len(loops) > 6 and all(loops.values())
    assert {name: sum(map(arm_loops.spills, each)) for name, each in loops.items()} == dict.fromkeys(loops, 0)


def test_products_multiply_by_a_lane(loops):
    products = [loop for name, each in loops.items() if name.startswith("product") for loop in each]
    multiplying = [line for loop in products for line in loop if line.startswith("fmla")]
    assert multiplying and all(line.endswith(".s[0]") for line in multiplying)
