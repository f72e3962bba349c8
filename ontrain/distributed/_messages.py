"""Collective messages of any size. Many MPI libraries count bytes in a signed 32-bit integer, so large ones are cut."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

PIECE_BYTES = 2**28


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views that cover `array`, each small enough for one message."""
    assert array.flags.c_contiguous
    flat, count = array.reshape(-1), PIECE_BYTES // array.itemsize
    return (flat[start : start + count] for start in range(0, flat.size, count))


def broadcast(comm: Any, value: Any) -> Any:
    """Rank 0's `value`."""
    parts = [] if comm.Get_rank() else _packed(value)
    return _handed_round(comm, 0, comm.bcast([part.size for part in parts]), value, parts)


def gather(comm: Any, value: Any) -> list[Any]:
    """Every rank's `value`, in order."""
    parts = _packed(value)
    everyones = comm.allgather([part.size for part in parts])
    return [_handed_round(comm, rank, sizes, value, parts) for rank, sizes in enumerate(everyones)]


def _packed(value: Any) -> list[np.ndarray]:
    """The pickle, and then the bytes of each array in it, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return [np.frombuffer(part, np.uint8) for part in (memoryview(outline), *(buffer.raw() for buffer in buffers))]


def _handed_round(comm: Any, sender: int, sizes: list[int], own: Any, own_parts: list[np.ndarray]) -> Any:
    is_sender = comm.Get_rank() == sender
    parts = own_parts if is_sender else [np.empty(size, np.uint8) for size in sizes]
    for part in parts:
        for piece in pieces(part):
            comm.Bcast(piece, sender)
    return own if is_sender else pickle.loads(parts[0].data, buffers=parts[1:])
