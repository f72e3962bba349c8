"""onert trains a copy of a shared constant for each layer, where a Trainer would tie them."""

from collections.abc import Iterator
from dataclasses import replace

from ontrain.graph import Weight
from ontrain.model.model import Model
from ontrain.model.network import Network
from ontrain.model.rewrite import Draft, Rewrite, Values
from ontrain.model.source import Source
from ontrain.ops import op_of


def untied(model: Model) -> Model:
    """A model that was just loaded, with a weight of its own for each layer."""
    return model.rewritten(Untying()) if len(list(_copies(model.source))) > len(model.source.weights) else model


class Untying(Rewrite):
    """It starts again from the file, so it comes before any other rewrite."""

    def apply(self, network: Network) -> Network:
        weights = tuple(sorted(_copies(network.source), key=lambda weight: weight.uses[0]))
        return Network.of(replace(network.source, weights=weights), network.cut_at, network.input_shapes)

    def fold(self, draft: Draft, added: Values, plain: Network) -> Draft:
        """Storing gives a tensor of its own to each copy that has changed."""
        return draft.with_values(added)


def _copies(source: Source) -> Iterator[Weight]:
    kinds = {operator.index: operator.kind for operator in source.graph.operators}
    for weight in source.weights:
        roles = {index: op_of(kinds[index]).weights.roles.get(slot) for index, slot in weight.uses}
        if len(weight.uses) == len(roles) > 1 and all(role in ("kernel", "bias") for role in roles.values()):
            for index, slot in weight.uses:
                name, is_bias = f"{index}/{roles[index]}", roles[index] == "bias"
                yield replace(weight, name=name, uses=((index, slot),), layer=index, is_bias=is_bias)
        else:
            yield weight
