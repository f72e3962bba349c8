"""The one record of the backend's tensors: what each is, how long it lives, and where it lies.

The context enters tensors, the memory planner gives them offsets, and the executor and all reports read those.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ontrain._arithmetic import round_up
from ontrain.kernels.calls.views import Buffer, Kind, View

_log = logging.getLogger("ontrain")

ALIGNMENT = 64  # bytes
TRAINING = "training"  # the program that a log line means if it names none


class Block(NamedTuple):
    """A stretch of memory. If each team has its own copy, the copies lie side by side."""

    name: str
    per_team: bool = False


WEIGHTS, OPTIMIZER_STATE, CONSTANTS, CONTROL = map(Block, ("weights", "optimizer state", "constants", "control"))
GRADIENTS, ARENA = Block("gradients", per_team=True), Block("arena", per_team=True)


class Place(NamedTuple):
    block: Block
    offset: int  # in bytes


def padded_bytes(buffer: Buffer) -> int:
    """What a tensor takes of its block."""
    return round_up(buffer.bytes, ALIGNMENT)


def padded_size(buffer: Buffer) -> int:
    """The same in cells."""
    return padded_bytes(buffer) // buffer.dtype.itemsize


class Lifetime(NamedTuple):
    """From call `first` of a program to call `last`, both included."""

    first: int
    last: int
    phases: tuple[str, str]  # of those two calls

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(self.phases))


@dataclass(eq=False)
class Entry:
    """A tensor in the arena belongs to one program. Any other lasts for the whole run."""

    buffer: Buffer
    block: Block
    program: str | None = None
    initial: Callable[[], np.ndarray] | None = None  # gives what it holds at first, if not zeros
    lent: np.ndarray | None = None  # the memory that it lies in already, such as a file's: its block is its own
    is_overlay: bool = False  # it has no memory of its own, but covers the first tensors of its block
    lifetime: Lifetime | None = None
    replaces: Buffer | None = None  # the operand whose place it takes
    offset: int | None = None  # until it is planned

    def __str__(self) -> str:
        buffer = self.buffer
        owner = f" for {buffer.owner}" if buffer.owner else ""
        program = "" if self.program in (None, TRAINING) else f" ({self.program})"
        lifetime = self.lifetime or "whole run"
        return f"{buffer.kind} tensor{owner}: {buffer.name}, {buffer.bytes} bytes, {lifetime}{program}"


class TensorRegistry:
    """A name is unique within its kind and program. That of a layer-scope tensor is `@operator-number`."""

    def __init__(self) -> None:
        self._entries: dict[Buffer, Entry] = {}
        self._names: set[tuple[str | None, Kind, str]] = set()
        self._logged = 0

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._entries

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __getitem__(self, buffer: Buffer) -> Entry:
        try:
            return self._entries[buffer]
        except KeyError:
            raise LookupError(f"{buffer.kind} tensor {buffer.name} is not registered") from None

    def register(self, entry: Entry) -> None:
        buffer = entry.buffer
        if (name := (entry.program, buffer.kind, buffer.name)) in self._names:
            raise ValueError(f"{buffer.kind} tensor {buffer.name} is registered twice")
        self._names.add(name)
        self._entries[buffer] = entry

    def register_words(self, name: str, initial: np.ndarray, per_team: bool = False) -> View:
        """Control words, which both Python and the kernels touch. Those of each team get a block of their own."""
        buffer = Buffer(name, Kind.CONTROL, initial.size, initial.dtype)
        self.register(Entry(buffer, Block(name, per_team) if per_team else CONTROL, initial=lambda: initial))
        return View.of(buffer, initial.shape)

    def drop(self, buffer: Buffer) -> None:
        """For a tensor that turns out not to be needed."""
        self._names.remove((self._entries.pop(buffer).program, buffer.kind, buffer.name))

    def copy(self) -> "TensorRegistry":
        """For a candidate plan, which adds its own tensors and places them all in its own way."""
        registry = TensorRegistry()
        for entry in self:
            registry.register(Entry(**vars(entry)))
        return registry

    def set_lifetime(self, buffer: Buffer, lifetime: Lifetime, replaces: Buffer | None) -> None:
        """The tensor moves to the end, so that a program's tensors can be listed in the order of first use."""
        entry = self[buffer]
        entry.lifetime, entry.replaces = lifetime, replaces
        self._entries[buffer] = self._entries.pop(buffer)

    def in_arena(self, program: str) -> list[Entry]:
        return [entry for entry in self if entry.program == program]

    def place(self, buffer: Buffer) -> Place:
        entry = self[buffer]
        if entry.offset is None:
            raise LookupError(f"{buffer.kind} tensor {buffer.name} is not planned")
        return Place(entry.block, entry.offset)

    def block_bytes(self) -> dict[Block, int]:
        """The size of one copy of each block, as far as it is planned. All programs use the one arena in turn."""
        sizes = dict.fromkeys((WEIGHTS, OPTIMIZER_STATE, GRADIENTS, ARENA), 0)
        for entry in self:
            if entry.offset is not None:
                sizes[entry.block] = max(sizes.get(entry.block, 0), entry.offset + padded_bytes(entry.buffer))
        return sizes

    def log(self) -> None:
        """Show each tensor at DEBUG, once. Call this only for a plan that will be used."""
        new = list(self)[self._logged :] if _log.isEnabledFor(logging.DEBUG) else []
        self._logged = len(self._entries)
        for entry in sorted(new, key=lambda entry: entry.program is not None):
            if entry.buffer.size and not entry.is_overlay:
                _log.debug("register %s", entry)
