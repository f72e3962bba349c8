"""Joins an RFFT2D to the COMPLEX_ABS that reads it, so that no tensor has to be complex."""

from dataclasses import replace

from ontrain.graph import Graph, Operator, chain_to


def without_complex(graph: Graph) -> Graph:
    """The reshapes between the two then move magnitudes. A transform whose phases are read stays, and cannot run."""
    tensors, changed = list(graph.tensors), {}
    for absolute in (each for each in graph.operators if each.kind == "COMPLEX_ABS" and len(each.inputs) == 1):
        source, reshapes = chain_to(graph, absolute.inputs[0], lambda each: each.kind in ("RESHAPE", "SQUEEZE"), 8)
        transform, between = graph.producers.get(source), [source, *(each.outputs[0] for each in reshapes)]
        is_alone = all(len(graph.consumers[number]) == 1 and number not in graph.outputs for number in between)
        if transform and transform.kind == "RFFT2D" and is_alone:
            changed[transform] = replace(transform, kind="MAGNITUDES")
            changed[absolute] = Operator(absolute.index, "IDENTITY", absolute.inputs, absolute.outputs)
            for number in between:
                tensors[number] = replace(tensors[number], dtype="float32")
    operators = tuple(changed.get(each, each) for each in graph.operators)
    return replace(graph, tensors=tuple(tensors), operators=operators) if changed else graph
