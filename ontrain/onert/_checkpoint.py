"""onert's .ckpt: a header, a section of every constant, two more for Adam's moments, and the step."""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import ontrain
from ontrain._files import PathLike, atomic_write
from ontrain.errors import CheckpointError
from ontrain.onert._order import checkpoint_order

if TYPE_CHECKING:
    from ontrain.graph import Weight

_MAGIC, _SCHEMA = 429, 1
_HEADER = struct.Struct("<HBxIIII")  # magic, schema, the starts of m, v and the footer, and the number of tensors
_FOOTER = struct.Struct("<II")  # step, epoch
_LIMIT = 2**32
_FLOAT = np.dtype("<f4")


class _Entry(NamedTuple):
    title: str
    weight: str | None  # None for any other constant, such as a shape
    stored: np.ndarray  # as the model file has it


def save_checkpoint(trainer: ontrain.Trainer, path: PathLike) -> None:
    """Write a trainer's weights, optimizer state and step as onert does. Its optimizer is plain SGD, or Adam."""
    slots, entries = _slots(trainer), _entries(trainer.model)
    with trainer.parts.engine.locked():
        weights, state, step = trainer.get_weights(), trainer.get_optimizer_state(), trainer.step
    nothing = np.zeros(0, _FLOAT)
    sections = [[weights[entry.weight] if entry.weight else entry.stored for entry in entries]]
    sections += [[state[slot].get(entry.weight or "", nothing) for entry in entries] for slot in slots]
    tables, ends, position = [], [], _HEADER.size
    for section in sections:
        *starts, position = np.cumsum([position + 4 * len(entries), *(array.nbytes for array in section)]).tolist()
        tables.append(starts)
        ends.append(position)
    if max(position, step) >= _LIMIT:
        raise CheckpointError("onert's checkpoint holds at most 4 GiB and 2^32 steps; use Trainer.save_checkpoint")
    with atomic_write(path) as file:
        file.write(_HEADER.pack(_MAGIC, _SCHEMA, ends[0], ends[1] if slots else 0, position, len(entries)))
        for starts, section in zip(tables, sections, strict=True):
            file.write(struct.pack(f"<{len(starts)}I", *starts))
            file.writelines(array.tobytes() for array in section)
        file.write(_FOOTER.pack(step, 0))


def load_checkpoint(trainer: ontrain.Trainer, path: PathLike) -> None:
    """Take up a checkpoint in onert's format: all of it, or after a CheckpointError none."""
    slots, entries = _slots(trainer), _entries(trainer.model)
    try:
        with open(os.fspath(path), "rb") as file:
            (values, *moments), step = _parse(memoryview(file.read()))
        if len(values) != len(entries):
            raise ValueError(f"it holds {len(values)} tensors, and this model has {len(entries)}")
        if len(moments) != len(slots):
            raise ValueError(f"it was made with {'Adam' if moments else 'SGD'}, not {type(trainer.optimizer).__name__}")
        weights = _weights(entries, values)
        state = {slot: _moments(entries, each, trainer.trainable) for slot, each in zip(slots, moments, strict=True)}
        if any((array < 0).any() for array in state.get("v", {}).values()):
            raise ValueError("Adam's second moment is negative")
    except (OSError, ValueError) as problem:
        reason = getattr(problem, "strerror", None) or problem
        raise CheckpointError(f"cannot take up the checkpoint {os.fspath(path)!r}: {reason}") from None
    with trainer.parts.engine.locked():
        trainer.set_weights(weights)
        trainer.set_optimizer_state(state)
        trainer.step = step


def _slots(trainer: ontrain.Trainer) -> tuple[str, ...]:
    optimizer = trainer.optimizer
    if isinstance(optimizer, ontrain.Adam):
        return "m", "v"
    if isinstance(optimizer, ontrain.SGD) and not optimizer.momentum:
        return ()
    raise CheckpointError("onert's checkpoint has room only for Adam, and for SGD with no momentum")


