"""Small models that take pictures, and pictures for them."""

import numpy as np
from PIL import Image

import ontrain
from ontrain.formats import conventions
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.editor import Editor


def blotches(count=16, side=16, seed=0):
    """Colour pictures with structure at two scales, from black to white."""
    rng = np.random.default_rng(seed)
    coarse = np.kron(rng.normal(size=(count, 4, 4, 1)), np.ones((1, side // 4, side // 4, 1)))
    fine = rng.normal(size=(count, side, side, 1)) * 0.6 + rng.normal(size=(count, side, side, 3)) * 0.25
    return (115 + 50 * (coarse + fine)).clip(0, 255).astype(np.uint8)


def save_photos(folder, pictures):
    """In the classes a and b, in this order."""
    for number, picture in enumerate(pictures):
        path = folder / "ab"[2 * number // len(pictures)] / f"{number:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return folder


def colour_model(
    front=lambda b, x: x, shape=(1, 16, 16, 3), dtype="float32", quantization=None, kernel=None, bias=None
):
    """`front`, and a dense layer on the mean colour. By default its weights are neither fresh nor revealing."""
    b = ModelBuilder()
    x = b.input(shape, "image", dtype, quantization)
    x = b.op("DEQUANTIZE", [x]) if quantization else x if dtype == "float32" else b.op("CAST", [x])
    pooled = b.op("MEAN", [front(b, x), [1, 2] if shape[-1] == 3 else [2, 3]])
    kernel = np.float32([[1, 2, 3], [-3, 1, -1]]) if kernel is None else kernel
    scores = b.op("FULLY_CONNECTED", [pooled, kernel, np.float32([2, -3]) if bias is None else bias], (1, len(kernel)))
    return ontrain.load(b.build(b.op("SOFTMAX", [scores], (1, len(kernel)))))


def recording(model, **used):
    """The model in a file that records these conventions."""
    editor = Editor(model.source.data)
    conventions.write(editor, model.source.graph, model.conventions, conventions.Conventions(**used))
    return ontrain.load(editor.to_bytes(model.source.format))
