import numpy as np

from ontrain.graph import ABSENT, Graph, Operator, Tensor, chain_to, computed_from, leading_to, needed_for

# 0 -A-> 1 -B-> 2 -D-> 4, with a branch 1 -C-> 3 that was folded into a constant, and then 3 -E-> 5.
A, B, C, D, E = OPERATORS = tuple(
    Operator(index, kind, inputs, (index + 1,))
    for index, (kind, inputs) in enumerate(zip("ABCDE", [(0,), (1, ABSENT), (1,), (2, 3), (3,)], strict=True))
)
GRAPH = Graph(tuple(Tensor(str(n), (), data=np.zeros(()) if n == 3 else None) for n in range(6)), OPERATORS, (0,), (4,))


def but(kind):
    return lambda operator: operator.kind != kind


def test_forward_ends_at_constants_and_where_it_is_told():
    assert computed_from(GRAPH, [0]) == {0, 1, 2, 4}
    assert computed_from(GRAPH, [0], but("B")) == {0, 1}


def test_backward_ends_at_what_is_given_and_where_it_is_told():
    assert leading_to(OPERATORS, [5]) == {0, 1, 3, 5}
    assert leading_to(OPERATORS, [5], but("C")) == {3, 5}
    assert needed_for(OPERATORS, [4]) == (A, B, C, D)
    assert needed_for(OPERATORS, [4], given={1, 3}) == (B, D)
    assert needed_for(OPERATORS, [4], given={4}) == ()


def test_a_chain_follows_first_inputs():
    assert chain_to(GRAPH, 4, but("E")) == (0, [A, B, D])
    assert chain_to(GRAPH, 4, but("A")) == (1, [B, D])
    assert chain_to(GRAPH, 4, but("E"), longest=1) == (2, [D])
