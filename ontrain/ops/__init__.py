"""The operators, each with all that is known of it: its facts, checks, shape rule, forward and backward pass."""

from ontrain.ops.common.products import ProductLayer
from ontrain.ops.facts import Trait
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import OPS, Unsupported, has, having, op_of

__all__ = ["OPS", "Node", "Op", "ProductLayer", "Trait", "Unsupported", "has", "having", "op_of"]
