"""What a file's user must know in order to feed it and to read its answers, and its operators do not say."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import ModelError
from ontrain.formats.packed.metadata import METADATA_NAME, InputRange, Metadata, as_range, same_range
from ontrain.graph import Graph, Port, Tensor
from ontrain.graph.quantization import CODE_RANGES, real_range

if TYPE_CHECKING:
    from ontrain.formats.editor import Editor

_log = logging.getLogger(__name__)
ENTRY_NAME = "ONTRAIN"  # a JSON object, for what TFLITE_METADATA has no place for
ROUNDING_LEVELS = 1.5  # by which the ends of a quantized range miss those of the range that it was made for


@frozen
class Conventions:
    """None stands for what is not known. An array from a reader has one of these as its `conventions`."""

    input_range: InputRange | None = None  # what pixel values 0 and 255 become, in the `picture_inputs`
    columns: tuple[str, ...] | None = None  # the names of a table's input columns, in order
    labels: tuple[str, ...] | None = None  # the name of each class
    losses: tuple[str | None, ...] | None = None  # for each output, the loss that says what its values mean
    targets: tuple[str, ...] | None = None  # the names of a table's target columns, in order, if there are several

    def known(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def updated(self, later: Conventions) -> Conventions:
        return dataclasses.replace(self, **later.known())

    def changes_from(self, earlier: Conventions) -> dict[str, Any]:
        """Those that are known here, and were unknown or different there."""
        changes = {name: value for name, value in self.known().items() if value != getattr(earlier, name)}
        if same_range(self.input_range, earlier.input_range):
            changes.pop("input_range", None)
        return changes


def parse(fields: Mapping[str, Any]) -> Conventions:
    """From `known()` as JSON gives it back. Anything that is not of that form is a ValueError."""
    if not isinstance(fields, Mapping):
        raise ValueError("its conventions are not a JSON object")
    found: dict[str, Any] = {}
    for name, kinds in (("columns", str), ("labels", str), ("targets", str), ("losses", str | None)):
        if (value := fields.get(name)) is not None:
            if not (isinstance(value, list | tuple) and all(isinstance(each, kinds) for each in value)):
                raise ValueError(f"its {name} are not a list of names")
            found[name] = tuple(value)
    if (value := fields.get("input_range")) is not None:
        try:
            found["input_range"] = as_range(value)
        except ValueError:
            raise ValueError("its input range is not two different finite numbers") from None
    return Conventions(**found)


def read(entry: bytes | None, input_range: InputRange | None, labels: tuple[str, ...] | None) -> Conventions:
    """A file's conventions, from its own entry and from what its TFLITE_METADATA says."""
    try:
        own = parse(json.loads(entry or "{}"))
    except (ValueError, RecursionError) as problem:
        raise ModelError(f"the model's {ENTRY_NAME} metadata is damaged: {problem}") from None
    # The entry has labels only where the label files are for other classes than those that were trained.
    return Conventions(labels=labels).updated(own).updated(Conventions(input_range=input_range))


def picture_inputs(graph: Graph) -> list[int]:
    """The positions of the inputs that a recorded range is for: the first image and those like it, else the first."""
    inputs = [graph.tensors[number] for number in graph.inputs]
    kinds = [(tensor.dtype, tensor.shape[-1], byte_range(tensor)) if _is_image(tensor) else None for tensor in inputs]
    if not any(kinds):
        kinds = [
            (tensor.dtype, tensor.size, byte_range(tensor)) if len(tensor.shape) > 2 else None for tensor in inputs
        ]
    first = next(filter(None, kinds), None)
    return [position for position, kind in enumerate(kinds) if kind == first] if first else [0][: len(inputs)]


def byte_range(tensor: Tensor | Port) -> InputRange | None:
    """The range in which pixels are the very bytes of an 8-bit input."""
    if tensor.dtype in ("uint8", "int8"):
        with contextlib.suppress(ValueError):  # a scale that no picture has
            quantization = tensor.quantization
            return as_range(real_range(quantization, tensor.dtype) if quantization else CODE_RANGES[tensor.dtype])
    return None


def write(editor: Editor, graph: Graph, recorded: Conventions, used: Conventions) -> None:
    """Record those of the `used` conventions that the file does not have yet. If there are none, nothing is edited."""
    changes = used.changes_from(recorded)
    if "input_range" in changes:
        value_range, picture = as_range(changes.pop("input_range")), _first_picture(graph)
        levels = ROUNDING_LEVELS if picture.dtype == "uint8" else 0
        if not same_range(value_range, recorded.input_range, levels):
            _write_range(editor, graph, value_range)
    if "labels" in changes:
        _write_labels(editor, graph, changes.pop("labels"))
    _edit_entry(editor, changes)


