"""Giving a model new classes, as a new file in the scheme of the old.

A head changes the file's outputs, labels and other signatures, and may move operators, after which weights are named.
So it is written at once, and the file that has it is the new model's source.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.formats import conventions, sharing
from ontrain.formats.editor import Editor
from ontrain.formats.packed import metadata
from ontrain.graph import Shape
from ontrain.model.head.builder import KERNEL_NAME, HeadBuilder
from ontrain.model.head.classes import Names, kept_rows, parse_classes
from ontrain.model.head.site import Site, find_site, old_head
from ontrain.model.network import Network
from ontrain.model.source import Source
from ontrain.model.storing.weights import WeightStore
from ontrain.passes.prepare import check_supported
from ontrain.passes.real import to_real
from ontrain.passes.shapes import infer_shapes

_INITIAL_SPREAD = 0.01  # small, so that every class starts about as likely, whatever the features' size


def with_new_head(network: Network, classes: Any, keep: Any) -> Network:
    """The network of that file, which ends in the new head."""
    network.check_static()
    if network.source.subgraph:
        raise OptionError("a file's labels are those of its first signature, so only that can be given a new head")
    count, names = parse_classes(classes)
    source, site = network.source, _site_in(network)
    if count == 1 and any(operator.kind.endswith("SOFTMAX") for operator in site.tail):
        raise OptionError("a softmax over one class always gives 1: a classifier needs at least two classes")
    editor = Editor(source.data)
    builder = HeadBuilder(editor, site, source.graph, count)
    rows = _rows_to_keep(network, site, count, names, keep)
    kernel, bias = _initial_values(site, builder.kernel_shape, rows)
    builder.build(rows)
    _replace_in_other_signatures(editor, site, count, rows)
    _write_metadata(editor, network, site, names)
    made = _with_values(source.edited(editor.to_bytes(source.format)), kernel, bias)
    made = replace(made, head_keeps_rows=bool(rows), metadata_damage=source.metadata_damage)
    return Network.of(made, None, network.input_shapes)


def _site_in(network: Network) -> Site:
    try:
        return find_site(network.stored, network.graph, network.weights)
    except UnsupportedModelError as problem:
        refusal = problem
    check_supported(network.graph)  # a head may go unseen because its weights cannot be read
    raise refusal


def _with_values(blank: Source, kernel: np.ndarray, bias: np.ndarray) -> Source:
    """The head is in place with zeros; storing its values is the same job as storing trained ones."""
    in_layers = [weight for weight in blank.weights if weight.layer is not None]
    kernels = (weight for weight in in_layers if blank.graph.tensors[weight.tensor].name == KERNEL_NAME)
    layer = max(weight.layer or 0 for weight in kernels)  # an earlier head may now serve as features
    head = tuple(weight.name for weight in in_layers if weight.layer == layer)
    editor = Editor(blank.data)
    WeightStore(editor, blank.graph, blank.weights, dict(zip(head, (kernel, bias), strict=True))).write(lambda _: {})
    return replace(blank.edited(editor.to_bytes(blank.format)), new_head=head)


def _rows_to_keep(network: Network, site: Site, count: int, names: Names, keep: Any) -> dict[int, int]:
    if keep is None or keep is False:
        return {}
    if site.layer is None:
        raise OptionError("keep= needs a head to take rows from, and this model ends in features")
    if keep is True and names and network.labels is None:
        network.source.check_metadata("give keep= the numbers of the old classes")
    return kept_rows(keep, count, names, len(old_head(site)[0]), network.labels)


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
    if site.layer is None or len(editor.model.subgraphs) == 1:
        return
    for other in sharing.find(editor.source, editor.index, editor.other_indices):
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


def _write_metadata(editor: Editor, network: Network, site: Site, names: Names) -> None:
    conventions.forget_outputs(editor)
    if names is None and editor.entry(metadata.METADATA_NAME) is None:
        return
    outputs, output = network.source.graph.outputs, network.stored.outputs[0]
    replaces = outputs.index(output) if site.layer and output in outputs else None
    editor.metadata().set_classifier_output(names, replaces)
