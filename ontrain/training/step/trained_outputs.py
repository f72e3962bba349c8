"""The outputs that are trained, and whether each gives probabilities or logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ontrain.graph import Graph, Operator, Port
from ontrain.model.model import Model
from ontrain.ops import OPS
from ontrain.training import losses as spec
from ontrain.training.losses import Loss
from ontrain.training.metrics import Metric
from ontrain.training.targets import Targets

_JOINING = frozenset({"CONCATENATION", "PACK"})
# These pick among the values of their first input, average them or clamp them, so probabilities stay probabilities.
_KEEPING = frozenset(
    {"IDENTITY", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "UNPACK", "SPLIT_V"}
    | {"GATHER", "GATHER_ND", "REVERSE_V2", "TILE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "BATCH_TO_SPACE_ND", "CAST"}
    | {"MEAN", "REDUCE_MAX", "REDUCE_MIN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR"}
    | {"RESIZE_NEAREST_NEIGHBOR", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"}
)


def squashed_by(graph: Graph, tensor: int) -> str | None:
    """SOFTMAX or LOGISTIC, if all of a real-valued graph's tensor is probabilities; LOGISTIC if they are of both."""
    waiting, seen, kinds = [tensor], {tensor}, set()
    while waiting:
        last = graph.producers.get(waiting.pop())
        if last is None:
            return None
        if last.kind in ("SOFTMAX", "LOGISTIC"):
            kinds.add(last.kind)
            continue
        if last.kind in _JOINING:
            sources = last.inputs
        elif last.kind == "SPLIT":
            sources = last.inputs[1:]
        elif last.kind in _KEEPING:
            sources = last.inputs[:1]
        elif last.kind in ("MINIMUM", "MAXIMUM"):  # as a model clips its probabilities
            sources = tuple(number for number in last.inputs if graph.tensors[number].data is None)
        else:
            return None
        waiting += set(sources) - seen
        seen.update(sources)
    return min(kinds, default=None)


@dataclass(frozen=True)
class Head:
    """An output that is trained."""

    port: Port
    tensor: int
    loss: Loss | None  # None: a function's, whose gradient comes as the target
    weight: float
    squash: Operator | None  # the final softmax or logistic, from under which the loss takes its logits
    squashed_by: str | None

    @property
    def targets(self) -> Targets:
        return self.loss.targets(self.port) if self.loss else Targets(self.port)

    @property
    def classes(self) -> int:
        return self.port.shape[-1] if self.port.shape else 1

    @property
    def seed(self) -> int:
        return self.squash.inputs[0] if self.squash and self.loss else self.tensor

    @property
    def gives_logits(self) -> bool:
        """Whether a built-in loss takes the output itself as logits."""
        if self.squash or not isinstance(self.loss, spec.Crossentropy):
            return False
        return not self.squashed_by if self.loss.from_logits is None else self.loss.from_logits

    @property
    def threshold(self) -> float:
        """Where an output turns from no to yes."""
        return 0.0 if self.gives_logits else 0.5

    def counts_each_cell(self, metric: Metric) -> bool:
        """Whether the metric is binary accuracy, and not that of the best class."""
        if not metric.may_be_binary:
            return False
        is_binary = isinstance(self.loss, spec.BINARY) or (self.loss is None and self.squashed_by == "LOGISTIC")
        return is_binary or self.classes == 1 or metric.name == "binary_accuracy"


def find_heads(graph: Graph, model: Model, losses: Mapping[int, Any], weights: Mapping[int, float]) -> list[Head]:
    """`graph` is prepared, and its first outputs are those of the model that `losses` has."""
    heads = []
    for tensor, (position, loss) in zip(graph.outputs, losses.items(), strict=False):
        last, port, squashes = _last_computation(graph, tensor), model.outputs[position], False
        if last and last.kind == "LOGISTIC":
            squashes = isinstance(loss, spec.BINARY) and not last.options.get("clamp")
        elif last and last.kind == "SOFTMAX":
            same_classes = graph.tensors[last.outputs[0]].shape[-1:] == port.shape[-1:]
            squashes = (loss is None or isinstance(loss, spec.OVER_CLASSES)) and same_classes
        kind = squashed_by(model.network.graph, model.network.graph.outputs[position])
        heads.append(Head(port, tensor, loss, weights[position], last if squashes else None, kind))
    return heads


def _last_computation(graph: Graph, tensor: int) -> Operator | None:
    last = graph.producers.get(tensor)
    while last and OPS[last.kind].is_view:
        last = graph.producers.get(last.inputs[0])
    return last
