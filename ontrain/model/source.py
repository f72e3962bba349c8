"""The file that a model came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.errors import ModelError, OptionError
from ontrain.formats import conventions, mapped_copy, schema
from ontrain.formats.conventions import Conventions
from ontrain.formats.packed import traininfo
from ontrain.formats.packed.metadata import METADATA_NAME, Metadata
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.formats.reader import graph_of
from ontrain.graph import Graph, Weight
from ontrain.passes.weights import find_weights

if TYPE_CHECKING:
    from ontrain.formats.bundles import Bundle
    from ontrain.formats.editor import Editor


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """A file's bytes and all that they say. An export is an edit of these bytes."""

    data: bytes
    path: Path | None
    format: str
    graph: Graph  # uncut, and in the file's own types
    weights: tuple[Weight, ...]
    aliases: Mapping[int, tuple[str, ...]]  # the names that signatures give to tensors
    entries: Mapping[str, np.ndarray | None]  # of the file's metadata, by name
    signatures: Mapping[str, int] = field(default_factory=dict)  # the subgraph of each
    subgraph: int = 0  # that `graph` is
    bundle: "Bundle | None" = None  # that the file came in
    training_defaults: TrainingInfo | None = None
    conventions: Conventions = field(default_factory=Conventions)
    packed_labels: tuple[str, ...] | None = None
    metadata_damage: str | None = None  # why the metadata could not be read
    new_head: tuple[str, ...] = ()  # the weights of a head that the file was given, and that has yet to be trained
    head_keeps_rows: bool = False  # whether some of that head's classes start from the old one's

    @staticmethod
    def parse(data: bytes, path: Path | None = None, bundle: "Bundle | None" = None, signature: Any = None) -> "Source":
        format, stored = schema.format_of(data), schema.unpack(data)
        signatures = {schema.text(each.signatureKey): each.subgraphIndex for each in stored.signatureDefs}
        if signature is not None and (not isinstance(signature, str) or signature not in signatures):
            raise OptionError(f"the file has no signature {signature!r}; it has {list(signatures) or 'none'}")
        subgraph = 0 if signature is None else signatures[signature]
        graph = graph_of(stored, format, subgraph)
        aliases, entries = schema.signature_names(stored, subgraph), schema.entries(stored)
        source = Source(data, path, format, graph, find_weights(graph), aliases, entries, signatures, subgraph, bundle)
        if not subgraph and (settings := source.entry(traininfo.METADATA_NAME)) is not None:
            source = replace(source, training_defaults=traininfo.read_training_info(settings, len(graph.operators)))
        return _with_conventions(source)

    @property
    def signature(self) -> str | None:
        return next((name for name, subgraph in self.signatures.items() if subgraph == self.subgraph), None)

    def editor(self) -> "Editor":
        from ontrain.formats.editor import Editor

        return Editor(self.data, self.subgraph)

    def edited(self, data: bytes) -> "Source":
        """The same signature of a file that was made from this one, in the same bundle."""
        return Source.parse(data, None, self.bundle, self.signature if self.subgraph else None)

    def entry(self, name: str) -> bytes | None:
        """The bytes of one of the file's metadata entries."""
        data = self.entries.get(name)
        return None if data is None or not len(data) else data.tobytes()

    def metadata(self) -> Metadata:
        """For looking only. What is damaged reads as none."""
        if self.metadata_damage or METADATA_NAME not in self.entries:
            return Metadata(None, {})
        return _metadata(self)

    def check_metadata(self, remedy: str) -> None:
        """For whoever is about to do without labels or a normalization that the file may once have had."""
        if self.metadata_damage:
            raise ModelError(f"{self.metadata_damage}. Its labels and normalization cannot be read: {remedy}")

    def release_memory(self) -> None:
        """For whoever has copied the weights: a large file is read again when it is next touched."""
        mapped_copy.release(self.data)

    def __getstate__(self) -> dict[str, object]:
        bundle = self.bundle  # a mapped copy does not pickle
        if bundle is not None:
            bundle = bundle._replace(parts=tuple(part._replace(data=bytes(part.data)) for part in bundle.parts))
        return {**vars(self), "data": bytes(self.data), "bundle": bundle}


def _metadata(source: Source) -> Metadata:
    from ontrain.formats.packed.archive import packed_files  # zipfile takes 0.4 MiB, and most files have no use for it

    return Metadata(source.entry(METADATA_NAME), packed_files(source.data))


def _with_conventions(source: Source) -> Source:
    """Inference needs no metadata, so a model whose metadata is damaged still loads, without it."""
    input_range = labels = damage = None
    try:
        if METADATA_NAME in source.entries:
            described = _metadata(source)
            input_range, labels = described.input_range(), described.labels()
        found = conventions.read(source.entry(conventions.ENTRY_NAME), input_range, labels)
    except ModelError as problem:
        found, damage = conventions.read(None, input_range, labels), str(problem)
    if source.subgraph:  # what the file says of columns and losses is for its first signature
        found = conventions.read(None, input_range, labels)
    return replace(source, conventions=found, packed_labels=labels, metadata_damage=damage)
