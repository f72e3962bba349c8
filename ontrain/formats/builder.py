"""Writing a model file from nothing, an operator at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.formats import schema
from ontrain.formats.options import set_options
from ontrain.graph import ABSENT, Quantization

Operand = int | np.ndarray | None
# A Quantization, or (scale, zero point) or (scales, zero points, axis).
QuantizationLike = Quantization | tuple[Any, ...] | None


class ModelBuilder:
    """Tensors are numbers. Nothing is checked, so that malformed files can be built too.

    b = ModelBuilder()
    x = b.input((1, 4))
    data = b.build(b.op("FULLY_CONNECTED", [x, kernel, None], fused_activation_function="RELU"))
    """

    def __init__(self) -> None:
        self.main = schema.new("SubGraph", name="main", tensors=[], operators=[], inputs=[], outputs=[])
        self.model = schema.new(
            "Model",
            version=schema.TFLITE_VERSION,
            description="ontrain",
            subgraphs=[self.main],
            buffers=[schema.new("Buffer")],
            operatorCodes=[],
            metadata=[],
        )
        self._codes: dict[tuple[str, int], int] = {}

    def tensor(
        self,
        shape: Sequence[int | None] | None = None,
        name: str | None = None,
        dtype: str = "float32",
        quantization: QuantizationLike = None,
    ) -> int:
        """A tensor with no source yet. A size of None or -1 is a dynamic axis."""
        number = len(self.main.tensors)
        signature = [-1 if size is None else int(size) for size in (() if shape is None else shape)]
        tensor = schema.new(
            "Tensor",
            name=f"tensor_{number}" if name is None else name,
            type=schema.TYPE_CODES[dtype],
            shape=[1 if size == -1 else size for size in signature],
            shapeSignature=signature if -1 in signature else None,
            quantization=quantization_table(quantization),
        )
        self.main.tensors.append(tensor)
        return number

    def input(
        self,
        shape: Sequence[int | None],
        name: str | None = None,
        dtype: str = "float32",
        quantization: QuantizationLike = None,
    ) -> int:
        self.main.inputs.append(self.tensor(shape, name, dtype, quantization))
        return self.main.inputs[-1]

    def variable(
        self,
        shape: Sequence[int],
        name: str | None = None,
        dtype: str = "float32",
        quantization: QuantizationLike = None,
    ) -> int:
        """State that the runtime keeps, such as an LSTM's."""
        number = self.tensor(shape, name, dtype, quantization)
        self.main.tensors[number].isVariable = True
        return number

    def constant(self, array: Any, name: str | None = None, quantization: QuantizationLike = None) -> int:
        """An array keeps its type, except that float64 becomes float32; Python integers become int32."""
        values = np.asarray(array)
        if values.dtype == np.float64:
            values = values.astype(np.float32)
        elif values.dtype == np.int64 and not isinstance(array, np.ndarray | np.generic):
            values = values.astype(np.int32)
        number = self.tensor(values.shape, name, values.dtype.name, quantization)
        self.main.tensors[number].buffer = self._buffer(values)
        return number

    def op(
        self,
        kind: str,
        inputs: Sequence[Operand],
        shape: Any = None,
        outputs: int = 1,
        dtype: str = "float32",
        *,
        name: str | None = None,
        quantization: QuantizationLike = None,
        version: int = 1,
        **options: Any,
    ) -> Any:
        """Add an operator and return its output, or a list if it has several (`shape` may then be one for each).

        A kind that the schema lacks is a custom operator. Strides, depth multiplier and beta default to 1.
        """
        operands = [self._operand(operand) for operand in inputs]
        shapes = shape if shape is not None and len(shape) and isinstance(shape[0], Sequence) else [shape] * outputs
        names = [name if name is None or outputs == 1 else f"{name}:{n}" for n in range(outputs)]
        results = [self.tensor(*pair, dtype, quantization) for pair in zip(shapes, names, strict=True)]
        if (kind, version) not in self._codes:
            self._codes[kind, version] = len(self.model.operatorCodes)
            self.model.operatorCodes.append(schema.new_operator_code(kind, version))
        operator = schema.new("Operator", opcodeIndex=self._codes[kind, version], inputs=operands, outputs=results)
        set_options(operator, kind, options)
        self.main.operators.append(operator)
        return results[0] if outputs == 1 else list(results)

    def metadata(self, name: str, data: bytes) -> None:
        self.model.metadata.append(schema.new("Metadata", name=name, buffer=self._buffer(data)))

    def signature(self, inputs: Mapping[str, int], outputs: Mapping[str, int], key: str = "serving_default") -> None:
        sides = {
            side: [schema.new("TensorMap", name=name, tensorIndex=number) for name, number in tensors.items()]
            for side, tensors in (("inputs", inputs), ("outputs", outputs))
        }
        signature = schema.new("SignatureDef", signatureKey=key, **sides)
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def build(self, outputs: int | Sequence[int], format: str = "tflite") -> bytes:
        self.main.outputs = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        return schema.pack(self.model, format)

    def _operand(self, operand: Operand) -> int:
        if operand is None:
            return ABSENT
        return operand if isinstance(operand, int) else self.constant(operand)

    def _buffer(self, data: np.ndarray | bytes) -> int:
        self.model.buffers.append(schema.new("Buffer", data=schema.as_bytes(data).copy()))
        return len(self.model.buffers) - 1


def quantization_table(quantization: QuantizationLike) -> Any:
    if quantization is None:
        return None
    given = quantization if isinstance(quantization, Quantization) else Quantization(*quantization)
    scale, zero_point = np.array(given.scale, np.float32, ndmin=1), np.array(given.zero_point, np.int64, ndmin=1)
    if len(zero_point) == 1:
        zero_point = np.repeat(zero_point, len(scale))
    return schema.new("QuantizationParameters", scale=scale, zeroPoint=zero_point, quantizedDimension=given.axis)
