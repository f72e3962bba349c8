"""Taking batches through a session, which is replaced when the losses or the trainable weights change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.arrays import Arrays
from ontrain.data.batching.batches import Batch
from ontrain.errors import DataError
from ontrain.kernels.target import Target
from ontrain.training.optimizers import AVERAGE
from ontrain.training.parts.guard import Guard
from ontrain.training.parts.state_arrays import fitting, flatten
from ontrain.training.settings import Settings
from ontrain.training.step.session import Session
from ontrain.training.step.steps import PredictingSteps, Steps
from ontrain.training.step.trained_outputs import TrainedOutput

if TYPE_CHECKING:
    from ontrain.training.calibration import CalibrationSet
    from ontrain.training.exporting import Learned

Sharing = Callable[[Session, Settings], PredictingSteps]  # makes the steps of processes that share each batch


class Engine:
    """Call its methods with the lock of `guard` held, and read `settings`, `session` and `steps` anew for each call."""

    def __init__(self, settings: Settings, target: Target | None = None, of_inputs: bool = False) -> None:
        """With a `target`, steps are planned for that machine, and cannot be run. `of_inputs` is `StepPlan`'s."""
        self.guard = Guard()
        self._seed = settings.seed
        self.weight_edits = 0  # counts changes from outside training, which outdate cached features
        self._session_options = settings.session_options() | {"target": target, "of_inputs": of_inputs}
        self._sharing: Sharing | None = None
        self._connect(settings, Session(settings.model, **self._session_options))
        self.calibration: CalibrationSet | None = None
        if settings.model.network.rounds_on_export and not settings.model.network.has_other_inputs:
            from ontrain.training import calibration

            self.calibration = calibration.CalibrationSet(settings.model, settings.batch_size)

    @property
    def seed(self) -> int:
        """That of the settings, until a checkpoint brings another."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = seed
        self.session.set_seed(seed)

    @property
    def trained_outputs(self) -> Sequence[TrainedOutput]:
        return self.session.trained_outputs

    @property
    def is_fitting(self) -> bool:
        return self.guard.fitting is not None

    def locked(self) -> AbstractContextManager[None]:
        """Hold the lock, without queueing behind another thread's steps."""
        return self.guard.soon()

    def anchored(self, pull: float) -> AbstractContextManager[None]:
        """In this block, updates are also pulled towards the weights of now."""
        return self.session.anchored(pull)

    def train(self, batch: Batch) -> float:
        """One update; the loss before it."""
        inputs, targets, weights, _, features = batch
        try:
            return self.steps.train(features or inputs, targets, weights, features is not None)
        except DataError as problem:
            raise self.naming_the_sample(batch, problem) from None

    def evaluate(self, batch: Batch) -> float:
        inputs, targets, weights, _, features = batch
        try:
            return self.steps.evaluate(features or inputs, targets, weights, features is not None)
        except DataError as problem:
            raise self.naming_the_sample(batch, problem) from None

    def predict(self, batch: Batch) -> Arrays:
        try:
            return self.session.predict(batch.inputs)
        except DataError as problem:
            raise self.naming_the_sample(batch, problem) from None

    def gradients(self, batch: Batch) -> dict[str, np.ndarray]:
        try:
            with self.separate_sums():
                self.steps.accumulate(batch.inputs, batch.targets, batch.weights)
        except DataError as problem:
            raise self.naming_the_sample(batch, problem) from None
        return {name: view.copy() for name, view in self.session.gradient_views.items()}

    @contextmanager
    def separate_sums(self, sums: np.ndarray | None = None) -> Iterator[None]:
        """Take the lock, and keep figures out of those of an epoch in progress: they add to `sums`, or are dropped."""
        with self.guard.soon():
            live = self.steps.sums
            kept = live.copy()
            try:
                live[...] = 0 if sums is None else sums
                yield
                if sums is not None:
                    sums[...] = live
            finally:
                live[...] = kept

    def figure_names(self) -> list[str]:
        with self.separate_sums(np.ones_like(self.steps.sums)):
            return list(self.steps.take_means())

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        weights = fitting(self.session.weight_views, weights, "weight")
        self.session.end_pause()
        self.go_on_with(self.settings.with_weights(weights))
        views = self.session.live_weights
        for name in weights.keys() & views.keys():  # the others have the file's values, before and after
            views[name][...] = weights[name]
        for name, average in self.session.state_views.get(AVERAGE, {}).items():
            if name in weights:  # or the old average would come back at the end of the next fit
                average[...] = views[name]
        self.weight_edits += not set(weights) <= set(self.session.learning)

    def learned_arrays(self) -> dict[str, np.ndarray]:
        """Live views of all that training changes in the model itself."""
        weights = {name: self.session.weight_views[name] for name in self.session.learning}
        return flatten({"weights": weights, "extra": self.session.extra_state})

    def for_export(self) -> Learned:
        from ontrain.training.exporting import Learned

        session = self.session
        logit_losses = {output.tensor: output.loss for output in session.trained_outputs if output.gives_logits}
        return Learned(session.held_weights, logit_losses, self.settings.quantization_aware, session.extra_state)

    def session_for(self, settings: Settings) -> Session:
        """The present session if it serves these settings, and else a new one, in the state of the model's file."""
        if all(getattr(settings, name) == getattr(self.settings, name) for name in ("losses", "trainable", "edited")):
            return self.session
        changes = {name: settings.session_options()[name] for name in ("losses", "metrics", "trainable", "edited")}
        return Session(settings.model, **self._session_options | changes | {"optimizer": self.session.optimizer})

    def switch_to(self, settings: Settings, session: Session) -> None:
        """Go on with what `session_for` gave."""
        self.session.end_pause()
        if session is not self.session:
            self._connect(settings, session)

    def change_losses(self, families: Mapping[int, str]) -> None:
        """Go on, from the same state, with these kinds of loss in the place of the defaults."""
        self.go_on_with(self.settings.with_losses(families))

    def change_trainable(self, trainable: Any) -> bool:
        """Go on from the same weights, with an optimizer that has taken no step. False if nothing changes."""
        old = self.session
        settings = self.settings.with_trainable(trainable, old.live_weights)
        if settings.trainable == self.settings.trainable:
            return False
        session = self.session_for(settings)
        for name, view in session.live_weights.items():
            view[...] = old.weight_views[name]
        for name, view in session.extra_state.items():
            view[...] = old.extra_state[name]
        self.switch_to(settings, session)
        self.weight_edits += 1
        return True

    def go_on_with(self, settings: Settings) -> None:
        """From the same state, under other losses or with other weights edited."""
        old = self.session
        if (session := self.session_for(settings)) is not old:
            for name, view in session.live_weights.items():
                view[...] = old.weight_views[name]
            for view, array in zip(_other_state(session), _other_state(old), strict=True):
                view[...] = array
            session.step, sums = old.step, self.steps.sums
            is_scored_alike = settings.losses == self.settings.losses
            self._connect(settings, session)
            if is_scored_alike:  # an epoch may be under way
                self.steps.sums[...] = sums

    def share_batches(self, settings: Settings, sharing: Sharing | None) -> None:
        """Take every batch through `sharing`, or with None alone again. `settings` are those of the whole batch."""
        self._sharing = sharing
        self._connect(settings, self.session)

    def _connect(self, settings: Settings, session: Session) -> None:
        built_in: PredictingSteps = session if self._sharing is None else self._sharing(session, settings)
        steps: Steps = built_in
        if settings.functions:
            from ontrain.training.step.function_steps import FunctionSteps

            steps = FunctionSteps(
                session, built_in, settings.losses, settings.loss_weights, settings.metrics, settings.is_joint
            )
        if settings.python_metrics:
            from ontrain.training.step.measured_steps import MeasuredSteps

            steps = MeasuredSteps(steps, built_in.predict, session.trained_outputs, settings.python_metrics)
        session.set_seed(self._seed)
        self.settings, self.session, self.steps = settings, session, steps

    def naming_the_sample(self, batch: Batch, problem: DataError) -> DataError:
        """The kernels only notice that some value is bad; find out which."""
        try:
            self.settings.layout().check_values(batch)
        except DataError as precise:
            return precise
        # What remains is an index that some operator refused, which only running the model can find.
        if batch.inputs is None or all(port.dtype.startswith("float") for port in self.settings.model.inputs):
            return problem
        with self.guard.soon():
            row = _first_refused(self.session, batch.inputs)
        if row is None:
            return problem
        return DataError(f"sample {row if batch.indices is None else batch.indices[row]}: {problem}")


def _other_state(session: Session) -> list[np.ndarray]:
    return [*flatten(session.state_views).values(), *session.extra_state.values()]


def _first_refused(session: Session, inputs: Arrays) -> int | None:
    def refuses(count: int) -> bool:
        """Whether the model refuses the inputs with all but their first `count` samples zeroed."""
        try:
            session.predict([np.concatenate([array[:count], np.zeros_like(array[count:])]) for array in inputs])
        except DataError:
            return True
        return False

    low, high = 0, len(inputs[0])
    if refuses(low) or not refuses(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if refuses(middle) else (middle, high)
    return low
