"""The immutable graph and its ordering: data only."""

from ontrain.graph.nodes import ABSENT, Graph, Operator, Quantization, Shape, Tensor, Weight
from ontrain.graph.order import needed_for, topological_order
from ontrain.graph.ports import Port

__all__ = [
    "ABSENT",
    "Graph",
    "Operator",
    "Port",
    "Quantization",
    "Shape",
    "Tensor",
    "Weight",
    "needed_for",
    "topological_order",
]
