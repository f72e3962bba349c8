"""Running a model file in LiteRT, the judge of what a file computes."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ontrain.formats import schema


def interpreter(model, *, reference=False, keep_tensors=False):
    """`model` is bytes or a path, tflite or circle. `reference` picks the plain kernels over XNNPACK."""
    data = model if isinstance(model, bytes) else Path(model).read_bytes()
    if schema.format_of(data) == "circle":
        unpacked = schema.unpack(data)
        unpacked.version = schema.TFLITE_VERSION
        data = schema.pack(unpacked, "tflite")
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(
        model_content=data,
        num_threads=1,
        experimental_op_resolver_type=plain if reference or keep_tensors else OpResolverType.AUTO,
        experimental_preserve_all_tensors=keep_tensors,
    )


def run_all(model, inputs, *, tensors=None, reference=False):
    """Real values of each output, or of the numbered `tensors`, for inputs shaped (samples, ...).

    Samples go through one invocation at a time. A tensor with no batch axis gets one in front.
    """
    runtime = interpreter(model, reference=reference, keep_tensors=tensors is not None)
    inputs = [np.asarray(x) for x in (inputs if isinstance(inputs, list | tuple) else [inputs])]
    details = runtime.get_input_details()
    batched = [x.ndim == len(detail["shape"]) for x, detail in zip(inputs, details, strict=True)]
    step = int(details[0]["shape"][0]) if all(batched) else 1
    for x, detail, has_batch in zip(inputs, details, batched, strict=True):
        shape = (step, *x.shape[1:]) if has_batch else x.shape[1:]
        if shape != tuple(detail["shape"]):
            runtime.resize_tensor_input(detail["index"], shape, strict=True)
    runtime.allocate_tensors()
    wanted = runtime.get_output_details()
    if tensors is not None:
        by_number = {detail["index"]: detail for detail in runtime.get_tensor_details()}
        wanted = [by_number[number] for number in tensors]
    rows = []
    for start in range(0, len(inputs[0]), step):
        runtime.reset_all_variables()
        for x, detail, has_batch in zip(inputs, details, batched, strict=True):
            runtime.set_tensor(detail["index"], stored(x[start : start + step] if has_batch else x[start], detail))
        runtime.invoke()
        rows.append([real(runtime.get_tensor(detail["index"]), detail) for detail in wanted])
    columns = zip(*rows, strict=True)
    return [np.concatenate(column) if column[0].shape[:1] == (step,) else np.stack(column) for column in columns]


def run(model, inputs, **options):
    """As `Trainer.predict` answers: an array, or a list for several outputs."""
    outputs = run_all(model, inputs, **options)
    return outputs[0] if len(outputs) == 1 else outputs


def stored(values, detail):
    scale, zero_point = detail["quantization"]
    if scale:
        limits = np.iinfo(detail["dtype"])
        values = np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max)
    return np.asarray(values).astype(detail["dtype"])


def real(values, detail):
    scale, zero_point = detail["quantization"]
    return ((values.astype(np.float32) - zero_point) * np.float32(scale)) if scale else np.asarray(values)
