"""All that training changes, as live arrays by name."""

from collections.abc import Callable

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.model.model import Model
from ontrain.training.optimizers import AVERAGE
from ontrain.training.step.planning import StepPlan


class TrainingState:
    """It starts as the model does. The arrays are the executor's memory, so writing to them changes the trainer."""

    weight_views: dict[str, np.ndarray]
    gradient_views: dict[str, np.ndarray]  # of the weights that train
    state_views: dict[str, dict[str, np.ndarray]]  # the optimizer's, by slot and by weight
    extra_state: dict[str, np.ndarray]  # the quantized ranges that follow the values
    flat_weights: np.ndarray  # those that train, side by side
    flat_gradient: np.ndarray

    def __init__(self, model: Model, plan: StepPlan, executor: Executor) -> None:
        parameters, registry = plan.parameters, plan.context.registry
        self.weight_views = {each.name: executor.array(parameters.weights[each.name]) for each in model.network.weights}
        for weight in model.network.weights:
            self.weight_views[weight.name][...] = model.network.initial_values(weight)
        self.extra_state = {name: executor.array(parameters.weights[name]) for name in plan.ranges}
        for name, ends in plan.ranges.items():
            self.extra_state[name][...] = ends
        self._places = {
            name: (registry.place(view.buffer).offset // view.dtype.itemsize, view)
            for name, view in parameters.gradients.items()
        }
        self.flat_weights, self.flat_gradient = map(executor.array, (parameters.flat_weights, parameters.flat_gradient))
        self._slots = dict(zip(parameters.slots, executor.array(parameters.state), strict=True))
        self.gradient_views = self._by_name(self.flat_gradient)
        self.state_views = {slot: self._by_name(flat) for slot, flat in self._slots.items()}
        self._step = executor.array(plan.updates.step).data
        self.restart_average()

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: flat[start:][: view.size].reshape(view.shape) for name, (start, view) in self._places.items()}

    @property
    def step(self) -> int:
        """The number of updates so far. The kernels count them."""
        return self._step[0]

    @step.setter
    def step(self, step: int) -> None:
        self._step[0] = step

    def restart_average(self) -> None:
        if AVERAGE in self._slots:
            self._slots[AVERAGE][...] = self.flat_weights

    def adopt_average(self) -> None:
        """Replace the weights by their moving average, if the optimizer keeps one."""
        if AVERAGE in self._slots and self.step:
            self.flat_weights[...] = self._slots[AVERAGE]

    def watch_for_overflow(self) -> Callable[[], str | None]:
        """Call the result after an update. If that overflowed, it undoes it and gives the name of a weight that did."""
        live = [self.flat_weights, *self._slots.values(), *self.extra_state.values()]
        step, copies = self.step, [array.copy() for array in live]

        def undo() -> str | None:
            spoiled = np.isfinite(copies[0]) & ~np.isfinite(self.flat_weights)
            for slot in self._slots.values():
                spoiled |= ~np.isfinite(slot)
            if self.step == step or not spoiled.any():
                return None
            self.step = step
            for array, copy in zip(live, copies, strict=True):
                array[...] = copy
            return next(name for name, cells in self._by_name(spoiled).items() if cells.any())

        return undo
