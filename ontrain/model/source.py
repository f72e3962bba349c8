"""The file that a model came from."""

from pathlib import Path

from ontrain.errors import ModelError
from ontrain.formats import conventions, ends, schema, traininfo
from ontrain.formats.archive import packed_files
from ontrain.formats.metadata import METADATA_NAME, Metadata
from ontrain.formats.reader import graph_of
from ontrain.passes.weights import find_weights


class Source:
    """A file's bytes and all that they say: `graph` is uncut and in the file's own types, as export writes it."""

    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self.data, self.path, self.format = data, path, schema.format_of(data)
        stored = schema.unpack(data)
        self.graph = graph_of(stored, self.format)
        self.weights = find_weights(self.graph)
        self.aliases = ends.signature_names(stored)
        self.entries = {schema.text(entry.name): stored.buffers[entry.buffer].data for entry in stored.metadata}
        settings = self.entry(traininfo.METADATA_NAME)
        self.training_defaults = (
            None if settings is None else traininfo.read_training_info(settings, len(self.graph.operators))
        )
        self.metadata_damage: str | None = None
        self.packed_labels: tuple[str, ...] | None = None
        self.conventions = self._read_conventions()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "data": bytes(self.data)}  # parked bytes are a mapping, which does not pickle

    def entry(self, name: str) -> bytes | None:
        """The bytes of one of the file's metadata entries."""
        data = self.entries.get(name)
        return None if data is None or not len(data) else data.tobytes()

    def _read_conventions(self) -> conventions.Conventions:
        """Inference needs no metadata, so a model whose metadata is damaged still loads, without it."""
        input_range = None
        try:
            if METADATA_NAME in self.entries:
                described = Metadata(self.entry(METADATA_NAME), packed_files(self.data))
                input_range, self.packed_labels = described.input_range(), described.labels()
            return conventions.read(self.entry(conventions.ENTRY_NAME), input_range, self.packed_labels)
        except ModelError as problem:
            self.metadata_damage = str(problem)
            return conventions.read(None, input_range, self.packed_labels)

    def check_metadata(self, remedy: str) -> None:
        """For whoever is about to do without labels or a normalization that the file may once have had."""
        if self.metadata_damage:
            raise ModelError(f"{self.metadata_damage}. Its labels and normalization cannot be read: {remedy}")
