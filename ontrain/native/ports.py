"""The tensors that a C program passes, each with the one type and shape that its header states."""

import math
from typing import NamedTuple

from ontrain.data.targets import BinaryTargets, ClassTargets
from ontrain.graph import Port, Shape
from ontrain.model.model import Model
from ontrain.training.step.planning import StepPlan
from ontrain.training.step.trained_outputs import TrainedOutput


class CPort(NamedTuple):
    port: Port
    shape: Shape  # of one sample
    is_whole: bool = False  # int32_t, and not float
    classes: int = 1  # above 1, its values are class numbers
    is_probability: bool = False
    void_label: int | None = None
    is_mean: bool = True  # of a target's loss

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def c_type(self) -> str:
        return "int32_t" if self.is_whole else "float"


class Ports(NamedTuple):
    inputs: list[CPort]
    targets: list[CPort]
    outputs: list[CPort]


def ports_of(model: Model, plan: StepPlan) -> Ports:
    are_whole, outputs = plan.main.harness.inputs.whole, plan.objective.outputs
    return Ports(
        [CPort(port, port.shape, is_whole) for port, is_whole in zip(model.inputs, are_whole, strict=True)],
        list(map(_target, outputs)),
        [CPort(output.port, output.port.shape) for output in outputs],
    )


def _target(output: TrainedOutput) -> CPort:
    assert output.loss is not None
    targets = output.targets
    given = CPort(
        output.port, output.port.shape, void_label=next(iter(targets.void), None), is_mean=output.loss.is_mean
    )
    if isinstance(targets, ClassTargets) and output.classes > 1:
        return given._replace(shape=targets.shape, is_whole=True, classes=output.classes)
    return given._replace(is_probability=isinstance(targets, BinaryTargets))
