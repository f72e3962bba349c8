"""A planned step as the C tables that `runtime/runtime.h` declares."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ontrain._arithmetic import round_up
from ontrain.backend.executor import variant_of
from ontrain.backend.harness import Handles
from ontrain.backend.stages import Stage
from ontrain.backend.tensor_registry import CONSTANTS, Place
from ontrain.kernels.calls.views import FLOAT32, INT64, View
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.machine import pool
from ontrain.kernels.machine.cache import symbol_of
from ontrain.kernels.step import handles, runner
from ontrain.kernels.step.control import STEP
from ontrain.kernels.target import OVERREAD_BYTES
from ontrain.native.c_text import literal
from ontrain.native.model_files import ModelFile
from ontrain.native.ports import CPort, Ports
from ontrain.native.state import saved_state
from ontrain.training.optimizers import AVERAGE
from ontrain.training.parts.engine import Engine

DATA_FILE = "plan.data"
STORAGES = ("embedded", "float32", "float16", "int8", "uint8")  # the library holds a weight of any other type itself
_ALIGNMENT = 128  # so that no two threads' words are fetched together


class Tables:
    """`source` is plan.c, which includes `data`. It calls the `kernels`."""

    def __init__(self, engine: Engine, ports: Ports, files: Sequence[ModelFile]) -> None:
        self._session, self._plan, self._batch_size = engine.session, engine.session.plan, engine.settings.batch_size
        self._registry, self._executor = self._plan.context.registry, engine.session.executor
        self._blocks = {block: number for number, block in enumerate(self._registry.block_bytes())}
        self._definitions: list[str] = []
        self._embedded: dict[bytes, int] = {}
        self.data, self.arena_bytes, self.threads = bytearray(), 0, 1
        self.kernels: dict[Variant, str] = {}

        fields = self._memory() | self._chains() | self._ports(ports) | self._state(engine)
        fields["files"] = self._table("model_file", map(self._file, files))
        fields["pool"] = self._reserve(self.threads * pool.SLOT_WORDS * INT64.itemsize)
        self._reserve(OVERREAD_BYTES)
        self.data += bytes(OVERREAD_BYTES)
        self._definitions.append(f"const step_plan plan = {literal(fields | {'arena_bytes': self.arena_bytes})};")

    @property
    def source(self) -> str:
        inclusion = f".section .rodata\\n.balign {_ALIGNMENT}\\n.globl plan_data\\nplan_data: "
        inclusion += f'.incbin \\"{DATA_FILE}\\"\\n.previous'
        lines = [
            '#include "runtime.h"',
            f'static const char data_digest[] = "{hashlib.sha256(self.data).hexdigest()}"; /* for caching compilers */',
            f'__asm__("{inclusion}");',
            *(f"void {symbol}(void);" for symbol in self.kernels.values()),
            *self._definitions,
        ]
        return "\n".join(lines) + "\n"

    def _table(self, kind: str, rows: Iterable[Any]) -> tuple[str, int]:
        """C has no empty arrays, so each ends in a spare row."""
        listed = [literal(row) for row in rows]
        name, spare = f"table_{len(self._definitions)}", "0" if kind == "word" else "{0}"
        self._definitions.append(f"static const {kind} {name}[] = {{\n" + ",\n".join([*listed, spare]) + "};")
        return name, len(listed)

    def _reserve(self, size: int) -> int:
        """Room in the arena."""
        start, self.arena_bytes = self.arena_bytes, round_up(self.arena_bytes + size, _ALIGNMENT)
        return start

    def _embed(self, data: bytes) -> int:
        """Room in the library."""
        if data not in self._embedded:
            self._embedded[data] = len(self.data)
            self.data += data + bytes(-len(data) % _ALIGNMENT)
        return self._embedded[data]

    def _number(self, place: Place) -> tuple[int, int]:
        return self._blocks[place.block], place.offset

    def _place(self, view: View) -> tuple[int, int]:
        block, offset = self._number(self._registry.place(view.buffer))
        return block, offset + view.byte_offset

    def _place_of(self, live: np.ndarray) -> tuple[int, int]:
        return self._number(self._executor.place_of(live))

    def _memory(self) -> dict[str, Any]:
        teams, blocks = self._plan.context.strategy.teams, []
        constant = {CONSTANTS, *(entry.block for entry in self._registry if entry.lent is not None)}
        for block, size in self._registry.block_bytes().items():
            if block in constant:
                blocks.append((self._embed(self._executor.block(block).tobytes()), 0, True))
            else:
                blocks.append((self._reserve(size * (teams if block.per_team else 1)), size * block.per_team, False))
        fillings = []
        for entry in self._registry:
            if entry.initial and entry.block != CONSTANTS and (copies := self._executor.copies(entry.buffer)).any():
                cells = copies[0]
                fillings.append((self._place_of(cells), self._embed(cells.tobytes()), cells.nbytes, len(copies)))
        for ends in self._session.extra_state.values():
            fillings.append((self._place_of(ends), self._embed(ends.tobytes()), ends.nbytes, 1))
        return {
            "blocks": self._table("block", blocks),
            "fillings": self._table("filling", fillings),
            "control": self._place(self._plan.context.control),
            "step": self._place(self._plan.parameters.clock[STEP]),
        }

    def _chains(self) -> dict[str, Any]:
        plan, firsts = self._plan, {}
        rows: list[Any] = []
        chains = {"training": plan.stages(), "evaluation": plan.evaluation(), "prediction": plan.prediction()}
        for name, stages in chains.items():
            firsts[name] = len(rows)
            rows += [self._stage(stage) | {"is_last": stage is stages[-1]} for stage in stages]
        return firsts | {"stages": self._table("stage", rows)}

    def _stage(self, stage: Stage) -> dict[str, Any]:
        calls, words, relocations = [], list[int](), []
        for call in stage.calls:
            variant = variant_of(call.kernel, call.statics, self._plan.context.target)
            if variant not in self.kernels:
                self.kernels[variant] = symbol_of(variant)
            calls.append((self.kernels[variant], len(words), call.parts, call.cadence))
            for word in call.words:
                if isinstance(word, Place):
                    relocations.append((len(words), self._blocks[word.block]))
                words.append(word.offset if isinstance(word, Place) else word)
        self.threads = max(self.threads, stage.teams * stage.members)
        room = {
            "header": runner.STAGE_WORDS,
            "table": stage.teams * len(calls) * runner.CALL_WORDS,
            "arguments": stage.teams * len(words),
            "signals": stage.teams * (stage.members + 1) * runner.SIGNAL_WORDS,
        }
        return {
            "calls": self._table("call", calls),
            "words": self._table("word", words),
            "relocations": self._table("relocation", relocations),
            **{name: getattr(stage, name) for name in ("teams", "members", "micro_batch", "sample_teams", "group")},
            **{name: self._reserve(count * INT64.itemsize) for name, count in room.items()},
        }

    def _ports(self, ports: Ports) -> dict[str, Any]:
        harness, objective = self._plan.main.harness, self._plan.objective
        groups = zip(Ports._fields, ports, (harness.inputs, objective.targets, harness.outputs), strict=True)
        return {name: self._table("port", self._port_rows(group, words)) for name, group, words in groups}

    def _port_rows(self, ports: Sequence[CPort], words: Handles) -> Iterator[dict[str, Any]]:
        for position, port in enumerate(ports):
            row = {
                "handle": self._place(words[position]),
                "type": handles.OF_INT32 if port.is_whole else handles.OF_FLOAT32,
                "span": port.classes,
                "cells": port.cells,
                "is_probability": port.is_probability,
            }
            if port.void_label is not None:
                size = self._batch_size * port.cells * FLOAT32.itemsize
                row |= {"has_void_label": True, "void_label": port.void_label, "is_mean": port.is_mean}
                row |= {"weight_handle": self._place(self._plan.objective.weights[position])}
                row |= {"known": self._reserve(size), "weights": self._reserve(size)}
            yield row

    def _state(self, engine: Engine) -> dict[str, Any]:
        state, parameters, optimizer = saved_state(engine), self._plan.parameters, self._session.optimizer
        trained = self._place(parameters.flat_weights), parameters.gradient_bytes
        has_average = AVERAGE in parameters.slots
        return {
            "trained": trained,
            "average": (self._place(parameters.state[-1]), trained[1]) if has_average else (trained[0], 0),
            "rate": float(optimizer.learning_rate_at(0)),
            "safe_rate": float(optimizer.safe_rate),
            "header": self._embed(state.start),
            "header_bytes": len(state.start),
            "state_bytes": state.size,
            "state": self._table("span", ((self._place_of(array), array.nbytes) for array in state.arrays)),
        }

    def _file(self, file: ModelFile) -> dict[str, Any]:
        exported = self._session.live_weights | self._session.state_views.get(AVERAGE, {})
        patches = [(start, stop - start, self._place_of(exported[name])) for start, stop, name in file.patches]
        starts = {patch.weight: patch.start for patch in file.patches}
        weights = [
            {"to": self._place_of(live), "cells": live.size} | self._storage(file, name, starts.get(name))
            for name, live in self._session.live_weights.items()
        ]
        return {
            "bytes": len(file.data),
            "digest": self._embed(file.digest),
            "weights": self._table("weight", weights),
            "patches": self._table("patch", patches),
        }

    def _storage(self, file: ModelFile, name: str, patch_start: int | None) -> dict[str, Any]:
        if patch_start is not None:
            return {"storage": STORAGES.index("float32"), "start": patch_start}
        stored = None if name in file.model.network.fresh_values else file.stored(name)
        if stored is None or stored[0].dtype not in STORAGES:
            values = self._session.live_weights[name]
            return {"storage": STORAGES.index("embedded"), "start": self._embed(values.tobytes())}
        tensor, start = stored
        row = {"storage": STORAGES.index(tensor.dtype), "start": start}
        if (grid := tensor.quantization) and not tensor.dtype.startswith("float"):
            pairs = np.broadcast_arrays(grid.scale, grid.zero_point)
            scales, zero_points = (self._embed(each.astype(FLOAT32).tobytes()) for each in pairs)
            inner = math.prod(tensor.shape[grid.axis + 1 :])
            row |= {"scales": scales, "zero_points": zero_points, "channels": len(pairs[0]), "inner": inner}
        return row
