"""The outputs that are trained, and whether each gives probabilities or logits."""

from collections.abc import Mapping

from ontrain._startup import frozen
from ontrain.data.targets import BinaryTargets, Targets, classes_of
from ontrain.graph import Graph, Operator, Port
from ontrain.model.model import Model
from ontrain.passes.outputs import last_computation, squashed_by
from ontrain.training.losses import Loss
from ontrain.training.metrics import BINARY_ACCURACY, Metric


@frozen
class TrainedOutput:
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
        return classes_of(self.port)

    @property
    def seed(self) -> int:
        """The tensor that the loss gives a gradient."""
        return self.squash.inputs[0] if self.squash and self.loss else self.tensor

    @property
    def beta(self) -> float:
        """What the final softmax multiplies its logits by."""
        return self.squash.options.get("beta", 1.0) if self.squash else 1.0

    @property
    def gives_logits(self) -> bool:
        """Whether a built-in loss takes the output itself as logits."""
        return not self.squash and self.loss is not None and self.loss.takes_as_logits(bool(self.squashed_by))

    @property
    def threshold(self) -> float:
        """Where an output turns from no to yes."""
        return 0.0 if self.gives_logits else 0.5

    def counts_each_cell(self, metric: Metric) -> bool:
        """Whether the metric is binary accuracy, and not that of the best class."""
        is_binary = self.loss.target_type is BinaryTargets if self.loss else self.squashed_by == "LOGISTIC"
        return metric.may_be_binary and (is_binary or self.classes == 1 or metric.name == BINARY_ACCURACY.name)


def find_trained_outputs(
    graph: Graph, model: Model, losses: Mapping[int, Loss | None], weights: Mapping[int, float]
) -> list[TrainedOutput]:
    """`graph` is prepared, and its first outputs are those of the model that `losses` has."""
    outputs = []
    for tensor, (position, loss) in zip(graph.outputs, losses.items(), strict=False):
        port, kind = model.outputs[position], squashed_by(model.network.graph, model.network.graph.outputs[position])
        outputs.append(TrainedOutput(port, tensor, loss, weights[position], _squash(graph, tensor, port, loss), kind))
    return outputs


def _squash(graph: Graph, tensor: int, port: Port, loss: Loss | None) -> Operator | None:
    """A function absorbs nothing, but the metrics beside it can still rank the logits under a softmax."""
    last = last_computation(graph, tensor)
    if last is None or last.kind != (loss.absorbs if loss else "SOFTMAX") or last.options.get("clamp"):
        return None
    keeps_rows = last.kind != "SOFTMAX" or graph.tensors[last.outputs[0]].shape[-1:] == port.shape[-1:]
    return last if keeps_rows else None
