"""onert trains a copy of a shared constant for each layer, where a Trainer would tie them."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from ontrain.graph import Weight
from ontrain.model.model import Model
from ontrain.passes.real import to_real
from ontrain.passes.shapes import infer_shapes
from ontrain.passes.weights import LAYER_ROLES


def untied(model: Model) -> Model:
    """A model that was just loaded, with a weight of its own for each layer. Export then adds the tensors."""
    weights = tuple(sorted(_copies(model), key=lambda weight: weight.uses[0]))
    if len(weights) == len(model.network.weights):
        return model
    model = copy(model)
    model.source, model.network = copy(model.source), copy(model.network)
    model.network.weights = model.source.weights = weights
    model.network.graph = infer_shapes(to_real(model.network.stored, weights))
    return model


def _copies(model: Model) -> Iterator[Weight]:
    kinds = {operator.index: operator.kind for operator in model.network.stored.operators}
    for weight in model.network.weights:
        roles = {index: LAYER_ROLES.get(kinds[index], {}).get(slot) for index, slot in weight.uses}
        if len(weight.uses) == len(roles) > 1 and all(role in ("kernel", "bias") for role in roles.values()):
            for index, slot in weight.uses:
                name, is_bias = f"{index}/{roles[index]}", roles[index] == "bias"
                yield replace(weight, name=name, uses=((index, slot),), layer=index, is_bias=is_bias)
        else:
            yield weight
