"""Rewrites operators that are spelled with others, and makes each fused activation an operator of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.graph import Graph, Operator, Tensor
from ontrain.ops import OPS, Node
from ontrain.ops.facts import Fused
from ontrain.ops.facts.activations import FUSED_ACTIVATIONS
from ontrain.passes.shapes import infer


class Rewriter:
    """Builds a graph's operators anew, in order, inferring the shape of whatever is added."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.tensors = graph, list(graph.tensors)
        self.operators: list[Operator] = []
        self.origin: Operator  # what is added inherits its index

    def finish(self) -> Graph:
        return replace(self._graph, tensors=tuple(self.tensors), operators=tuple(self.operators))

    def new_tensor(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add(self, kind: str, *inputs: int | np.ndarray, dtype: str = "float32", **options: Any) -> int:
        name = self.tensors[self.origin.outputs[0]].name
        numbers = tuple(
            self.new_tensor(Tensor(name, given.shape, given.dtype.name, given))
            if isinstance(given, np.ndarray)
            else given
            for given in inputs
        )
        operator = Operator(self.origin.index, kind, numbers, (self.new_tensor(Tensor(name, (), dtype)),), options)
        infer(operator, self.tensors)
        if self.tensors[operator.outputs[0]].data is None:
            self.take(operator)
        return operator.outputs[0]

    def take(self, operator: Operator) -> None:
        op, self.origin = OPS[operator.kind], operator
        activation = FUSED_ACTIVATIONS[operator.options.get("fused_activation_function") or 0]
        if activation is not None and op.activation is not Fused.INNER:
            plain = self.new_tensor(self.tensors[operator.outputs[0]])
            self.take(replace(operator, outputs=(plain,), options={**operator.options, "fused_activation_function": 0}))
            results: list[int] | None = [self._activated(activation, plain)]
        else:
            results = op.expand(Node(operator, self.tensors), self.add)
        if results is None:
            self.operators.append(operator)
            return
        for result, output in zip(results, operator.outputs, strict=True):
            is_new = result >= len(self._graph.tensors) and result not in operator.inputs
            if is_new and len(results) == 1 and self.operators and self.operators[-1].outputs == (result,):
                self.operators[-1] = replace(self.operators[-1], outputs=(output,))
            else:
                self.operators.append(Operator(operator.index, "IDENTITY", (result,), (output,)))

    def _activated(self, activation: str, tensor: int) -> int:
        dtype = self.tensors[tensor].dtype
        if activation == "SIGN_BIT":
            return self.add("CAST", self.add("LESS", tensor, np.zeros((), dtype), dtype="bool"), dtype=dtype)
        return self.add(activation, tensor, dtype=dtype)


def expand(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)
    for operator in graph.operators:
        rewriter.take(operator)
    return rewriter.finish()
