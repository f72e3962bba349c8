"""The values with which an operator's class states what is known of it."""

from ontrain.ops.facts.activations import Fused
from ontrain.ops.facts.scales import Implied, RangeRule, Scales
from ontrain.ops.facts.traits import Trait
from ontrain.ops.facts.types import ALL_TYPES, BYTES, CODES, FLOATS, INDICES, Result, Types
from ontrain.ops.facts.versions import Usage, Versions
from ontrain.ops.facts.weights import Weights

__all__ = [
    "ALL_TYPES",
    "BYTES",
    "CODES",
    "FLOATS",
    "INDICES",
    "Fused",
    "Implied",
    "RangeRule",
    "Result",
    "Scales",
    "Trait",
    "Types",
    "Usage",
    "Versions",
    "Weights",
]
