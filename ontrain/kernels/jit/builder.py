"""llvmlite's builder of instructions, with a target's vector types and the few idioms that the vocabulary repeats."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from ontrain.kernels.target import Target


class Builder:
    """Whatever it does not define is `llvmlite.ir.IRBuilder`'s."""

    void, word, int32, float32 = ir.VoidType(), ir.IntType(64), ir.IntType(32), ir.FloatType()
    integer_of, vector_of = ir.IntType, ir.VectorType  # so many bits; a type and so many lanes

    def __init__(self, plain: Any, target: Target) -> None:
        self._plain, self.target, self.lanes = plain, target, target.lanes
        self.floats, self.integers = ir.VectorType(self.float32, self.lanes), ir.VectorType(self.int32, self.lanes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    @property
    def vector_is_one_register(self) -> bool:
        """False where the target's lanes were chosen, and LLVM splits or widens each vector."""
        return self.lanes == self.target.instructions.lanes

    def shuffle(self, left: Any, right: Any, order: Sequence[int]) -> Any:
        return self.shuffle_vector(left, right, ir.VectorType(self.int32, len(order))(list(order)))

    def halves(self, vector: Any) -> tuple[Any, Any]:
        width = vector.type.count // 2
        return self.shuffle(vector, vector, range(width)), self.shuffle(vector, vector, range(width, 2 * width))

    def spread(self, scalar: Any) -> Any:
        """A vector with `scalar` in every lane."""
        lane = self.insert_element(ir.VectorType(scalar.type, self.lanes)(None), scalar, self.int32(0))
        return self.shuffle(lane, lane, [0] * self.lanes)

    def vector_at(self, pointer: Any, index: Any, lanes: int | None = None) -> Any:
        return self.bitcast(self.gep(pointer, [index]), ir.VectorType(self.float32, lanes or self.lanes).as_pointer())

    def smaller(self, a: Any, b: Any) -> Any:
        return self.select(self.icmp_signed("<", a, b), a, b)

    def on_stack(self, kind: Any) -> Any:
        """A pointer to one value, which starts as garbage."""
        with self.goto_entry_block():
            return self.alloca(kind)

    def array_on_stack(self, cell: Any, count: int) -> Any:
        cells = self.on_stack(ir.ArrayType(cell, max(count, 1)))
        cells.align = 4 * self.lanes
        return self.bitcast(cells, cell.as_pointer())

    def global_constant(self, name: str, value: Any) -> Any:
        if name not in self.module.globals:
            made = ir.GlobalVariable(self.module, value.type, name)
            made.linkage, made.global_constant, made.initializer = "internal", True, value
        return self.module.globals[name]

    def declared(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        """This module's function of that name, for such operands."""
        return self.module.globals.get(name) or ir.Function(self.module, _function_type(result, operands), name)

    def defining(self, function: Any) -> "Builder":
        """A builder for the body of a declared function."""
        function.linkage = "internal"
        return Builder(ir.IRBuilder(function.append_basic_block()), self.target)

    def call_named(self, name: str, result: Any, *operands: Any) -> Any:
        return self.call(self.declared(name, result, operands), operands)

    def call_address(self, address: Any, result: Any, *operands: Any) -> Any:
        return self.call(self.inttoptr(address, _function_type(result, operands).as_pointer()), operands)

    def assembly(self, text: str, constraints: str, *operands: Any) -> Any:
        """One instruction, whose result is of the first operand's type."""
        return self.asm(_function_type(operands[0].type, operands), text, constraints, operands, False)

    def through_register(self, value: Any, constraint: str, keeps_its_place: bool) -> Any:
        """The same value, out of an empty piece of assembly that LLVM cannot see through."""
        return self.asm(_function_type(value.type, [value]), "", f"={constraint},0", [value], keeps_its_place)

    @contextlib.contextmanager
    def counting_to(self, count: Any) -> Iterator[Any]:
        """What is built inside runs for each index in range(count)."""
        before, (test, body, after) = self.block, (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        index = self.phi(self.word)
        index.add_incoming(self.word(0), before)
        self.cbranch(self.icmp_signed("<", index, count), body, after)
        self.position_at_end(body)
        yield index
        index.add_incoming(self.add(index, self.word(1), flags=["nsw"]), self.block)
        self.branch(test)
        self.position_at_end(after)


def _function_type(result: Any, operands: Sequence[Any]) -> Any:
    return ir.FunctionType(result, [operand.type for operand in operands])


def declared_variable(module: Any, name: str, kind: Any) -> Any:
    """A pointer to a variable that another module defines."""
    return module.globals.get(name) or ir.GlobalVariable(module, kind, name)
