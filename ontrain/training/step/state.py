"""All that training changes, as live arrays by name."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.kernels.step.control import SEED, STEP
from ontrain.model.model import Model
from ontrain.model.network import Network
from ontrain.training.optimizers import AVERAGE
from ontrain.training.step.planning import StepPlan

_SEEDS = 2**63


class _Weights(Mapping[str, np.ndarray]):
    """Every weight. A kernel that runs on codes has no `live` array, so it is read from the file when asked for."""

    def __init__(self, network: Network, live: Mapping[str, np.ndarray]) -> None:
        self._network, self._live, self._weights = network, live, {each.name: each for each in network.weights}

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self._live:
            return self._live[name]
        values = self._network.initial_values(self._weights[name])
        values.setflags(write=False)
        return values

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)


class TrainingState:
    """It starts as the model does. The arrays are the executor's memory, so writing to them changes the trainer."""

    weight_views: Mapping[str, np.ndarray]
    live_weights: dict[str, np.ndarray]  # those of them that can be written
    held_weights: Mapping[str, np.ndarray]  # all but the kernels that stay in a float model's file, which may be huge
    gradient_views: dict[str, np.ndarray]  # of the weights that train
    state_views: dict[str, dict[str, np.ndarray]]  # the optimizer's, by slot and by weight
    extra_state: dict[str, np.ndarray]  # the quantized ranges that follow the values
    learning: tuple[str, ...]  # the names of the weights that steps change: those that train, and moving statistics
    flat_tallies: np.ndarray | None  # what the last samples have to add to those statistics
    flat_weights: np.ndarray  # those that train, side by side
    flat_gradient: np.ndarray

    def __init__(self, model: Model, plan: StepPlan, executor: Executor) -> None:
        parameters, registry = plan.parameters, plan.context.registry
        planned = [weight for weight in model.network.weights if weight.name in parameters.weights]
        self.live_weights = {weight.name: executor.array(parameters.weights[weight.name]) for weight in planned}
        for weight in planned:
            self.live_weights[weight.name][...] = model.network.initial_values(weight)
        self.weight_views = _Weights(model.network, self.live_weights)
        self.held_weights = self.weight_views if model.network.is_quantized else self.live_weights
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
        self._clock, self._statistics = executor.array(parameters.clock).data, list(parameters.tallies)
        self.learning = tuple(name for name in self.live_weights if name in self._places or name in parameters.tallies)
        self.flat_tallies = executor.array(parameters.flat_tallies) if parameters.flat_tallies else None
        self.restart_average()

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: flat[start:][: view.size].reshape(view.shape) for name, (start, view) in self._places.items()}

    @property
    def step(self) -> int:
        """The number of updates so far. The kernels count them."""
        return self._clock[STEP]

    @step.setter
    def step(self, step: int) -> None:
        self._clock[STEP] = step

    def set_seed(self, seed: int) -> None:
        """Of dropout's draws."""
        self._clock[SEED] = seed % _SEEDS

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
        live += [self.live_weights[name] for name in self._statistics]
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
