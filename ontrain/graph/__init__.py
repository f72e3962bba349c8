"""The immutable graph and the ways to order and walk it."""

from ontrain.graph.nodes import ABSENT, Graph, Operator, Quantization, Shape, Tensor, Weight
from ontrain.graph.order import topological_order
from ontrain.graph.ports import Port
from ontrain.graph.walks import chain_to, computed_from, leading_to, needed_for

__all__ = [
    "ABSENT",
    "Graph",
    "Operator",
    "Port",
    "Quantization",
    "Shape",
    "Tensor",
    "Weight",
    "chain_to",
    "computed_from",
    "leading_to",
    "needed_for",
    "topological_order",
]
