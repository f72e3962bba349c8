"""A batch through a model file, in ontrain and in LiteRT. A task's result is the first sample's output."""

import numpy as np

from bench.worker import Task

BATCH = 32


def _images(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (BATCH, *shape)).astype(np.float32)


def ontrain(path: str, threads: int) -> Task:
    """All but the last layer is frozen, as under a new head."""
    import ontrain

    trainer = ontrain.Trainer(path, batch_size=BATCH, threads=threads, trainable=1)
    x = _images(trainer.model.inputs[0].shape)
    return lambda: trainer.predict(x)[0].tolist()


def litert(path: str, threads: int) -> Task:
    """XNNPACK is its default delegate."""
    from ai_edge_litert.interpreter import Interpreter

    runtime = Interpreter(path, num_threads=threads)
    (source,), (result,) = runtime.get_input_details(), runtime.get_output_details()
    x = _images(source["shape"][1:])
    runtime.resize_tensor_input(source["index"], x.shape)
    runtime.allocate_tensors()

    def predict() -> list[float]:
        runtime.set_tensor(source["index"], x)
        runtime.invoke()
        return runtime.get_tensor(result["index"])[0].tolist()

    return predict