@functools.lru_cache(maxsize=1)  # the command saves after every step
def _entries(model: ontrain.Model) -> list[_Entry]:
    graph = model.source.graph
    sharing: dict[int, list[Weight]] = {}
    for weight in filter(model.network.is_in_file, model.network.weights):
        sharing.setdefault(weight.tensor, []).append(weight)
        if (dtype := graph.tensors[weight.tensor].dtype) != "float32":
            raise CheckpointError(f"onert's checkpoint is for float32 models, and weight {weight.name} is {dtype}")
    entries = []
    for tensor, operator in checkpoint_order(graph):
        # A weight may reach its layer through other operators, such as a TRANSPOSE, which then hold the constant.
        weights, stored = sharing.get(tensor, []), graph.tensors[tensor].data
        reached = {operator} | {
            reader.index
            for holder in graph.consumers[tensor]
            if holder.index == operator and holder.inputs[0] == tensor
            for reader in graph.consumers[holder.outputs[0]]
        }
        owners = [weight for weight in weights if any(index == operator for index, _ in weight.uses)]
        owners = owners or [weight for weight in weights if any(index in reached for index, _ in weight.uses)]
        name = owners[0].name if owners else None
        assert stored is not None
        entries.append(_Entry(f"weight {name}" if name else f"constant {graph.tensors[tensor].name!r}", name, stored))
    if lost := {weight.name for weight in model.network.weights} - {entry.weight for entry in entries}:
        raise CheckpointError(f"onert's checkpoint has no place for weight {min(lost)}; use Trainer.save_checkpoint")
    return entries


def _parse(data: memoryview) -> tuple[list[list[memoryview]], int]:
    """Each section's payloads, and the step."""
    if len(data) < _HEADER.size or _HEADER.unpack_from(data)[0] != _MAGIC:
        raise ValueError("it is not in onert's format")
    _, schema, first, second, footer, count = _HEADER.unpack_from(data)
    if schema != _SCHEMA:
        raise ValueError(f"its schema is {schema}, and only {_SCHEMA} is known")
    if footer + _FOOTER.size != len(data):
        raise ValueError(f"it has {len(data)} bytes, but its header says {footer + _FOOTER.size}")
    sections, start = [], _HEADER.size
    for end in (first, second, footer) if second else (footer,):
        table_end = start + 4 * count
        if not table_end <= end <= footer or (not second and first != footer):
            raise ValueError("its header is damaged")
        bounds = [*struct.unpack_from(f"<{count}I", data, start), end]
        if bounds[0] != table_end or bounds != sorted(bounds):
            raise ValueError("its table of offsets is damaged")
        sections.append([data[bounds[number] : bounds[number + 1]] for number in range(count)])
        start = end
    return sections, _FOOTER.unpack_from(data, footer)[0]


def _weights(entries: Sequence[_Entry], payloads: Sequence[memoryview]) -> Mapping[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for entry, payload in zip(entries, payloads, strict=True):
        _check_size(entry, payload)
        if entry.weight:
            _take(entry, payload, found)
        elif payload != entry.stored.tobytes():
            raise ValueError(f"its {entry.title} is not this model's")
    return found


def _moments(
    entries: Sequence[_Entry], payloads: Sequence[memoryview], trainable: Sequence[str]
) -> Mapping[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for entry, payload in zip(entries, payloads, strict=True):
        if bool(payload) != (entry.weight in trainable):
            was, now = ("trained", "frozen") if payload else ("frozen", "trained")
            raise ValueError(f"{entry.title} was {was} in it and is {now} here; train the same operators as then")
        if payload:
            _check_size(entry, payload)
            _take(entry, payload, found)
    return found


def _check_size(entry: _Entry, payload: memoryview) -> None:
    if len(payload) != entry.stored.nbytes:
        raise ValueError(
            f"it has {len(payload)} bytes for {entry.title}, which takes {entry.stored.nbytes}. It belongs to another "
            "model, or to a build of onert that orders tensors differently"
        )


def _take(entry: _Entry, payload: memoryview, found: dict[str, np.ndarray]) -> None:
    assert entry.weight
    array = np.frombuffer(payload, _FLOAT).reshape(entry.stored.shape)
    if not np.isfinite(array).all():
        raise ValueError(f"its values for {entry.title} are not finite")
    if not np.array_equal(found.setdefault(entry.weight, array), array):
        raise ValueError(f"several layers share {entry.title}, which a Trainer ties, and their copies differ")
