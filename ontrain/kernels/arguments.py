"""A kernel's arguments: named fields in Python, a row of 64-bit words in compiled code.

    class Scale(Arguments):
        x: In
        y: Out
        size: int
        factor: float
        unroll: Static

The annotations tell the backend what a call reads and writes. A `Static` field is a compile-time constant: each
of its values compiles a variant of the kernel.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

MOST_AXES = 8

# In Python a pointer field holds whatever the caller of `encode` can turn into an address, or None.
In = Annotated[Any, "in", "float32"]
Out = Annotated[Any, "out", "float32"]
InOut = Annotated[Any, "inout", "float32"]
Hint = Annotated[Any, "hint", "int8"]  # only ever prefetched
IntsIn = Annotated[Any, "in", "int32"]
IntsOut = Annotated[Any, "out", "int32"]
WordsIn = Annotated[Any, "in", "int64"]
WordsOut = Annotated[Any, "out", "int64"]
DoublesIn = Annotated[Any, "in", "float64"]
DoublesOut = Annotated[Any, "out", "float64"]
Double = Annotated[float, "double", None]  # a plain `float` field is a float32
Static = Annotated[Any, "static", None]
# A static that only LLVM knows, so that Numba translates a loop once for all of its values. It cannot size an array.
LateStatic = Annotated[Any, "static", "late"]
PerAxis = Annotated[Any, "axes", "int64"]  # up to MOST_AXES integers

Statics = tuple[tuple[str, Any], ...]  # the name and the value of each static field


class _Field(NamedTuple):
    name: str
    role: str
    kind: Any
    offset: int


@dataclass_transform(kw_only_default=True)
class Arguments:
    """The base of argument lists. Fields are pointers, int, bool, float, Double, Static, PerAxis or other Arguments."""

    layout: ClassVar[dict[str, _Field]]
    words: ClassVar[int]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        # Making each of these many classes a dataclass would slow every start.
        owners = [each for each in reversed(cls.__mro__) if Arguments in each.__mro__[1:]]
        hints = {name: hint for owner in owners for name, hint in inspect.get_annotations(owner).items()}
        cls.layout, cls.words = {}, 0
        cls._defaults = {name: getattr(cls, name) for name in hints if hasattr(cls, name)}
        for name, hint in hints.items():
            if marks := getattr(hint, "__metadata__", None):
                role, kind = marks
            else:
                role, kind = "nested" if issubclass(hint, Arguments) else hint.__name__, hint
            cls.layout[name] = _Field(name, role, kind, cls.words)
            cls.words += kind.words if role == "nested" else {"static": 0, "axes": MOST_AXES}.get(role, 1)

    def __init__(self, **values: Any) -> None:
        self.__dict__ = self._defaults | values
        if wrong := self.__dict__.keys() ^ self.layout.keys():
            raise TypeError(f"{type(self).__name__} lacks, or does not take, {sorted(wrong)}")

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @classmethod
    @functools.cache
    def _named(cls, *roles: str) -> tuple[str, ...]:
        return tuple(field.name for field in cls.layout.values() if field.role in roles)

    def pointers(self, *roles: str) -> Iterator[Any]:
        """The pointer fields with one of these roles ("in", "out", "inout") that are set."""
        yield from (value for name in self._named(*roles) if (value := getattr(self, name)) is not None)
        for name in self._named("nested"):
            yield from getattr(self, name).pointers(*roles)

    @classmethod
    @functools.cache
    def _accesses(cls) -> tuple[tuple[str, str, Any], ...]:
        return tuple(
            (name, role, None if role == "nested" else np.dtype(kind))
            for name, role, kind, _ in cls.layout.values()
            if role in ("in", "out", "inout", "nested")
        )

    def typed_pointers(self) -> Iterator[tuple[str, np.dtype, Any]]:
        """The role, the type of cell and the value of each pointer that is set, but for hints, in the fields' order."""
        for name, role, dtype in self._accesses():
            value = getattr(self, name)
            if role == "nested":
                yield from value.typed_pointers()
            elif value is not None:
                yield role, dtype, value

    def statics(self) -> Statics:
        return tuple((name, getattr(self, name)) for name in self._named("static"))

    def encode(self, address_of: Callable[[Any], Any]) -> list[Any]:
        """The row's words. That of a pointer is whatever `address_of` makes of it, or 0 if it is not set."""
        row: list[Any] = []
        for name, role, _, _ in self.layout.values():
            value = getattr(self, name)
            if role in ("int", "bool"):
                row.append(int(value))
            elif role == "float":
                row.append(ctypes.c_uint32.from_buffer(ctypes.c_float(value)).value)
            elif role == "double":
                row.append(ctypes.c_int64.from_buffer(ctypes.c_double(value)).value)
            elif role == "axes":
                row += [*value, *[0] * (MOST_AXES - len(value))]
            elif role == "nested":
                row += value.encode(address_of)
            elif role != "static":
                row.append(0 if value is None else address_of(value))
        assert len(row) == self.words
        return row


class Row(NamedTuple):
    """What compiled code knows of a row of arguments: its class, and the values of its static fields."""

    holder: type[Arguments]
    statics: Statics = ()

    def statics_known(self, late: bool) -> Statics:
        return tuple(each for each in self.statics if (self.holder.layout[each[0]].kind == "late") == late)


class Work(Arguments):
    """The share of the work that one call of a kernel does. The runner fills it in."""

    count: int  # invocations in this micro-batch
    first: int  # the number of the first of them in the whole batch
    part: int  # this call is one of `parts` that run side by side, and must write nothing that another does
    parts: int
    done: int  # invocations that this team has already taken in this step; at 0, sums start afresh
    teams: int  # how many teams took samples in this step
    iteration: int = 0  # of the loop that the call is in
