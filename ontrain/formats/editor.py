"""Changing a model file while keeping everything that is not changed."""

import contextlib
from dataclasses import replace

from ontrain.errors import ModelError
from ontrain.formats import portability, schema, sharing, versions
from ontrain.formats.buffers import Buffers
from ontrain.formats.packed import archive, control_dependencies, metadata, traininfo
from ontrain.formats.subgraph_editor import SubgraphEditor

_MEMORY_PLAN = "OfflineMemoryAllocation"  # an arena offset for each tensor, by number
_RUNTIME_VERSION = "min_runtime_version"
_BUFFERS_OUTSIDE = "buffer_location"  # says that buffers follow the flatbuffer; packing puts them inside


class Editor(SubgraphEditor):
    """Edits to a file that the reader has accepted: to the subgraph that was loaded, its main one, and to its metadata.

    `to_bytes` ends the editor's use.
    """

    def __init__(self, data: bytes, main: int = 0) -> None:
        model = schema.unpack(data)
        super().__init__(model, main, Buffers(model, data))
        self.source = data
        self._others: dict[int, SubgraphEditor] = {}
        self._old_codes = self._used_codes()
        self._metadata: metadata.Metadata | None = None

    @property
    def other_indices(self) -> list[int]:
        return [index for index in range(len(self.model.subgraphs)) if index != self.index]

    def other(self, index: int) -> SubgraphEditor:
        """Whoever opens another subgraph sees to its weights. The rest follow the main one's by themselves."""
        if index not in self._others:
            self._others[index] = SubgraphEditor(self.model, index, self._buffers)
        return self._others[index]

    def entry(self, name: str) -> bytes | None:
        for entry in self.model.metadata:
            data = self.model.buffers[entry.buffer].data
            if schema.text(entry.name) == name and data is not None and len(data):
                return data.tobytes()
        return None

    def set_entry(self, name: str, data: bytes | None) -> None:
        """Replace, add or, with None, remove an entry of the file's metadata."""
        if data == self.entry(name):
            return
        names = [schema.text(entry.name) for entry in self.model.metadata]
        self.model.metadata = [entry for entry in self.model.metadata if schema.text(entry.name) != name]
        if data is not None:
            entry = schema.new("Metadata", name=name, buffer=self._buffers.add(schema.as_bytes(data)))
            self.model.metadata.insert([*names, name].index(name), entry)
        self.needs_packing = True

    def metadata(self) -> metadata.Metadata:
        """TFLITE_METADATA, new if the file has none that can be read; changes to it are written with the file."""
        if self._metadata is None:
            files = archive.packed_files(self.source, skip_damaged=True)
            try:
                self._metadata = metadata.Metadata(self.entry(metadata.METADATA_NAME), files)
            except ModelError:
                self._metadata = metadata.Metadata(None, files)
            self._metadata.describe_inputs([schema.text(self.tensors[n].name) for n in self.subgraph.inputs])
            self._metadata.describe_outputs([schema.text(self.tensors[n].name) for n in self.subgraph.outputs])
        return self._metadata

    def to_bytes(self, format: str) -> bytes:
        """The source with bytes patched in place if that is enough, and else packed anew."""
        if self._metadata is not None:
            self.set_entry(metadata.METADATA_NAME, self._metadata.to_bytes())
            self.needs_packing = True  # its files may have changed
        if self.rewritten and (unopened := set(self.other_indices) - self._others.keys()):
            for other in sharing.find(self.source, self.index, sorted(unopened)):
                other.follow(self, self.other(other.index))
        editors = [self, *self._others.values()]
        gained = [code for editor in editors for code in editor.finish()]
        converting = format != schema.format_of(self.source)
        if not (converting or self._buffers.added or any(editor.needs_packing for editor in editors)):
            return self._buffers.patched_source()
        portability.check_repackable(self.source)
        self._drop_abandoned_codes()
        if converting:
            portability.convert(self.model, format)
        self._update_entries(editors, gained)
        self._buffers.empty_abandoned()
        for tensor in (tensor for subgraph in self.model.subgraphs for tensor in subgraph.tensors):
            table = tensor.quantization
            if table and table.scale is not None and len(table.scale) and len(schema.numbers(tensor.shape)) == 1:
                table.quantizedDimension = 0  # old converters gave a bias its kernel's, which LiteRT now refuses
        return archive.with_files(schema.pack(self.model, format), self._packed_files())

    def _packed_files(self) -> dict[str, bytes]:
        if self._metadata is not None:
            return self._metadata.files
        files = archive.packed_files(self.source, skip_damaged=True)
        with contextlib.suppress(ModelError):  # metadata that cannot be read is carried over as it is
            return metadata.Metadata(self.entry(metadata.METADATA_NAME), files).files
        return files

    def _used_codes(self) -> set[int]:
        return {operator.opcodeIndex for subgraph in self.model.subgraphs for operator in subgraph.operators}

    def _drop_abandoned_codes(self) -> None:
        """A runtime needs a kernel for every code that is listed."""
        abandoned = self._old_codes - self._used_codes()
        kept = [number for number in range(len(self.model.operatorCodes)) if number not in abandoned]
        renumbered = {old: new for new, old in enumerate(kept)}
        self.model.operatorCodes = [self.model.operatorCodes[number] for number in kept]
        for operator in (operator for subgraph in self.model.subgraphs for operator in subgraph.operators):
            operator.opcodeIndex = renumbered[operator.opcodeIndex]

    def _update_entries(self, editors: list[SubgraphEditor], gained: list[tuple[str, int]]) -> None:
        """Those that speak of the graph, which has `gained` these kinds and versions of operator."""
        self.set_entry(_BUFFERS_OUTSIDE, None)
        if any(editor.layout_changed for editor in editors):
            self.set_entry(_MEMORY_PLAN, None)
        for kind, version in gained:
            if (recorded := self.entry(_RUNTIME_VERSION)) is not None:
                self.set_entry(_RUNTIME_VERSION, versions.later_release(recorded, kind, version))
        positions = {
            editor.index: {
                editor.origins[op]: n for n, op in enumerate(editor.subgraph.operators) if op in editor.origins
            }
            for editor in editors
            if tuple(editor.subgraph.operators) != editor.operators
        }
        if positions and (stored := self.entry(control_dependencies.ENTRY_NAME)) is not None:
            self.set_entry(control_dependencies.ENTRY_NAME, control_dependencies.renumbered(stored, positions))
        if self.index == 0 and 0 in positions and (stored := self.entry(traininfo.METADATA_NAME)) is not None:
            info = traininfo.read_training_info(stored, len(self.operators))
            trainable = set(info.trainable_ops)
            # A new operator follows the last old one.
            origins = [self.origins.get(operator, len(self.operators) - 1) for operator in self.subgraph.operators]
            moved = tuple(index for index, origin in enumerate(origins) if origin in trainable)
            self.set_entry(traininfo.METADATA_NAME, traininfo.write_training_info(replace(info, trainable_ops=moved)))
