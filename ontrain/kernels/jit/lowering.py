"""Teaching Numba the kernels' two types, vectors and rows of arguments, and making intrinsics of the vocabulary."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, get_args, get_origin

from numba import types
from numba.extending import intrinsic, lower_builtin, lower_getattr_generic, models, register_model

from ontrain.kernels.arguments import Row
from ontrain.kernels.jit import numba_private
from ontrain.kernels.jit.builder import Builder, declared_variable
from ontrain.kernels.jit.lanes import Lanes
from ontrain.kernels.target import Target

LATE_STATIC = "ontrain_static_"  # before a field's name, the constant that `machine/codegen.py` defines


class VectorType(types.Type):
    def __init__(self, target: Target) -> None:
        self.target, self._key = target, repr(target)  # Numba hashes types very often
        super().__init__(name=f"float32x{target.lanes}")

    @property
    def key(self) -> str:
        return self._key


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, Builder(None, kind.target).floats)


class RowType(types.Type):
    """A pointer to encoded arguments."""

    def __init__(self, row: Row) -> None:
        # Where Numba makes machine code of its own, it needs every static.
        known = row.statics_known(late=False) if numba_private.is_only_translating() else row.statics
        self.layout, self.statics = row.holder.layout, dict(known)
        super().__init__(name="_".join([row.holder.__module__, row.holder.__name__, *map(str, self.statics.values())]))


@register_model(RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RowType) -> None:
        super().__init__(manager, kind, Builder.word.as_pointer())


def numba_type(kind: Any, target: Target) -> Any:
    """For a `Row`, one of the kinds in `instructions`, a tuple of one such kind, or None."""
    if kind is None:
        return types.none
    if isinstance(kind, Row):
        return RowType(kind)
    if get_origin(kind) is tuple:
        return types.UniTuple(numba_type(get_args(kind)[0], target), len(get_args(kind)))
    return _named_type(get_args(kind)[1], target)


def _named_type(name: str, target: Target) -> Any:
    if name.endswith("*"):
        return types.CPointer(_named_type(name[:-1], target))
    return VectorType(target) if name == "vector" else getattr(types, name)


def _field_type(row: RowType, name: str) -> Any:
    if name not in row.layout:
        return None
    _, role, kind, _ = row.layout[name]
    if role == "static":
        return types.literal(int(row.statics[name])) if name in row.statics else types.int64
    if role == "nested":
        return RowType(Row(kind))
    numbers = {"int": types.int64, "bool": types.boolean, "float": types.float32, "double": types.float64}
    return numbers.get(role) or types.CPointer(getattr(types, kind))


@lower_getattr_generic(RowType)
def _load_field(context: Any, builder: Any, row: RowType, words: Any, name: str) -> Any:
    _, role, _, offset = row.layout[name]
    if role == "static" and name in row.statics:
        return Builder.word(int(row.statics[name]))
    if role == "static":
        return builder.load(declared_variable(builder.module, LATE_STATIC + name, Builder.word))
    address = builder.gep(words, [Builder.word(offset)])
    if role in ("nested", "axes"):
        return address
    word = builder.load(address)
    word.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM keep it across our stores
    if role == "int":
        return word
    if role == "bool":
        return builder.icmp_signed("!=", word, Builder.word(0))
    if role == "float":
        return builder.bitcast(builder.trunc(word, Builder.int32), Builder.float32)
    held = context.get_value_type(_field_type(row, name))
    return builder.bitcast(word, held) if role == "double" else builder.inttoptr(word, held)


numba_private.type_attributes(RowType, _field_type)


def _intrinsic(name: str, operands: int, resolve: Any, prefer_literal: bool = False) -> Any:
    """Numba counts an intrinsic's operands from the signature of `resolve`."""
    names = ["context", *(f"operand{n}" for n in range(operands))]
    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
    resolve.__name__, resolve.__signature__ = name, inspect.Signature(parameters)
    return intrinsic(prefer_literal=prefer_literal)(resolve)


def instruction(emit: Callable[..., Any], target: Target) -> Any:
    """The intrinsic for a function that `instructions.instruction` marked."""
    _, *kinds, result = emit.__annotations__.values()
    constants = [n for n, kind in enumerate(kinds) if "constant" in get_args(kind)]
    wanted = [None if kind is Any or n in constants else numba_type(kind, target) for n, kind in enumerate(kinds)]
    returned = None if result is Any else numba_type(result, target)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [signature.args[n].literal_value if n in constants else value for n, value in enumerate(values)]
        value = emit(Builder(builder, target), *operands)
        if isinstance(returned, types.UniTuple):
            return context.make_tuple(builder, returned, value)
        return context.get_dummy_value() if result is None else value

    def resolve(_: Any, *given: Any) -> Any:
        if not all(isinstance(given[n], types.IntegerLiteral) for n in constants):
            return None
        taken = [kind if want is None else want for want, kind in zip(wanted, given, strict=True)]
        return (taken[0] if returned is None else returned)(*taken), build

    return _intrinsic(emit.__name__, len(kinds), resolve, prefer_literal=bool(constants))


def _as_lanes(context: Any, plain: Any, values: Sequence[Any], kinds: Sequence[Any], target: Target) -> list[Lanes]:
    """Each vector as it is, and each number in every lane."""
    builder = Builder(plain, target)

    def vector(value: Any, kind: Any) -> Any:
        return (
            value if isinstance(kind, VectorType) else builder.spread(context.cast(plain, value, kind, types.float32))
        )

    return [Lanes(builder, vector(*pair)) for pair in zip(values, kinds, strict=True)]


def formula(choose: Callable[[Any], Any], skipped: int, operands: int, results: int, target: Target) -> Any:
    """The intrinsic for `choose(the first argument's type)`, a function of `Lanes`: all but `skipped` arguments."""
    vector = VectorType(target)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = _as_lanes(context, builder, values[skipped:], signature.args[skipped:], target)
        result = choose(signature.args[0])(*given)
        if results == 1:
            return given[0].like(result).value
        return context.make_tuple(builder, signature.return_type, [given[0].like(item).value for item in result])

    def resolve(_: Any, *given: Any) -> Any:
        return (vector if results == 1 else types.UniTuple(vector, results))(*given), build

    return _intrinsic("formula", skipped + operands, resolve)


def _arithmetic_signature(given: Sequence[Any]) -> Any:
    vectors = [kind for kind in given if isinstance(kind, VectorType)]
    if vectors and all(isinstance(kind, VectorType | types.Number) for kind in given):
        return vectors[0](*map(types.unliteral, given))
    return None


def _define_operator(plain: Any, in_place: Any) -> None:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return plain(*_as_lanes(context, builder, values, signature.args, signature.return_type.target)).value

    for function in (plain, in_place):
        numba_private.type_calls(function, _arithmetic_signature)
        for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *pair)(build)


for _name in ("add", "sub", "mul", "truediv"):
    _define_operator(getattr(operator, _name), getattr(operator, f"i{_name}"))
