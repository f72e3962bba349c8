"""From a Trainer's arguments to its settings, with everything that was left out filled in."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._options import byte_count, flag, integer, number
from ontrain._startup import frozen
from ontrain.data.batching.layout import Layout
from ontrain.data.pixel_arrays import PixelInputs
from ontrain.data.ports import position_of
from ontrain.data.targets import FreeTargets
from ontrain.errors import OptionError
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.graph.quantization import is_quantized
from ontrain.model.model import Model, load
from ontrain.training.default_losses import CLASSES, squash_of, usual_loss
from ontrain.training.function_loss import LossFunction
from ontrain.training.losses import Loss, get_loss
from ontrain.training.metrics import Metric, get_metric
from ontrain.training.optimizers import Optimizer, UsualRate, get_optimizer
from ontrain.training.selection import rate_shares, select

if TYPE_CHECKING:
    from ontrain.training.step.python_metrics import PythonMetric

_USUAL_BATCH_SIZE = 32


@frozen
class Settings:
    model: Model
    losses: dict[int, Loss | LossFunction]  # by position in the model's outputs, in that order
    is_joint: bool  # one function takes all the outputs
    loss_weights: dict[int, float]
    metrics: tuple[Metric, ...]  # those that kernels measure
    python_metrics: tuple["PythonMetric", ...]
    optimizer: Optimizer
    trainable: tuple[str, ...]
    layer_rates: dict[str, float]  # by weight name, the shares of the learning rate that are not 1
    batch_size: int
    seed: int
    threads: int | None
    parallel: str
    memory_budget: int | None
    planner: str | None
    quantization_aware: bool
    keep_zeros: bool
    left_out: frozenset[str]  # those of "loss", "metrics", "batch_size" and "learning_rate" that are defaults
    edited: frozenset[str] = (
        frozenset()
    )  # where layers may run on codes, the frozen weights whose values are not its own

    @property
    def functions(self) -> dict[int, LossFunction]:
        return {position: loss for position, loss in self.losses.items() if not isinstance(loss, Loss)}

    @property
    def needs_outputs(self) -> bool:
        """Whether Python must see each batch's outputs."""
        return bool(self.functions or self.python_metrics)

    def with_losses(self, families: Mapping[int, str]) -> "Settings":
        """With these kinds of loss in the place of the defaults."""
        chosen = self.losses | {position: get_loss(each) for position, each in families.items()}
        metrics = _metrics(self.model, chosen, None)[0] if "metrics" in self.left_out else self.metrics
        return dataclasses.replace(self, losses=chosen, metrics=metrics)

    def with_weights(self, values: Mapping[str, np.ndarray]) -> "Settings":
        """For a trainer that is given these values. What follows an edited weight cannot run on the file's codes."""
        network = self.model.network
        if not network.rounds_on_export or self.quantization_aware:
            return self
        given = [each for each in network.weights if each.name in values and each.name not in self.trainable]
        given = [each for each in given if network.is_quantized or is_quantized(network.stored_form(each))]
        other = {each.name for each in given if not np.array_equal(values[each.name], network.initial_values(each))}
        return dataclasses.replace(self, edited=self.edited.difference(values) | other)

    def with_trainable(self, trainable: Any, weights: Mapping[str, np.ndarray]) -> "Settings":
        """For a trainer whose weights have these values by now."""
        return dataclasses.replace(self, trainable=select(self.model, self.losses, trainable)).with_weights(weights)

    def session_options(self) -> dict[str, Any]:
        functions = self.functions
        return {
            "losses": {position: None if position in functions else loss for position, loss in self.losses.items()},
            "loss_weights": {key: 1.0 if key in functions else weight for key, weight in self.loss_weights.items()},
            "metrics": self.metrics,
            "optimizer": self.optimizer,
            "trainable": self.trainable,
            "layer_rates": self.layer_rates,
            "batch_size": self.batch_size,
            "threads": self.threads,
            "parallel": self.parallel,
            "memory_budget": self.memory_budget,
            "planner": self.planner,
            "quantization_aware": self.quantization_aware,
            "keep_zeros": self.keep_zeros,
            "edited": self.edited,
        }

    def layout(self, pixels: PixelInputs | None = None) -> Layout:
        outputs = self.model.outputs
        expected = {
            at: loss.targets(outputs[at]) if isinstance(loss, Loss) else FreeTargets(outputs[at])
            for at, loss in self.losses.items()
        }
        return Layout(self.model.inputs, outputs, expected, self.is_joint, pixels)

    def as_metadata(self, optimizer: Optimizer, rate: float) -> TrainingInfo:
        """These settings as circle+ records them."""
        loss, *others = self.losses.values()
        if not isinstance(loss, Loss) or not (loss_name := _circle_name(loss)) or any(each != loss for each in others):
            raise OptionError("circle+ records one loss for all outputs: mean squared error or cross-entropy")
        if not (optimizer_name := _circle_name(optimizer)):
            raise OptionError(f"circle+ records SGD and Adam only, not {type(optimizer).__name__}")
        owners = {weight.name: weight.layer for weight in self.model.network.weights if weight.layer is not None}
        trained = {owners[name] for name in self.trainable if name in owners}
        first = max(set(owners.values()) - trained, default=-1) + 1
        # onert takes only an unbroken run to the last operator; write one wherever it means the same.
        is_run = bool(trained) and min(trained) >= first
        run = range(min(trained, default=0) if first else 0, len(self.model.source.graph.operators))
        return TrainingInfo(
            optimizer=optimizer_name,
            learning_rate=rate,
            loss=loss_name,
            reduction=loss.reduction,
            batch_size=self.batch_size,
            trainable_ops=tuple(run if is_run else sorted(trained)),
            from_logits=bool(getattr(loss, "from_logits", False)),
            version=self.model.source.training_defaults.version if self.model.source.training_defaults else 0,
            beta_1=getattr(optimizer, "beta_1", None),
            beta_2=getattr(optimizer, "beta_2", None),
            epsilon=getattr(optimizer, "epsilon", None),
        )


