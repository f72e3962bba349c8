"""A kernel's arguments: a dataclass in Python, a row of 64-bit words in compiled code.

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
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, dataclass_transform, get_args

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

MOST_AXES = 8
WORD = ir.IntType(64)

# In Python a pointer field holds whatever the caller of `encode` can turn into an address, or None.
In = Annotated[Any, "in", types.float32]
Out = Annotated[Any, "out", types.float32]
InOut = Annotated[Any, "inout", types.float32]
Hint = Annotated[Any, "hint", types.int8]  # only ever prefetched
WordsIn = Annotated[Any, "in", types.int64]
WordsOut = Annotated[Any, "out", types.int64]
DoublesIn = Annotated[Any, "in", types.float64]
DoublesOut = Annotated[Any, "out", types.float64]
Static = Annotated[Any, "static", None]
PerAxis = Annotated[Any, "axes", types.int64]  # up to MOST_AXES integers


class _Field(NamedTuple):
    name: str
    role: str
    kind: Any
    offset: int


@dataclass_transform(kw_only_default=True)
class Arguments:
    """The base of argument lists. Fields are pointers, int, bool, float, Static, PerAxis or other Arguments."""

    layout: ClassVar[dict[str, _Field]]
    words: ClassVar[int]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True, eq=False)(cls)
        cls.layout, cls.words = {}, 0
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            hint: Any = field.type
            if get_args(hint):
                role, kind = get_args(hint)[1:]
            else:
                role, kind = "nested" if issubclass(hint, Arguments) else hint.__name__, hint
            cls.layout[field.name] = _Field(field.name, role, kind, cls.words)
            cls.words += kind.words if role == "nested" else {"static": 0, "axes": MOST_AXES}.get(role, 1)

    @classmethod
    @functools.cache
    def _named(cls, *roles: str) -> tuple[str, ...]:
        return tuple(field.name for field in cls.layout.values() if field.role in roles)

    def pointers(self, *roles: str) -> Iterator[Any]:
        """The pointer fields with one of these roles ("in", "out", "inout") that are set."""
        yield from (value for name in self._named(*roles) if (value := getattr(self, name)) is not None)
        for name in self._named("nested"):
            yield from getattr(self, name).pointers(*roles)

    def statics(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, getattr(self, name)) for name in self._named("static"))

    def encode(self, address_of: Callable[[Any], int]) -> list[int]:
        row: list[int] = []
        for name, role, _, _ in self.layout.values():
            value = getattr(self, name)
            if role in ("int", "bool"):
                row.append(int(value))
            elif role == "float":
                row.append(ctypes.c_uint32.from_buffer(ctypes.c_float(value)).value)
            elif role == "axes":
                row += [*value, *[0] * (MOST_AXES - len(value))]
            elif role == "nested":
                row += value.encode(address_of)
            elif role != "static":
                row.append(0 if value is None else address_of(value))
        assert len(row) == self.words
        return row


class Row(types.Type):
    """The Numba type of a pointer to encoded arguments."""

    def __init__(self, holder: type[Arguments], statics: tuple[tuple[str, Any], ...] = ()) -> None:
        self.holder, self.statics = holder, dict(statics)
        super().__init__(name="_".join([holder.__module__, holder.__name__, *map(str, self.statics.values())]))


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Row) -> None:
        super().__init__(manager, kind, WORD.as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = Row

    def generic_resolve(self, row: Row, name: str) -> Any:
        if name not in row.holder.layout:
            return None
        _, role, kind, _ = row.holder.layout[name]
        if role == "static":
            return types.literal(int(row.statics[name]))
        if role == "nested":
            return Row(kind)
        return {"int": types.int64, "bool": types.boolean, "float": types.float32}.get(role) or types.CPointer(kind)


@lower_getattr_generic(Row)
def _load_field(context: Any, builder: Any, row: Row, words: Any, name: str) -> Any:
    _, role, kind, offset = row.holder.layout[name]
    if role == "static":
        return WORD(int(row.statics[name]))
    address = builder.gep(words, [WORD(offset)])
    if role in ("nested", "axes"):
        return address
    word = builder.load(address)
    word.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM keep it across our stores
    if role == "int":
        return word
    if role == "bool":
        return builder.icmp_signed("!=", word, WORD(0))
    if role == "float":
        return builder.bitcast(builder.trunc(word, ir.IntType(32)), ir.FloatType())
    return builder.inttoptr(word, context.get_value_type(types.CPointer(kind)))


@intrinsic
def present(_: Any, pointer: Any) -> Any:
    """Whether an optional pointer field was given."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.ptrtoint(values[0], WORD), WORD(0))

    return types.boolean(pointer), build


class Work(Arguments):
    """The share of the work that one call of a kernel does. The runner fills it in."""

    count: int  # invocations in this micro-batch
    first: int  # the number of the first of them in the whole batch
    part: int  # this call is one of `parts` that run side by side, and must write nothing that another does
    parts: int
    done: int  # invocations that this team has already taken in this step; at 0, sums start afresh
    teams: int  # how many teams took samples in this step
