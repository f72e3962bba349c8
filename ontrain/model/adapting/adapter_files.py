"""An adapter on its own: as arrays, or as the side file of a model that takes adapters as inputs."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ontrain._files import PathLike, atomic_write
from ontrain.errors import CheckpointError, OptionError
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.graph import Shape
from ontrain.model.adapting.lora import WithLora
from ontrain.model.network import Network
from ontrain.model.rewrite import Lineage, Values
from ontrain.passes.attention import projections

_INPUT = re.compile(r"lora_atten_([qkvo])_([ab])_prime_weight_(\d+)")
_GAIN = "gain"  # alpha / rank
_HEADER_BYTES = 4096  # at most, before an array's values


def _adapted(lineage: Lineage) -> tuple[WithLora, Network, dict[str, Shape]]:
    for rewrite, plain, added in lineage.applied:
        if isinstance(rewrite, WithLora):
            head = (weight for weight in plain.weights if weight.name in plain.new_head)
            return rewrite, plain, {weight.name: weight.shape for weight in (*added, *head)}
    raise OptionError("the model has no adapters: make it with with_lora, or --lora")


def adapter_bytes(lineage: Lineage, path: PathLike, weights: Values, trained: Collection[str]) -> bytes:
    """The side file for a path that ends in .bin, and otherwise a .npz, which has any new head too."""
    (lora, plain, shapes), is_side_file = _adapted(lineage), Path(path).suffix.lower() == ".bin"
    if lost := [name for name in trained if name not in shapes or (is_side_file and name in plain.new_head)]:
        raise OptionError(f"{lost[0]} trains too, and an adapter's file has no place for it: export the model")
    if is_side_file:
        return _side_file(lora, plain, weights)
    arrays = {_GAIN: np.array(lora.alpha / lora.rank), **{name: weights[name] for name in shapes}}
    np.savez(packed := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return packed.getvalue()


def save_adapter(lineage: Lineage, path: PathLike, weights: Values, trained: Collection[str]) -> None:
    data = adapter_bytes(lineage, path, weights, trained)
    with atomic_write(path) as file:
        file.write(data)


def read_adapter(lineage: Lineage, path: PathLike) -> dict[str, np.ndarray]:
    lora, _, shapes = _adapted(lineage)
    try:
        with zipfile.ZipFile(path) as archive:
            if {name.removesuffix(".npy") for name in archive.namelist()} != {_GAIN, *shapes}:
                raise CheckpointError(f"{str(path)!r} is no adapter for these layers of this signature")
            arrays = {name: _array(archive, name, shape) for name, shape in {_GAIN: (), **shapes}.items()}
    except (OSError, ValueError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as problem:
        raise CheckpointError(f"cannot read the adapter {str(path)!r}: {problem}") from None
    if (gain := arrays.pop(_GAIN)) != lora.alpha / lora.rank:
        raise CheckpointError(
            f"the adapter {str(path)!r} was trained with alpha={gain * lora.rank:g}, not {lora.alpha:g}"
        )
    return arrays


def _array(archive: zipfile.ZipFile, name: str, shape: Shape) -> np.ndarray:
    """Its header is checked first, so that it cannot ask for memory."""
    with archive.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        found, _, dtype = np.lib.format.read_array_header_1_0(file, _HEADER_BYTES)
        if found != shape or dtype.kind != "f":
            raise ValueError(f"its {name} is {dtype} of shape {found}, and the model's of shape {shape}")
        file.seek(0)
        return np.lib.format.read_array(file)


def _adapter_inputs(plain: Network, rank: int) -> dict[str, Shape]:
    """Those of the signature with the least rank that will do."""
    stored, choices = schema.unpack(plain.source.data), dict[int, dict[str, Shape]]()
    for signature in stored.signatureDefs:
        tensors = stored.subgraphs[signature.subgraphIndex].tensors
        shapes: dict[str, Shape] = {
            schema.text(each.name): tuple(schema.numbers(tensors[each.tensorIndex].shape))
            for each in signature.inputs or ()
        }
        own: dict[str, Shape] = {
            name: each for name, each in shapes.items() if _INPUT.fullmatch(name) and len(each) == 2
        }
        if own:
            size = next((shape[1] for name, shape in own.items() if "_a_prime" in name), 0)
            choices[size] = max(choices.get(size, own), own, key=len)
    if not (fitting := [size for size in choices if size >= rank]):
        has = f"takes adapters of rank {max(choices)} at most" if choices else "takes no adapters as inputs"
        raise OptionError(f"the file {has}, so no side file can serve it: export the model, or save a .npz")
    return choices[min(fitting)]


def _side_file(lora: WithLora, plain: Network, weights: Values) -> bytes:
    """It has a tensor for each adapter input, with the gain in it. What was not adapted is zeros."""
    arrays = {name: np.zeros(shape, np.float32) for name, shape in _adapter_inputs(plain, lora.rank).items()}
    found = projections(plain.graph)
    for adapter, (a, b) in lora.factors(plain, weights):
        served = [each for each in found if each.layer == adapter.layer and adapter.role in ("", each.role)]
        if not served:
            raise OptionError(f"a side file adapts only attention, and layer {adapter.layer} is no part of that")
        for each in served:
            for side, values in (("a", a.T), ("b", (b if each.rows is None else b[each.rows]).T)):
                target = arrays.get(name := f"lora_atten_{each.role}_{side}_prime_weight_{each.attention}")
                part = None if target is None else target[:, : lora.rank] if side == "a" else target[: lora.rank]
                if part is None or part.shape != values.shape:
                    raise OptionError(f"the file has no input {name} that takes values of shape {values.shape}")
                part[...] = values
    builder = ModelBuilder()
    builder.main.name = "lora_params"
    buffers = [
        builder.model.buffers[builder.main.tensors[builder.constant(each, name)].buffer]
        for name, each in arrays.items()
    ]
    rank = next(each.shape[1] for name, each in arrays.items() if "_a_prime" in name)
    builder.model.metadata.append(schema.new("Metadata", name="lora_rank", buffer=rank))  # the rank, and no buffer
    # The converter's reader takes a buffer's own bytes, and LiteRT-LM's its offset, so each buffer has both.
    for buffer in buffers:
        buffer.offset, buffer.size = 1, len(buffer.data)
    first = builder.build([])
    start = np.frombuffer(first, np.uint8).ctypes.data
    for buffer, placed in zip(buffers, schema.unpack(first).buffers[1:], strict=True):
        buffer.offset = placed.data.ctypes.data - start
    return builder.build([])