def resolve(
    model: Any,
    *,
    loss: Any = None,
    loss_weights: Any = None,
    optimizer: Any = None,
    learning_rate: Any = None,
    batch_size: Any = None,
    metrics: Any = None,
    trainable: Any = None,
    layer_rates: Any = None,
    seed: Any = 0,
    threads: Any = None,
    parallel: Any = "auto",
    memory_budget: Any = None,
    planner: Any = None,
    quantization_aware: Any = False,
    keep_zeros: Any = True,
) -> Settings:
    model = load(model)
    if not (isinstance(trainable, str) and trainable == "none") and not isinstance(loss, Mapping):
        model = model.before_decisions()
    model.network.check_static()
    recorded = model.source.training_defaults
    chosen = _losses(model, loss)
    own_rate = optimizer.learning_rate if isinstance(optimizer, Optimizer) else None
    given = {
        "loss": recorded or loss,
        "metrics": metrics,
        "batch_size": batch_size,
        "learning_rate": own_rate if learning_rate is None and not isinstance(own_rate, UsualRate) else learning_rate,
    }
    if batch_size is None:
        batch_size = (recorded and recorded.batch_size) or usual_batch_size(model)
    in_kernels, in_python = _metrics(model, chosen, metrics)
    return Settings(
        model=model,
        losses=chosen,
        is_joint=_is_function(loss),
        loss_weights=_loss_weights(model, list(chosen), loss_weights, _is_function(loss)),
        metrics=in_kernels,
        python_metrics=in_python,
        optimizer=_optimizer(optimizer, learning_rate, recorded),
        trainable=select(model, chosen, trainable),
        layer_rates=rate_shares(model, chosen, layer_rates),
        batch_size=integer("batch_size", batch_size),
        seed=integer("seed", seed, at_least=0),
        threads=threads,
        parallel=parallel,
        memory_budget=None if memory_budget is None else byte_count("memory_budget", memory_budget),
        planner=planner,
        quantization_aware=flag("quantization_aware", quantization_aware),
        keep_zeros=flag("keep_zeros", keep_zeros),
        left_out=frozenset(name for name, value in given.items() if value is None),
    )