def keep_quantized_range(editor: Editor, graph: Graph) -> None:
    """Before an 8-bit image input becomes float32, record what its bytes stood for, which apps must now be told."""
    picture = _first_picture(graph) if graph.inputs else None
    if picture is None or picture.quantization is None or not _is_image(picture):
        return
    if (value_range := byte_range(picture)) is None or not (described := _edited_metadata(editor, picture)):
        return
    recorded = described.input_range()
    if recorded is None or (picture.dtype == "uint8" and not same_range(value_range, recorded)):
        _write_range(editor, graph, value_range)


def forget_outputs(editor: Editor) -> None:
    """Drop what the file's own entry says of outputs that are being replaced."""
    _edit_entry(editor, {"labels": None, "losses": None, "targets": None})


def _is_image(tensor: Tensor) -> bool:
    """Whether the runtimes that read TFLITE_METADATA could feed this input."""
    sides = [size > 1 or axis in tensor.dynamic_axes for axis, size in enumerate(tensor.shape)][1:3]
    return len(tensor.shape) == 4 and tensor.shape[-1] in (1, 3) and all(sides)


def _first_picture(graph: Graph) -> Tensor:
    return graph.tensors[graph.inputs[picture_inputs(graph)[0]]]


def _edited_metadata(editor: Editor, picture: Tensor) -> Metadata | None:
    """Without metadata, only colour shows that an input is a picture: a spectrogram has one channel too."""
    has_reason = picture.shape[-1] == 3 or editor.entry(METADATA_NAME) is not None
    stored = _stored_metadata(editor)
    return editor.metadata() if has_reason and stored and stored.complete else None


def _stored_metadata(editor: Editor) -> Metadata | None:
    """For looking only; None if it is damaged, and then it is carried over as it is."""
    with contextlib.suppress(ModelError):
        return Metadata(editor.entry(METADATA_NAME), {})
    return None


def _write_range(editor: Editor, graph: Graph, value_range: InputRange) -> None:
    stored, picture, channels = _stored_metadata(editor), _first_picture(graph), np.size(value_range[0])
    # An old range must go wherever it is, even if that metadata cannot be written again and the export fails.
    has_old = stored is not None and stored.input_range() is not None
    fits = channels in (1, 3) and (has_old or (stored is not None and stored.complete and _is_image(picture)))
    for position in picture_inputs(graph):
        if fits:
            editor.metadata().set_input_range(value_range, picture.shape, position)
        elif has_old:
            editor.metadata().drop_input_range(position)
    is_read_back = fits and same_range(value_range, editor.metadata().input_range())
    if has_old and not is_read_back and editor.metadata().input_range() is not None:
        raise ModelError("the model's metadata has a range for another input, which hides that of the pictures")
    _edit_entry(editor, {"input_range": None if is_read_back else value_range})
    if fits and channels > 1 and picture.dtype == "float32":
        _log.warning(
            "the file records a range for each channel, as it was trained. The Task Library and ontrain follow it; "
            "MediaPipe takes one range for all channels, and will refuse the file"
        )


def _write_labels(editor: Editor, graph: Graph, labels: tuple[str, ...]) -> None:
    """Runtimes refuse a label file that has not one line for each of an output's scores."""
    fitting = [n for n, number in enumerate(graph.outputs) if graph.tensors[number].shape[-1:] == (len(labels),)]
    stored = _stored_metadata(editor)
    if fits := len(fitting) == 1 and stored is not None and stored.complete:
        editor.metadata().set_labels(labels, fitting[0])
    _edit_entry(editor, {"labels": None if fits and editor.metadata().labels() == labels else labels})


def _edit_entry(editor: Editor, changes: Mapping[str, Any]) -> None:
    """None removes a field. Fields that a later version wrote are kept."""
    before = {}
    with contextlib.suppress(ValueError, RecursionError):  # a damaged entry is replaced
        parse(fields := json.loads(editor.entry(ENTRY_NAME) or "{}"))
        before = fields
    after = {name: value for name, value in (before | dict(changes)).items() if value is not None}
    if after != before:
        editor.set_entry(ENTRY_NAME, json.dumps(after).encode() if after else None)
