"""Changing a model file while keeping everything that is not changed."""

import contextlib
import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.errors import ModelError
from ontrain.formats import archive, metadata, portability, schema, traininfo
from ontrain.formats.builder import quantization_table
from ontrain.formats.options import set_options
from ontrain.graph import ABSENT, Operator, Quantization, topological_order

_MEMORY_PLAN = "OfflineMemoryAllocation"  # an arena offset for each tensor, by number


class Editor:
    """Edits to the main subgraph of a file that the reader has accepted.

    Tensors keep their numbers, and `operators` its positions, until `to_bytes`, which ends the editor's use.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.model = schema.unpack(data)
        self.main = self.model.subgraphs[0]
        self.tensors: list[Any] = self.main.tensors
        for owner in (self.main, *self.main.operators):
            owner.inputs, owner.outputs = schema.numbers(owner.inputs), schema.numbers(owner.outputs)
        self.operators: tuple[Any, ...] = tuple(self.main.operators)  # as the file had them
        self.origins = {operator: index for index, operator in enumerate(self.operators)}
        self._producers = {number: operator for operator in self.operators for number in operator.outputs}
        self._readers = Counter(n for operator in self.operators for n in operator.inputs) + Counter(self.main.outputs)
        self._was_unused = set(range(len(self.tensors))) - self._used_tensors()
        self._was_idle = set(self.operators) - set(self._needed(self.operators))
        self._buffer_users = Counter(self._place(buffer) for buffer in self._referenced_buffers())
        self._old_buffers = set(self._referenced_buffers())
        self._patches: list[tuple[int, np.ndarray]] = []
        self._repack = self._tensors_changed = False
        self._metadata: metadata.Metadata | None = None

    def set_values(self, number: int, values: np.ndarray) -> None:
        """Store a constant's values, which are of the tensor's type."""
        tensor, raw = self.tensors[number], schema.as_bytes(values)
        if tensor.type == schema.TYPE_CODES["int4"]:
            halves = np.append(raw, np.zeros(len(raw) % 2, np.uint8)) & 0xF
            raw = halves[0::2] | halves[1::2] << 4
        old, place = self.model.buffers[tensor.buffer].data, self._place(tensor.buffer)
        if tensor.buffer and self._buffer_users[place] == 1 and place > 0 and len(old) == len(raw):
            self._patches.append((place, raw))
            self._buffer_users[place] = 0
            self.model.buffers[tensor.buffer].data = raw
        else:
            self._buffer_users[place] -= 1
            tensor.buffer = self._new_buffer(raw)

    def set_quantization(self, number: int, quantization: Quantization | None) -> None:
        self.tensors[number].quantization = quantization_table(quantization)
        self._repack = True

    def set_type(self, number: int, dtype: str) -> None:
        self.tensors[number].type = schema.TYPE_CODES[dtype]
        self._repack = self._tensors_changed = True

    def set_shape(self, number: int, shape: Sequence[int], dynamic_axes: Sequence[int] = ()) -> None:
        tensor = self.tensors[number]
        signature = [-1 if axis in dynamic_axes else size for axis, size in enumerate(shape)]
        tensor.shape, tensor.shapeSignature = list(shape), signature if -1 in signature else None
        self._repack = self._tensors_changed = True

    def add_tensor(self, name: str, shape: Sequence[int], dtype: str, quantization: Quantization | None = None) -> int:
        self.tensors.append(schema.new("Tensor", name=name, type=schema.TYPE_CODES[dtype]))
        number = len(self.tensors) - 1
        self.set_shape(number, shape)
        self.set_quantization(number, quantization)
        return number

    def add_constant(self, name: str, values: np.ndarray) -> int:
        number = self.add_tensor(name, values.shape, values.dtype.name)
        self.set_values(number, values)
        return number

    def add_operator(self, kind: str, inputs: list[int], output: int, version: int = 1, **options: Any) -> Any:
        """The file's own entry for this kind is used if it has one of at least this version."""
        codes = self.model.operatorCodes
        fitting = [n for n, code in enumerate(codes) if schema.operator_kind(code) == kind and code.version >= version]
        if not fitting:
            codes.append(schema.new_operator_code(kind, version))
        index = fitting[0] if fitting else len(codes) - 1
        operator = schema.new("Operator", opcodeIndex=index, inputs=inputs, outputs=[output])
        set_options(operator, kind, options)
        self.main.operators.append(operator)
        self._repack = True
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
        self.main.outputs = [replacements.get(number, number) for number in self.main.outputs]
        for signature in self._signatures():
            for entry in signature.outputs or []:
                entry.tensorIndex = replacements.get(entry.tensorIndex, entry.tensorIndex)
        self._repack = True

    def set_only_output(self, number: int, replaces: int) -> None:
        """End the model at one tensor, which takes over the signature name of `replaces`."""
        self.main.outputs = [number]
        for signature in self._signatures():
            names = [entry.name for entry in signature.outputs or [] if entry.tensorIndex == replaces]
            signature.outputs = [schema.new("TensorMap", name=names[0] if names else "scores", tensorIndex=number)]
        self._repack = True

    def entry(self, name: str) -> bytes | None:
        for entry in self.model.metadata:
            data = self.model.buffers[entry.buffer].data
            if schema.text(entry.name) == name and data is not None and len(data):
                return data.tobytes()
        return None

    def set_entry(self, name: str, data: bytes | None) -> None:
        """Replace, add or, with None, remove an entry of the file's metadata."""
        self.model.metadata = [entry for entry in self.model.metadata if schema.text(entry.name) != name]
        if data is not None:
            buffer = self._new_buffer(schema.as_bytes(data))
            self.model.metadata.append(schema.new("Metadata", name=name, buffer=buffer))

    def metadata(self) -> metadata.Metadata:
        """TFLITE_METADATA, new if the file has none; changes to it are written with the file."""
        if self._metadata is None:
            self._metadata = metadata.Metadata(self.entry(metadata.METADATA_NAME), archive.packed_files(self._data))
            self._metadata.describe_inputs([schema.text(self.tensors[n].name) for n in self.main.inputs])
            self._metadata.describe_outputs([schema.text(self.tensors[n].name) for n in self.main.outputs])
        return self._metadata

    def to_bytes(self, format: str) -> bytes:
        """The source with bytes patched in place if that is enough, and else packed anew."""
        if self._metadata is not None:
            self.set_entry(metadata.METADATA_NAME, self._metadata.to_bytes())
        self._order_operators()
        converting = format != schema.format_of(self._data)
        if not (self._repack or converting):
            patched = bytearray(self._data)
            for place, raw in self._patches:
                patched[place : place + len(raw)] = raw.data
            return bytes(patched)
        portability.check_repackable(self._data)
        if converting:
            portability.check_fits(self.model, format)
        self._drop_unused_tensors()
        self._renumber_trainable_operators()
        if self._tensors_changed:
            self.set_entry(_MEMORY_PLAN, None)
        for buffer in self._old_buffers.difference(self._referenced_buffers()):
            self.model.buffers[buffer].data = None
        if format == "tflite":
            self.model.version = schema.TFLITE_VERSION
        for tensor in self.main.tensors:
            if tensor.quantization and len(schema.numbers(tensor.shape)) == 1:
                tensor.quantization.quantizedDimension = (
                    0  # old converters wrote the kernel's, which LiteRT now refuses
                )
        for code in self.model.operatorCodes:
            full = schema.builtin_code(code)
            code.builtinCode, code.deprecatedBuiltinCode = full, max(min(full, schema.GREATER_CODES), -128)
        return archive.with_files(schema.pack(self.model, format), self._packed_files())

    def _packed_files(self) -> dict[str, bytes]:
        if self._metadata is not None:
            return self._metadata.files
        files = archive.packed_files(self._data)
        with contextlib.suppress(ModelError):  # metadata that cannot be read is carried over as it is
            return metadata.Metadata(self.entry(metadata.METADATA_NAME), files).files
        return files

    def _signatures(self) -> list[Any]:
        return [signature for signature in self.model.signatureDefs if signature.subgraphIndex == 0]

    def _referenced_buffers(self) -> list[int]:
        numbers = [tensor.buffer for subgraph in self.model.subgraphs for tensor in subgraph.tensors]
        numbers += [entry.buffer for entry in self.model.metadata] + schema.numbers(self.model.metadataBuffer)
        return [number for number in numbers if 0 <= number < len(self.model.buffers)]

    def _place(self, buffer: int) -> int:
        """Where a buffer's bytes lie in the source, or 0. Two buffers may lie in one place."""
        data = self.model.buffers[buffer].data
        if data is None or not len(data):
            return 0
        place = data.ctypes.data - np.frombuffer(self._data, np.uint8).ctypes.data
        return place if 0 < place < len(self._data) else 0

    def _new_buffer(self, raw: np.ndarray) -> int:
        if not self.model.buffers:
            self.model.buffers.append(schema.new("Buffer"))  # buffer 0 means none
        self.model.buffers.append(schema.new("Buffer", data=raw))
        self._repack = True
        return len(self.model.buffers) - 1

    def _depth(self, number: int) -> int:
        producer = self._producers.get(number)
        return 0 if producer is None else 1 + self._depth(producer.inputs[0])

    def _split_off(self, number: int, edges: list[tuple[Any, int]]) -> int:
        twin, twin_number = copy.copy(self.tensors[number]), len(self.tensors)
        twin.name = f"{schema.text(twin.name)}_{twin_number}"
        self.tensors.append(twin)
        self._buffer_users[self._place(twin.buffer)] += 1
        self._readers.update({number: -len(edges), twin_number: len(edges)})
        for operator, slot in edges:
            operator.inputs[slot] = twin_number
        if producer := self._producers.get(number):
            second = self._producers[twin_number] = copy.copy(producer)
            second.inputs, second.outputs = list(producer.inputs), [twin_number]
            self._readers.update(second.inputs)
            self.main.operators.insert(self.main.operators.index(producer) + 1, second)
            self.origins[second] = self.origins[producer]
        self._repack = self._tensors_changed = True
        return twin_number

    def _needed(self, operators: Sequence[Any], also: Iterable[Any] = ()) -> list[Any]:
        """In running order, the operators that an output, a side effect or one of `also` depends on."""
        nodes = [Operator(n, "", tuple(op.inputs), tuple(op.outputs)) for n, op in enumerate(operators)]
        wanted, roots, kept = set(self.main.outputs), set(also), []
        for node in reversed(topological_order(nodes)):
            if not node.outputs or operators[node.index] in roots or wanted.intersection(node.outputs):
                wanted.update(node.inputs)
                kept.append(operators[node.index])
        return kept[::-1]

    def _order_operators(self) -> None:
        """Runtimes run operators as listed. Those that the edits have cut off go."""
        self.main.operators = self._needed(self.main.operators, also=self._was_idle)
        self._repack |= tuple(self.main.operators) != self.operators

    def _used_tensors(self) -> set[int]:
        used = {*self.main.inputs, *self.main.outputs}
        for operator in self.main.operators:
            used.update(operator.inputs, operator.outputs, schema.numbers(operator.intermediates))
        for signature in self._signatures():
            used.update(entry.tensorIndex for entry in (signature.inputs or []) + (signature.outputs or []))
        return used

    def _drop_unused_tensors(self) -> None:
        kept = sorted((self._used_tensors() | self._was_unused).intersection(range(len(self.tensors))))
        # Block quantization names tensors too, from inside the tensors; such a file just keeps them all.
        if len(kept) == len(self.tensors) or any(t.quantization and t.quantization.details for t in self.tensors):
            return
        renumbered = {old: new for new, old in enumerate(kept)}
        self.main.tensors = [self.tensors[number] for number in kept]
        for owner in (self.main, *self.main.operators):
            for field in ("inputs", "outputs", "intermediates"):
                if (numbers := getattr(owner, field, None)) is not None:
                    setattr(owner, field, [renumbered.get(number, ABSENT) for number in schema.numbers(numbers)])
        for signature in self._signatures():
            for entry in (signature.inputs or []) + (signature.outputs or []):
                entry.tensorIndex = renumbered[entry.tensorIndex]
        self._tensors_changed = True

    def _renumber_trainable_operators(self) -> None:
        stored = self.entry(traininfo.METADATA_NAME)
        if stored is None or tuple(self.main.operators) == self.operators:
            return
        info = traininfo.read_training_info(stored, len(self.operators))
        trainable = set(info.trainable_ops)
        # A new operator follows the last old one.
        origins = [self.origins.get(operator, len(self.operators) - 1) for operator in self.main.operators]
        moved = tuple(index for index, origin in enumerate(origins) if origin in trainable)
        self.set_entry(traininfo.METADATA_NAME, traininfo.write_training_info(replace(info, trainable_ops=moved)))
