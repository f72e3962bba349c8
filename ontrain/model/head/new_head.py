"""Giving a model new classes, as a new file in the scheme of the old."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.formats import conventions, metadata, sharing
from ontrain.formats.editor import Editor
from ontrain.graph import Shape
from ontrain.model.head.builder import KERNEL_NAME, HeadBuilder
from ontrain.model.head.classes import Names, kept_rows, parse_classes
from ontrain.model.head.site import Site, find_site, old_head
from ontrain.model.storing.weights import WeightStore
from ontrain.passes.real import to_real

if TYPE_CHECKING:
    from ontrain.model.model import Model

_INITIAL_SPREAD = 0.01  # small, so that every class starts about as likely, whatever the features' size


def with_new_head(model: "Model", classes: Any, keep: Any) -> "Model":
    model.network.check_static()
    count, names = parse_classes(classes)
    site = _site_in(model)
    if count == 1 and any(step.kind.endswith("SOFTMAX") for step in site.tail):
        raise OptionError("a softmax over one class always gives 1: a classifier needs at least two classes")
    editor = Editor(model.source.data)
    builder = HeadBuilder(editor, site, model.source.graph, count)
    rows = _rows_to_keep(model, site, count, names, keep)
    kernel, bias = _initial_values(site, builder.kernel_shape, rows)
    builder.build(rows)
    _replace_in_other_signatures(editor, site, count, rows)
    _write_metadata(editor, model, site, names)

    # The head is in place with zeros; storing its values is the same job as storing trained ones.
    blank = model.reloaded(editor.to_bytes(model.source.format))
    head = next(layer for layer in reversed(blank.layers) if KERNEL_NAME in _tensor_names(blank, layer.weights))
    editor = Editor(blank.source.data)
    values = dict(zip(head.weights, (kernel, bias), strict=True))
    WeightStore(editor, blank.source.graph, blank.source.weights, values).write(lambda tensors: {})
    result = model.reloaded(editor.to_bytes(model.source.format))
    result.network.new_head = tuple(head.weights)
    result.network.head_keeps_rows, result.source.metadata_damage = bool(rows), model.source.metadata_damage
    return result


def _site_in(model: "Model") -> Site:
    from ontrain.passes.prepare import check_supported  # the operators bring Numba with them

    try:
        return find_site(model.network.stored, model.network.graph, model.network.weights)
    except UnsupportedModelError as problem:
        refusal = problem
    check_supported(model.network.graph)  # a head may go unseen because its weights cannot be read
    raise refusal


def _tensor_names(model: "Model", weights: Any) -> list[str]:
    return [
        model.network.stored.tensors[weight.tensor].name for weight in model.network.weights if weight.name in weights
    ]


def _rows_to_keep(model: "Model", site: Site, count: int, names: Names, keep: Any) -> dict[int, int]:
    if keep is None or keep is False:
        return {}
    if site.layer is None:
        raise OptionError("keep= needs a head to take rows from, and this model ends in features")
    if keep is True and names and model.labels is None:
        model.source.check_metadata("give keep= the numbers of the old classes")
    return kept_rows(keep, count, names, len(old_head(site)[0]), model.labels)


def _initial_values(site: Site, shape: Shape, rows: dict[int, int]) -> tuple[np.ndarray, np.ndarray]:
    spread = min(_INITIAL_SPREAD, math.prod(shape[1:]) ** -0.5)
    kernel = np.random.default_rng(0).uniform(-spread, spread, shape).astype(np.float32)
    bias = np.zeros(shape[0], np.float32)
    if rows:
        for new, old in zip((kernel, bias), old_head(site), strict=True):
            new[list(rows)] = old[list(rows.values())]
    return kernel, bias


def _replace_in_other_signatures(editor: Editor, site: Site, count: int, rows: dict[int, int]) -> None:
    """One that ends in the same head, as for another batch size, gets the new one too."""
    from ontrain.passes.shapes import infer_shapes  # the operators bring Numba with them

    if site.layer is None or len(editor.model.subgraphs) == 1:
        return
    for other in sharing.find(editor.source, range(1, len(editor.model.subgraphs))):
        if not (repeats := other.repeats(site.layer.index)):
            continue
        graph, weights, own = other.graph, other.outline.weights, None
        if len(graph.outputs) == 1 and not other.is_called:
            own = find_site(graph, infer_shapes(to_real(graph, weights)), weights)
        if own is None or own.layer is None or [own.layer.index] != repeats:
            raise UnsupportedModelError(
                f"{other.name} uses the old head too, and does not simply end in it, so it cannot be given the new "
                "one; cut the model at its features with load(..., outputs=) to append a head and leave that one"
            )
        HeadBuilder(editor.other(other.index), own, graph, count).build(rows)


def _write_metadata(editor: Editor, model: "Model", site: Site, names: Names) -> None:
    conventions.forget_outputs(editor)
    if names is None and editor.entry(metadata.METADATA_NAME) is None:
        return
    outputs, output = model.source.graph.outputs, model.network.stored.outputs[0]
    replaces = outputs.index(output) if site.layer and output in outputs else None
    editor.metadata().set_classifier_output(names, replaces)
