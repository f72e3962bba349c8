"""The Trainer: the public face of training."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain.backend.plan import MemoryPlan
from ontrain.data.arrays import Arrays, Weights
from ontrain.data.batches import Samples
from ontrain.data.described import check_agreement
from ontrain.data.pixel_arrays import PixelInputs
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import Conventions
from ontrain.model.model import Model
from ontrain.training import first_look
from ontrain.training.calibration import Calibration
from ontrain.training.default_losses import to_record
from ontrain.training.evaluation import evaluate, name_the_sample
from ontrain.training.exporting import export_trained
from ontrain.training.fit import checkpoints
from ontrain.training.fit.fit_options import FitOptions
from ontrain.training.fit.history import History
from ontrain.training.fit.loop import fit
from ontrain.training.fit.resuming import check_conventions
from ontrain.training.fit.run import Run
from ontrain.training.function_loss import FunctionSteps
from ontrain.training.guard import Guard
from ontrain.training.metrics import Metric
from ontrain.training.optimizers import LearningRate, Optimizer, UsualRate
from ontrain.training.options import flag, integer
from ontrain.training.rates import RateChoice, set_rate
from ontrain.training.settings import Settings, resolve
from ontrain.training.state import assign, flatten
from ontrain.training.step import session
from ontrain.training.step.updates import AVERAGE


class Trainer:
    """Trains a model file.

    `model` is a `Model`, or anything that `load` takes. `loss` is a name, a loss object, a function
    `(outputs, targets) -> (value, gradients)`, or a dict of those by output name, which also chooses the outputs.
    `learning_rate` replaces the optimizer's own. What is left out comes from the file's circle+ metadata, or else
    from the model and the data. Every method may be called from any thread.
    """

    def __init__(
        self,
        model: Any,
        *,
        loss: Any = None,
        loss_weights: Mapping[str, float] | Sequence[float] | None = None,
        optimizer: str | Optimizer | None = None,
        learning_rate: LearningRate | None = None,
        batch_size: int | None = None,
        metrics: Sequence[str | Metric] | None = None,
        trainable: str | int | Sequence[str] | None = None,
        seed: int = 0,
        threads: int | None = None,
        parallel: str = "auto",
        memory_budget: int | str | None = None,
        planner: str | None = None,
        quantization_aware: bool = False,
        keep_zeros: bool = True,
    ) -> None:
        self._settings: Settings = resolve(
            model,
            loss=loss,
            loss_weights=loss_weights,
            optimizer=optimizer,
            learning_rate=learning_rate,
            batch_size=batch_size,
            metrics=metrics,
            trainable=trainable,
            seed=seed,
            threads=threads,
            parallel=parallel,
            memory_budget=memory_budget,
            planner=planner,
            quantization_aware=quantization_aware,
            keep_zeros=keep_zeros,
        )
        settings = self._settings
        self._session_options = settings.session_options()
        self._session = session.Session(settings.model, **self._session_options)
        self._pixels = PixelInputs(settings.model)
        self._connect()
        self._are_losses_settled = "loss" not in settings.left_out
        self._rate = RateChoice(is_given="learning_rate" not in settings.left_out)
        if not self._rate.is_given and not isinstance(settings.optimizer.learning_rate, UsualRate):
            self._rate.recorded = self.learning_rate
        self._own_checkpoints: set[str] = set()  # the real paths of those that it has written or loaded
        self._stated_options: list[str] = []  # the caller's own, which a resumed run must have too
        self._guard = Guard()
        self._seed = settings.seed
        self._calibration: Calibration | None = None
        if Calibration.is_needed(settings.model):
            self._calibration = Calibration(settings.model, self._session, settings.batch_size)
        self._conventions = Conventions()  # those of the data that has been trained on
        self._run = Run()
        self._stop_requested = False
        self._weight_edits = 0  # counts changes from outside training, which outdate cached outputs

    def _connect(self) -> None:
        """Make all that depends on the losses, for a new session."""
        settings = self._settings
        self._steps: Any = FunctionSteps(self._session, settings) if settings.functions else self._session
        self._layout = settings.layout()
        self._layout.adapt = self._pixels
        self._rising_metrics = tuple(each.name for each in settings.metrics if each.kind in ("accuracy", "top_k"))

    @property
    def parts(self) -> Any:
        """For the package's own adapters and tools; not promised to users."""
        engine = SimpleNamespace(settings=self._settings, session=self._session, calibration=self._calibration)
        return SimpleNamespace(engine=engine)

    @property
    def model(self) -> Model:
        """The model as it was loaded; the trained weights live in the trainer."""
        return self._settings.model

    @property
    def loss(self) -> dict[str, Any]:
        """The loss of each output that is trained, by the output's name."""
        return {self.model.outputs[position].name: loss for position, loss in self._settings.losses.items()}

    @property
    def optimizer(self) -> Optimizer:
        return self._session.optimizer

    @property
    def batch_size(self) -> int:
        return self._settings.batch_size

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names of the weights that train."""
        return self._settings.trainable

    @property
    def memory_plan(self) -> MemoryPlan:
        """Where every tensor lives; `total_bytes` is all the tensor memory that the trainer holds."""
        return self._session.memory_plan

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self._session.step

    @step.setter
    def step(self, step: int) -> None:
        with self._guard.soon():
            self._session.step = integer("step", step, at_least=0)

    @property
    def learning_rate(self) -> float:
        """The rate of the next update. Assign a number, or a function of the step."""
        return self.optimizer.learning_rate_at(self.step)

    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None:
        with self._guard.soon():
            set_rate(self._session, rate)
            self._rate = RateChoice(is_given=True)

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | Sequence[float] | str | None = None,
        sample_weight: Any = None,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        callbacks: Any = None,
        verbose: bool | int | str = "auto",
        checkpoint: PathLike | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        prefetch: bool = True,
        cache_frozen: bool = True,
    ) -> History:
        """Train for `epochs` passes over the data, and return each epoch's figures.

        With no `y`, `x` is an iterable of `(x, y)` or `(x, y, sample_weight)` batches, or a function that returns
        one; `validation_data` is such a tuple or such a stream. `checkpoint` is written after every epoch, every
        `checkpoint_every` steps, and on a stop. With `resume`, the run in that file (if it exists; with no
        `checkpoint`, the run that the trainer holds) carries on until it has `epochs` epochs in all.
        """
        options = FitOptions(
            epochs=epochs,
            batch_size=self.batch_size if batch_size is None else batch_size,
            is_batch_size_given=batch_size is not None or "batch_size" not in self._settings.left_out,
            validation_split=validation_split,
            shuffle=shuffle,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            verbose=verbose,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            resume=resume,
            prefetch=prefetch,
            cache_frozen=cache_frozen,
        )
        if options.resume:
            check_conventions(self._conventions, first_look.conventions_of(self, x, y))
        self._note_conventions(x, y)
        data = first_look.open_settled(self, x, y, sample_weight, is_for_training=True, class_weight=class_weight)
        return fit(self, data, validation_data, class_weight, callbacks, options)

    def _note_conventions(self, x: Any, y: Any) -> None:
        check_agreement(self._conventions, x, y, in_file=self.model.conventions)
        self._adopt(self._conventions.updated(first_look.conventions_of(self, x, y)))

    def _adopt(self, conventions: Conventions) -> None:
        self._conventions, self._pixels.trained = conventions, conventions.input_range

    def stop(self) -> None:
        """Make `fit` write its checkpoint and return after the current step, with `history.interrupted` set.

        This only sets a flag, so a signal handler may call it. If no `fit` is running, it stops the next one.
        """
        self._stop_requested = True

    def evaluate(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, steps: int | None = None
    ) -> dict[str, float]:
        """The loss and the metrics over all the samples, or over `steps` batches."""
        check_agreement(self._conventions, x, y, in_file=self.model.conventions)
        data = first_look.open_settled(self, x, y, sample_weight, is_for_training=False)
        return evaluate(self, data, self.batch_size, None if steps is None else integer("steps", steps))

    def predict(self, x: Any) -> Any:
        """The model's output for each sample: an array, or a list of them if several outputs are trained."""
        check_agreement(self._conventions, x, in_file=self.model.conventions)
        samples = Samples(self._layout, self._layout.arrange_inputs(x))
        results: Arrays = []
        for batch in samples.in_order(self.batch_size):
            try:
                with self._guard.soon():
                    outputs = self._session.predict(batch.inputs)
            except DataError as problem:
                raise name_the_sample(self, batch, problem) from None
            results = results or [np.empty((len(samples), *each.shape[1:]), each.dtype) for each in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[batch.indices] = output
        return results[0] if len(results) == 1 else results

    def train_step(self, x: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Make one update from these samples, however many, and return the loss before it."""
        guard, session = self._guard, self._session
        if guard.waiters:
            guard.give_way()
        if session.repeatable and sample_weight is None:
            try:
                with guard.lock:
                    loss = session.train_again(x, y)
            except DataError as problem:
                raise name_the_sample(self, (*self._layout.batch(x, y), None), problem) from None
            if loss is not None:
                return loss
        inputs, targets, weights = self._training_batch(x, y, sample_weight)
        session = self._session
        try:
            with guard.lock:
                loss = self._train_batch(inputs, targets, weights, False)
                if self._calibration is not None:
                    self._calibration.offer(inputs, self._seed)
                elif weights is None and self._steps is session and self._layout.passes_unchecked(inputs, targets):
                    session.allow_repeats(len(inputs[0]))
        except DataError as problem:
            raise name_the_sample(self, (inputs, targets, weights, None), problem) from None
        return loss

    def _training_batch(self, x: Any, y: Any, sample_weight: Any) -> tuple[Arrays, Arrays, Weights]:
        if not self._are_losses_settled and y is not None:
            first_look.open_settled(self, x, y, sample_weight, is_for_training=True)
        if type(x) is not np.ndarray or type(y) is not np.ndarray:
            self._note_conventions(x, y)
        return self._layout.batch(x, y, sample_weight)

    def gradients(self, x: Any, y: Any = None, sample_weight: Any = None) -> dict[str, np.ndarray]:
        """The loss's gradient for each weight that trains, before any clipping. Nothing is updated."""
        inputs, targets, weights = self._training_batch(x, y, sample_weight)
        try:
            with self._guard.soon():
                sums = self._steps.sums.copy()
                try:
                    self._steps.accumulate(inputs, targets, weights)
                finally:
                    self._steps.sums[...] = sums
                if self._calibration is not None:
                    self._calibration.offer(inputs, self._seed)
                return {name: view.copy() for name, view in self._session.gradient_views.items()}
        except DataError as problem:
            raise name_the_sample(self, (inputs, targets, weights, None), problem) from None

    def apply_gradients(self, gradients: Mapping[str, Any]) -> None:
        """Make one update from a gradient for each weight that trains."""
        with self._guard.soon():
            assign(self._session.gradient_views, gradients, "gradient", complete=True, finite=False)
            self._session.update()

    def get_weights(self) -> dict[str, np.ndarray]:
        """A float32 copy of every weight, by name, laid out as in the file."""
        with self._guard.soon():
            return {name: view.copy() for name, view in self._session.weight_views.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replace any of the weights; if one does not fit, none is changed."""
        with self._guard.soon():
            assign(self._session.weight_views, weights, "weight")
            for name, average in self._session.state_views.get(AVERAGE, {}).items():
                if name in weights:  # or the old average would come back at the end of the next fit
                    average[...] = self._session.weight_views[name]
            self._weight_edits += not set(weights) <= set(self.trainable)

    def get_optimizer_state(self) -> dict[str, dict[str, np.ndarray]]:
        """A copy of the optimizer's slots, such as Adam's "m" and "v", each by weight name."""
        with self._guard.soon():
            slots = self._session.state_views
            return {slot: {name: view.copy() for name, view in views.items()} for slot, views in slots.items()}

    def set_optimizer_state(self, state: Mapping[str, Mapping[str, Any]]) -> None:
        """Replace any part of the optimizer's slots; set `step` too, which Adam's correction depends on."""
        if not isinstance(state, Mapping) or not all(isinstance(each, Mapping) for each in state.values()):
            raise OptionError("optimizer state is a dict by slot of dicts by weight name, as get_optimizer_state gives")
        with self._guard.soon():
            assign(flatten(self._session.state_views), flatten(state), "optimizer state")

    def export(
        self, path: PathLike, *, dtype: str | None = None, calibration: Any = None, training_metadata: bool = False
    ) -> None:
        """Write the trained model as .tflite or .circle, in the file's own types or as `dtype="float32"`.

        A quantized model's ranges are measured on `calibration`, or else on inputs that were kept from training.
        `training_metadata` adds circle+ metadata, which records the optimizer, loss, batch size and trained layers.
        """
        samples = None if calibration is None else Samples(self._layout, self._layout.arrange_inputs(calibration))
        with self._guard.soon():
            wanted = flag("training_metadata", training_metadata)
            export_trained(
                self.model,
                path,
                self._session.weight_views,
                self._calibration,
                samples,
                dtype=dtype,
                used=self._conventions_to_write(),
                training=self._settings.as_metadata(self.optimizer, self.learning_rate) if wanted else None,
            )

    def _conventions_to_write(self) -> Conventions:
        settings = self._settings
        losses = to_record(self.model, settings.losses, "loss" in settings.left_out and self.step > 0)
        return self._conventions.updated(Conventions(losses=losses))

    def save_checkpoint(self, path: PathLike) -> None:
        """Write everything that a later process needs in order to carry on with the same bits."""
        with self._guard.soon():
            checkpoints.save(self, path)

    def load_checkpoint(self, path: PathLike, *, weights_only: bool = False) -> None:
        """Take up a checkpoint; `weights_only` takes one that was made with another optimizer or `trainable`."""
        with self._guard.soon():
            checkpoints.load(self, path, flag("weights_only", weights_only))

    def warmup(self) -> None:
        """Compile, or load from the cache, every kernel that this trainer needs."""
        with self._guard.soon():
            self._session.warmup()
            if self._calibration is not None:
                self._calibration.warmup()

    def __repr__(self) -> str:
        count = sum(view.size for view in self._session.gradient_views.values())
        return f"<Trainer of {count:,} parameters, {type(self.optimizer).__name__}, at step {self.step}>"

    # Every batch passes through one of the next two methods, and every epoch's figures through the third, with the
    # lock held. Training over several processes replaces `_steps`, so they must go through it.

    def _train_batch(self, inputs: Arrays, targets: Arrays, weights: Weights, from_front: bool) -> float:
        return self._steps.train(inputs, targets, weights, from_front)

    def _evaluate_batch(self, inputs: Arrays, targets: Arrays, weights: Weights, from_front: bool) -> float:
        return self._steps.evaluate(inputs, targets, weights, from_front=from_front)

    def _take_means(self) -> dict[str, float]:
        return self._steps.take_means()

    def _learned_arrays(self) -> dict[str, np.ndarray]:
        """Live views of all that training changes in the model itself."""
        weights = {name: self._session.weight_views[name] for name in self.trainable}
        return flatten({"weights": weights, "extra": self._session.extra_state})


def plan_memory(model: Any, **options: Any) -> MemoryPlan:
    """The `memory_plan` that `Trainer(model, **options)` would have, without allocating it."""
    settings = resolve(model, **options)
    return session.plan_memory(settings.model, **settings.session_options())
