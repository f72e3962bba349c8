"""Changing the tensors and operators of one subgraph."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ontrain.errors import ModelError
from ontrain.formats import schema, versions
from ontrain.formats.buffers import Buffers
from ontrain.formats.builder import quantization_table
from ontrain.formats.options import set_options
from ontrain.formats.sparsity import stored_cells
from ontrain.graph import ABSENT, Operator, Quantization, topological_order
from ontrain.graph.quantization import PACKED_BITS

_TENSOR_LISTS = ("inputs", "outputs", "intermediates")
_TENSORS_IN_DETAILS = ("scales", "zeroPoints")  # of blockwise and multi-axis quantization


class SubgraphEditor:
    """Tensors keep their numbers, and `operators` its positions, until `finish`."""

    def __init__(self, model: Any, index: int, buffers: Buffers) -> None:
        self.model, self.index, self._buffers = model, index, buffers
        self.subgraph = subgraph = model.subgraphs[index]
        self.tensors: list[Any] = subgraph.tensors
        for owner in (subgraph, *subgraph.operators):
            owner.inputs, owner.outputs = schema.numbers(owner.inputs), schema.numbers(owner.outputs)
        self.operators: tuple[Any, ...] = tuple(subgraph.operators)  # as the file had them
        self.origins = {operator: index for index, operator in enumerate(self.operators)}
        self._producers = {number: operator for operator in self.operators for number in operator.outputs}
        self._readers = Counter(n for operator in self.operators for n in operator.inputs) + Counter(subgraph.outputs)
        self._was_unused = set(range(len(self.tensors))) - self._used_tensors()
        self._was_idle = set(self.operators) - set(self._needed(self.operators))
        self._new_kinds: dict[Any, str] = {}  # such an operator gets its code when its version is known
        self._old_needs = list(map(self._version_needed, self.operators))
        self._added: set[int] = set()
        self.rewritten: set[int] = set()  # the file's constants, or copies of them, that were given values
        self.needs_packing = self.layout_changed = False

    def set_values(self, number: int, values: np.ndarray) -> None:
        """Store a constant's values, which are of the tensor's type."""
        tensor = self.tensors[number]
        if tensor.sparsity is not None:
            label = f"tensor {schema.text(tensor.name)!r}"
            dense, values = values, values.ravel()[stored_cells(tensor.sparsity, values.shape, label)]
            if np.count_nonzero(values) < np.count_nonzero(dense):
                raise ModelError(f'{label} is sparse, and its zeros have been filled in: export with dtype="float32"')
        raw = schema.as_bytes(values)
        if bits := PACKED_BITS.get(schema.type_name(tensor.type)):
            codes = np.append(raw, np.zeros(-len(raw) % (8 // bits), np.uint8)).reshape(-1, 8 // bits) & (2**bits - 1)
            raw = np.bitwise_or.reduce(codes << np.arange(0, 8, bits, dtype=np.uint8), axis=1)
        self.set_bytes(number, raw)

    def set_bytes(self, number: int, raw: np.ndarray) -> None:
        self.tensors[number].buffer = self._buffers.replace(self.tensors[number].buffer, raw)
        if number not in self._added:
            self.rewritten.add(number)

    def bytes_of(self, number: int) -> np.ndarray:
        return self.model.buffers[self.tensors[number].buffer].data

    def producer(self, number: int) -> Any:
        """The operator of the file that computes a tensor, or None."""
        return self._producers.get(number)

    def route(self, index: int, slot: int) -> list[int]:
        """The constant that an operand is now made from, and then each tensor on its way there."""
        route = [self.operators[index].inputs[slot]]
        while producer := self._producers.get(route[0]):
            route.insert(0, producer.inputs[0])
        return route

    def set_quantization(self, number: int, quantization: Quantization | None) -> None:
        if quantization and quantization.block and (scales := self.block_scales(number)) is not None:
            return self.set_values(scales, quantization.scale.astype(np.float16))
        self.tensors[number].quantization = quantization_table(quantization)
        self.needs_packing = True

    def block_scales(self, number: int) -> int | None:
        """The tensor that holds them, if this one is quantized in blocks."""
        return self._named_by(number).get("scales")

    def make_dense(self, number: int) -> None:
        """It must then be given its values."""
        self.tensors[number].sparsity, self.needs_packing = None, True

    def set_type(self, number: int, dtype: str) -> None:
        self.tensors[number].type = schema.TYPE_CODES[dtype]
        self.needs_packing = self.layout_changed = True

    def set_shape(self, number: int, shape: Sequence[int], dynamic_axes: Sequence[int] = ()) -> None:
        tensor = self.tensors[number]
        signature = [-1 if axis in dynamic_axes else size for axis, size in enumerate(shape)]
        tensor.shape, tensor.shapeSignature = list(shape), signature if -1 in signature else None
        self.needs_packing = self.layout_changed = True

    def add_tensor(self, name: str, shape: Sequence[int], dtype: str, quantization: Quantization | None = None) -> int:
        self.tensors.append(schema.new("Tensor", name=name, type=schema.TYPE_CODES[dtype]))
        number = len(self.tensors) - 1
        self._added.add(number)
        self.set_shape(number, shape)
        self.set_quantization(number, quantization)
        return number

    def add_constant(self, name: str, values: np.ndarray) -> int:
        number = self.add_tensor(name, values.shape, values.dtype.name)
        self.set_values(number, values)
        return number

    def add_operator(self, kind: str, inputs: list[int], output: int, **options: Any) -> Any:
        operator = schema.new("Operator", inputs=inputs, outputs=[output], opcodeIndex=ABSENT)
        set_options(operator, kind, options)
        self._new_kinds[operator] = kind
        self.subgraph.operators.append(operator)
        self.needs_packing = True
        return operator

    def claim(self, uses: Iterable[tuple[int, int]]) -> list[int]:
        """Make the constant behind these (operator index, slot) pairs theirs alone, copying whatever others read too.

        Returns the stored tensor, and then those made from it on the way to the uses.
        """
        pending: dict[int, list[tuple[Any, int]]] = {}
        for index, slot in uses:
            pending.setdefault(self.operators[index].inputs[slot], []).append((self.operators[index], slot))
        claimed: list[int] = []
        while pending:
            number = max(pending, key=self._depth)
            edges = pending.pop(number)
            if self._readers[number] > len(edges):
                number = self._split_off(number, edges)
            claimed.insert(0, number)
            if producer := self._producers.get(number):
                pending.setdefault(producer.inputs[0], []).append((producer, 0))
        return claimed

    def redirect_outputs(self, replacements: dict[int, int]) -> None:
        """Let the model's outputs, also in its signatures, be other tensors."""
        self.subgraph.outputs = [replacements.get(number, number) for number in self.subgraph.outputs]
        for signature in self._signatures():
            for entry in signature.outputs or []:
                entry.tensorIndex = replacements.get(entry.tensorIndex, entry.tensorIndex)
        self.needs_packing = True

    def set_only_output(self, number: int, replaces: int) -> None:
        """End the model at one tensor, which takes over the signature name of `replaces`."""
        self.subgraph.outputs = [number]
        for signature in self._signatures():
            names = [entry.name for entry in signature.outputs or [] if entry.tensorIndex == replaces]
            signature.outputs = [schema.new("TensorMap", name=names[0] if names else "scores", tensorIndex=number)]
        self.needs_packing = True

    def finish(self) -> list[tuple[str, int]]:
        """Order the operators, and drop what the edits have cut off. Returns the kinds and versions that are new."""
        self.subgraph.operators = self._needed(self.subgraph.operators, also=self._was_idle)
        if tuple(self.subgraph.operators) != self.operators:
            self.needs_packing = self.layout_changed = True
        if not self.needs_packing:
            return []
        gained = [code for operator in self.subgraph.operators if (code := self._give_code(operator))]
        self._drop_unused_tensors()
        return gained

    def kind_of(self, operator: Any) -> str:
        return self._new_kinds.get(operator) or schema.operator_kind(self.model.operatorCodes[operator.opcodeIndex])

    def _version_needed(self, operator: Any) -> int:
        return versions.needed(self.kind_of(operator), operator, self.tensors)

    def _give_code(self, operator: Any) -> tuple[str, int] | None:
        """To an operator that is new, or that now uses more than it did. The file's own codes serve if they can."""
        kind, version, codes = self.kind_of(operator), self._version_needed(operator), self.model.operatorCodes
        if operator not in self._new_kinds and (
            version <= codes[operator.opcodeIndex].version or version <= self._old_needs[self.origins[operator]]
        ):
            return None
        fitting = [n for n, code in enumerate(codes) if schema.operator_kind(code) == kind and code.version >= version]
        if not fitting:
            codes.append(schema.new_operator_code(kind, version))
        operator.opcodeIndex = min(fitting, key=lambda n: codes[n].version, default=len(codes) - 1)
        return None if fitting else (kind, version)

    def _signatures(self) -> list[Any]:
        return [signature for signature in self.model.signatureDefs if signature.subgraphIndex == self.index]

    def _depth(self, number: int) -> int:
        producer = self._producers.get(number)
        return 0 if producer is None else 1 + self._depth(producer.inputs[0])

    def _split_off(self, number: int, edges: list[tuple[Any, int]]) -> int:
        twin, twin_number = copy.copy(self.tensors[number]), len(self.tensors)
        twin.name = f"{schema.text(twin.name)}_{twin_number}"
        self.tensors.append(twin)
        self._buffers.use_again(twin.buffer)
        self._readers.update({number: -len(edges), twin_number: len(edges)})
        for operator, slot in edges:
            operator.inputs[slot] = twin_number
        if producer := self._producers.get(number):
            second = self._producers[twin_number] = copy.copy(producer)
            second.inputs, second.outputs = list(producer.inputs), [twin_number]
            self._readers.update(second.inputs)
            self.subgraph.operators.insert(self.subgraph.operators.index(producer) + 1, second)
            self.origins[second] = self.origins[producer]
        self.needs_packing = self.layout_changed = True
        return twin_number

    def _needed(self, operators: Sequence[Any], also: Iterable[Any] = ()) -> list[Any]:
        """In running order, the operators that an output, a side effect or one of `also` depends on."""
        nodes = [Operator(n, "", tuple(op.inputs), tuple(op.outputs)) for n, op in enumerate(operators)]
        wanted, roots, kept = set(self.subgraph.outputs), set(also), []
        for node in reversed(topological_order(nodes)):
            if not node.outputs or operators[node.index] in roots or wanted.intersection(node.outputs):
                wanted.update(node.inputs)
                kept.append(operators[node.index])
        return kept[::-1]

    def _used_tensors(self) -> set[int]:
        used = {*self.subgraph.inputs, *self.subgraph.outputs}
        for operator in self.subgraph.operators:
            used.update(operator.inputs, operator.outputs, schema.numbers(operator.intermediates))
        for signature in self._signatures():
            used.update(entry.tensorIndex for entry in (signature.inputs or []) + (signature.outputs or []))
        return used.union(
            n for number in used if 0 <= number < len(self.tensors) for n in self._named_by(number).values()
        )

    def _named_by(self, number: int) -> dict[str, int]:
        """The tensors that hold this one's scales and zero points."""
        details = self.tensors[number].quantization and self.tensors[number].quantization.details
        return {field: getattr(details, field) for field in _TENSORS_IN_DETAILS if hasattr(details, field)}

    def _drop_unused_tensors(self) -> None:
        idle = {n for number in self._was_unused for n in (number, *self._named_by(number).values())}
        kept = sorted((self._used_tensors() | idle).intersection(range(len(self.tensors))))
        if len(kept) == len(self.tensors):
            return
        renumbered = {old: new for new, old in enumerate(kept)}
        for number in kept:
            if named := self._named_by(number):
                table = self.tensors[number].quantization = copy.deepcopy(self.tensors[number].quantization)
                vars(table.details).update({field: renumbered.get(n, n) for field, n in named.items()})
        self.subgraph.tensors = [self.tensors[number] for number in kept]
        for owner in (self.subgraph, *self.subgraph.operators):
            for field in _TENSOR_LISTS:
                if (numbers := getattr(owner, field, None)) is not None:
                    setattr(owner, field, [renumbered.get(number, ABSENT) for number in schema.numbers(numbers)])
        for signature in self._signatures():
            for entry in (signature.inputs or []) + (signature.outputs or []):
                entry.tensorIndex = renumbered[entry.tensorIndex]
        self.layout_changed = True
