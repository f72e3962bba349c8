"""What a file's user must know in order to feed it and to read its answers, and its operators do not say."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ontrain.formats.editor import Editor
from ontrain.formats.metadata import InputRange, is_image
from ontrain.graph import Graph

ENTRY_NAME = "ONTRAIN"  # a JSON object, for what TFLITE_METADATA has no place for


@dataclass(frozen=True)
class Conventions:
    """None stands for what is not known. An array from a reader has one of these as its `conventions`."""

    input_range: InputRange | None = None  # what pixel values 0 and 255 become
    columns: tuple[str, ...] | None = None  # the names of a table's input columns, in order
    labels: tuple[str, ...] | None = None  # the name of each class
    losses: tuple[str | None, ...] | None = None  # for each output, the loss that says what its values mean

    def known(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def updated(self, later: "Conventions") -> "Conventions":
        return dataclasses.replace(self, **later.known())


def parse(fields: Mapping[str, Any]) -> Conventions:
    """From `known()` as JSON gives it back. Anything that is not of that form is a ValueError."""
    found = {each.name: _tuples(fields.get(each.name)) for each in dataclasses.fields(Conventions)}
    for name, kinds in (("columns", str), ("labels", str), ("losses", str | None)):
        value = found[name]
        if value is not None and not (isinstance(value, tuple) and all(isinstance(each, kinds) for each in value)):
            raise ValueError(f"its {name} are not a list of names")
    return Conventions(**found)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def read(entry: bytes | None, input_range: InputRange | None, labels: tuple[str, ...] | None) -> Conventions:
    """A file's conventions, from its own entry and from what its TFLITE_METADATA says."""
    return parse(json.loads(entry) if entry else {}).updated(Conventions(input_range=input_range, labels=labels))


def write(editor: Editor, graph: Graph, recorded: Conventions, used: Conventions) -> None:
    """Record those of the `used` conventions that the file does not have yet."""
    changes = {name: value for name, value in used.known().items() if value != getattr(recorded, name)}
    shape = graph.tensors[graph.inputs[0]].shape
    if "input_range" in changes and is_image(shape):
        editor.metadata().set_input_range(changes.pop("input_range"), shape)
    if "labels" in changes and len(graph.outputs) == 1:
        editor.metadata().set_classifier_output(changes.pop("labels"), 0)
    if changes:
        fields = json.loads(editor.entry(ENTRY_NAME) or "{}") | changes
        editor.set_entry(ENTRY_NAME, json.dumps(fields).encode())