def usual_batch_size(model: Model) -> int:
    per_invocation = model.network.samples_per_invocation
    return max(_USUAL_BATCH_SIZE // per_invocation, 1) * per_invocation


def _is_function(loss: Any) -> bool:
    return callable(loss) and not isinstance(loss, type)


def _by_output(model: Model, option: str, given: Mapping[Any, Any]) -> dict[int, Any]:
    found = {}
    for name, value in given.items():
        position = position_of(name, model.outputs)
        if position is None:
            raise OptionError(f"{option} names {name!r}, but the outputs are {[port.name for port in model.outputs]}")
        if position in found:
            raise OptionError(f"{option} names the output {model.outputs[position].name!r} twice")
        found[position] = value
    return dict(sorted(found.items()))


def _losses(model: Model, loss: Any) -> dict[int, Loss | LossFunction]:
    if isinstance(loss, list | tuple):
        if len(loss) != len(model.outputs):
            raise OptionError(f"loss lists {len(loss)} losses, but the model has {len(model.outputs)} outputs")
        loss = dict(enumerate(loss))
    if isinstance(loss, Mapping):
        given = {position: each for position, each in _by_output(model, "loss", loss).items() if each is not None}
    else:
        given = dict.fromkeys(range(len(model.outputs)), loss)
    if not given:
        raise OptionError("loss chooses no output")
    return {position: _loss(model, position, each) for position, each in given.items()}


def _loss(model: Model, position: int, given: Any) -> Loss | LossFunction:
    recorded = model.source.training_defaults
    if _is_function(given):
        return given
    if given is not None and not isinstance(given, str):
        return get_loss(given)
    if given is None:
        if not recorded:
            return usual_loss(model, position)
        given = recorded.loss
    loss = get_loss(given)
    return dataclasses.replace(loss, **_recorded_fields(loss, recorded)) if recorded else loss


def _circle_name(chosen: Loss | Optimizer) -> str | None:
    """A subclass may compute anything, so it does not go by its base's name."""
    return chosen.circle_name if "circle_name" in vars(type(chosen)) else None


def _recorded_fields(chosen: Loss | Optimizer, recorded: TrainingInfo) -> dict[str, Any]:
    return {field: getattr(recorded, field) for field in chosen.circle_fields if getattr(recorded, field)}


def _loss_weights(model: Model, chosen: list[int], given: Any, is_joint: bool) -> dict[int, float]:
    if given is None:
        return dict.fromkeys(chosen, 1.0)
    if is_joint:
        raise OptionError("loss_weights does not apply to one function over all the outputs; weight them inside it")
    if isinstance(given, Mapping):
        found = _by_output(model, "loss_weights", given)
        if unused := [model.outputs[position].name for position in found if position not in chosen]:
            raise OptionError(f"loss_weights names {unused[0]!r}, which has no loss")
    elif isinstance(given, Sequence) and len(given) == len(chosen):
        found = dict(zip(chosen, given, strict=True))
    else:
        raise OptionError(f"loss_weights is a dict by output name, or a list of {len(chosen)}, not {given!r}")
    return {position: number("a loss weight", found.get(position, 1.0), at_least=0) for position in chosen}


def _metrics(
    model: Model, chosen: Mapping[int, Any], given: Any
) -> tuple[tuple[Metric, ...], tuple["PythonMetric", ...]]:
    if given is None:
        classifies = [
            isinstance(loss, Loss) and (loss.absorbs is not None or squash_of(model, position) == CLASSES)
            for position, loss in chosen.items()
        ]
        given = ["accuracy"] if all(classifies) else []
    in_kernels, in_python = [], []
    for each in given if isinstance(given, list | tuple) else [given]:
        if _is_function(each) or (isinstance(each, str) and each.lower() == "auc"):
            from ontrain.training.step.python_metrics import python_metric

            in_python.append(python_metric(each))
        else:
            in_kernels.append(get_metric(each))
    names = [metric.name for metric in in_kernels] + [metric.name for metric in in_python]
    if len(set(names)) < len(names):
        raise OptionError(f"metrics must have different names, not {names}")
    return tuple(in_kernels), tuple(in_python)


def _optimizer(given: Any, learning_rate: Any, recorded: TrainingInfo | None) -> Optimizer:
    optimizer = get_optimizer((recorded.optimizer if recorded else "adam") if given is None else given)
    changes = _recorded_fields(optimizer, recorded) if recorded and not isinstance(given, Optimizer) else {}
    if learning_rate is not None:
        changes["learning_rate"] = learning_rate
    return dataclasses.replace(optimizer, **changes)
