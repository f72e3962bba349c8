"""The types that an operator takes, as a file stores them. The lists are those of LiteRT's kernels."""

from collections.abc import Mapping, Set
from dataclasses import field
from enum import Enum, auto

from ontrain._startup import frozen

FLOATS = frozenset({"float32", "float16"})
BYTES = frozenset({"int8", "uint8"})
CODES = BYTES | {"int16"}
INDICES = frozenset({"int32", "int64"})
ALL_TYPES = FLOATS | CODES | INDICES | {"float64", "bool", "int4", "uint16", "uint32"}


class Result(Enum):
    """How the type of the results follows from that of the values."""

    SAME = auto()  # it is theirs, or one of `other_results`
    INHERITED = auto()  # likewise, and LiteRT makes it theirs whatever the file says
    CONVERTED = auto()  # it is one of `other_results`
    BOOL = auto()  # LiteRT makes it bool whatever the file says
    INDEX = auto()  # it does not


@frozen
class Types:
    """The *values* are the operands that the result is made of, which have one type. `Types()` checks nothing."""

    values: Set[str] = frozenset()
    result: Result = Result.SAME
    other_results: Mapping[str, Set[str]] = field(default_factory=dict)  # by the type of the values
    only_as_codes: Set[str] = frozenset()  # values of these types must have a scale
    indices: Set[str] = frozenset()  # of the sizes, axes and indices beside the values
    kernel_types: Mapping[str, Set[str]] = field(default_factory=dict)  # for `values`: each with its kernel's types
    unfit_biases: Set[tuple[str, str, str]] = frozenset()  # (values, kernel, bias) that LiteRT lacks all the same
    lacks: Mapping[tuple[str, str], str] = field(default_factory=dict)  # likewise (values, result), each in words
    value_slots: tuple[int, ...] | None = None  # by default all, or only the input beside indices or a kernel

    @property
    def are_stated(self) -> bool:
        return bool(self.values or self.kernel_types or self.other_results)

    def takes(self, dtype: str) -> bool:
        return dtype in (self.values or self.kernel_types or ALL_TYPES)
