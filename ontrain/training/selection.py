"""Which weights train, and at what share of the learning rate."""

import numbers
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from ontrain._options import number
from ontrain.errors import OptionError
from ontrain.graph import Weight, needed_for
from ontrain.model.model import Model
from ontrain.passes.prepare import check_supported, cut

_KEYWORDS = ("layers", "all", "bias", "none")


def select(model: Model, outputs: Iterable[int], trainable: Any) -> tuple[str, ...]:
    """The names that `trainable` selects, in the file's order, among the weights that these outputs depend on."""
    outputs = list(outputs)
    try:
        return _select(model, reachable_weights(model, outputs), trainable)
    except OptionError as problem:
        refusal = problem
    # Weights may be missing because they sit in operators that cannot run, which is then the cause.
    check_supported(cut(model.network.graph, [model.network.graph.outputs[position] for position in outputs]))
    raise refusal


def _select(model: Model, weights: list[Weight], trainable: Any) -> tuple[str, ...]:
    fixed = {layer.index for layer in model.layers if layer.fixed}
    in_layers = [weight for weight in weights if weight.layer is not None and weight.layer not in fixed]
    if trainable is None:
        chosen = _default(model, weights, in_layers)
    elif isinstance(trainable, str) and trainable in _KEYWORDS:
        if trainable == "none":
            return ()
        chosen = weights if trainable == "all" else [w for w in in_layers if trainable == "layers" or w.is_bias]
    elif isinstance(trainable, numbers.Integral) and not isinstance(trainable, bool) and int(trainable) >= 0:
        running = {operator.index: position for position, operator in enumerate(model.network.stored.operators)}
        layers = sorted({weight.layer for weight in in_layers if weight.layer is not None}, key=running.__getitem__)
        last = set(layers[::-1][: int(trainable)])
        chosen = [weight for weight in weights if weight.layer in last]
    else:
        patterns = [trainable] if isinstance(trainable, str) else trainable
        if not isinstance(patterns, Collection) or not all(isinstance(pattern, str) for pattern in patterns):
            raise OptionError(
                f"trainable is one of {', '.join(map(repr, _KEYWORDS))}, a number of layers, "
                f"or a list of name patterns, not {trainable!r}"
            )
        names = {weight.name for pattern in patterns for weight in _matches(model, weights, pattern)}
        chosen = [weight for weight in weights if weight.name in names]
    if not chosen:
        raise OptionError(
            f"trainable={'layers' if trainable is None else trainable!r} selects nothing; {_offer(weights)}"
        )
    return tuple(weight.name for weight in chosen)


def rate_shares(model: Model, outputs: Iterable[int], layer_rates: Any) -> dict[str, float]:
    """By weight name, the shares that are not 1. Where patterns overlap, the later one counts."""
    if layer_rates is None:
        return {}
    if not isinstance(layer_rates, Mapping) or not all(isinstance(pattern, str) for pattern in layer_rates):
        raise OptionError(f"layer_rates is a dict from name patterns to shares of the rate, not {layer_rates!r}")
    weights = reachable_weights(model, outputs)
    shares: dict[str, float] = {}
    for pattern, given in layer_rates.items():
        share = number(f"layer_rates[{pattern!r}], a share of the learning rate,", given, at_least=0, at_most=1)
        shares |= {weight.name: share for weight in _matches(model, weights, pattern, "layer_rates")}
    return {name: share for name, share in shares.items() if share != 1}


def reachable_weights(model: Model, outputs: Iterable[int]) -> list[Weight]:
    """Those that the outputs at these positions depend on."""
    graph = model.network.stored
    operators = {each.index for each in needed_for(graph.operators, [graph.outputs[position] for position in outputs])}
    weights = (weight for weight in model.network.weights if not weight.is_statistic)
    return [weight for weight in weights if any(index in operators for index, _ in weight.uses)]


def _default(model: Model, weights: list[Weight], in_layers: list[Weight]) -> list[Weight]:
    if preferred := [weight for weight in weights if weight.name in model.network.default_trainable]:
        return preferred
    recorded = set(model.source.training_defaults.trainable_ops) if model.source.training_defaults else set()
    return [weight for weight in in_layers if weight.layer in recorded] if recorded else in_layers


def _matches(model: Model, weights: list[Weight], pattern: str, option: str = "trainable") -> list[Weight]:
    def fits(name: str) -> bool:
        return name == pattern or fnmatchcase(name, pattern)

    found = [weight for weight in weights if weight.name == pattern]
    found = found or [weight for weight in weights if fits(weight.name) or fits(model.network.stored_form(weight).name)]
    if not found:  # the name that `model.layers` shows stands for all the layer's weights
        layers = {layer.index for layer in model.layers if fits(layer.name)}
        found = [weight for weight in weights if weight.layer in layers]
    if not found:
        raise OptionError(f"{option}: {pattern!r} matches nothing; {_offer(weights)}")
    return found


def _offer(weights: list[Weight]) -> str:
    names = [weight.name for weight in weights]
    if not names:
        return 'the chosen outputs depend on no weights (trainable="none" runs such a model)'
    return f"the weights are {', '.join(names if len(names) <= 8 else [*names[:4], '...', *names[-4:]])}"
