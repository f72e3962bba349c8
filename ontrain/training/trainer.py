"""The Trainer: the public front of training."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ontrain._files import PathLike
from ontrain._options import flag, integer
from ontrain._startup import without_collections
from ontrain.backend.plan import MemoryPlan
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import Conventions
from ontrain.model.model import Model
from ontrain.training.default_losses import to_record
from ontrain.training.fit.history import History
from ontrain.training.fit.run_state import Runs
from ontrain.training.metrics import Metric
from ontrain.training.optimizers import LearningRate, Optimizer
from ontrain.training.parts import evaluation
from ontrain.training.parts.aside import Aside
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.intake import Intake
from ontrain.training.parts.rate_source import RateSource
from ontrain.training.parts.state_arrays import assign, flatten
from ontrain.training.settings import resolve
from ontrain.training.step import planning

_LAST_STEP_TO_SET = 2**53  # no run gets from here to the last step that a checkpoint can hold


class Parts(NamedTuple):
    """`trainer.parts`: where the package's own adapters, commands and tools extend a trainer. It is not public API."""

    engine: Engine  # takes batches through the session
    intake: Intake  # makes samples of what the caller gave
    rate: RateSource  # knows where the learning rate comes from
    runs: Runs  # keeps what outlasts a call of `fit`


class Trainer:
    """Trains a model file.

    `model` is a `Model`, or anything that `load` takes. `loss` is a name, a loss object, a function
    `(outputs, targets) -> (value, gradients)`, or a dict of those by output name, which also chooses the outputs.
    `learning_rate` replaces the optimizer's own. What is left out comes from the file's circle+ metadata, or else
    from the model and the data. Every method may be called from any thread.
    """

    @without_collections()
    def __init__(
        self,
        model: Any,
        *,
        loss: Any = None,
        loss_weights: Mapping[str, float] | Sequence[float] | None = None,
        optimizer: str | Optimizer | None = None,
        learning_rate: LearningRate | None = None,
        batch_size: int | None = None,
        metrics: Sequence[str | Metric | Callable[..., Any]] | None = None,
        trainable: str | int | Sequence[str] | None = None,
        layer_rates: Mapping[str, float] | None = None,
        seed: int = 0,
        threads: int | None = None,
        parallel: str = "auto",
        memory_budget: int | str | None = None,
        planner: str | None = None,
        quantization_aware: bool = False,
        keep_zeros: bool = True,
    ) -> None:
        settings = resolve(
            model,
            loss=loss,
            loss_weights=loss_weights,
            optimizer=optimizer,
            learning_rate=learning_rate,
            batch_size=batch_size,
            metrics=metrics,
            trainable=trainable,
            layer_rates=layer_rates,
            seed=seed,
            threads=threads,
            parallel=parallel,
            memory_budget=memory_budget,
            planner=planner,
            quantization_aware=quantization_aware,
            keep_zeros=keep_zeros,
        )
        engine = Engine(settings)
        self._engine, self._intake, self._rate, self._runs = engine, Intake(engine), RateSource(engine), Runs()
        self._aside = Aside(engine)

    @property
    def parts(self) -> Parts:
        """Not public API. Callbacks rely on it, so a subclass can neither assign nor redefine it."""
        return Parts(self._engine, self._intake, self._rate, self._runs)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.parts is not Trainer.parts:
            raise TypeError(f"{cls.__name__} redefines `parts`, which a Trainer needs for itself: choose another name")

    @property
    def model(self) -> Model:
        """The model as it was loaded; the trained weights live in the trainer."""
        return self._engine.settings.model

    @property
    def loss(self) -> dict[str, Any]:
        """The loss of each output that is trained, by the output's name."""
        return {self.model.outputs[position].name: loss for position, loss in self._engine.settings.losses.items()}

    @property
    def optimizer(self) -> Optimizer:
        return self._engine.session.optimizer

    @property
    def batch_size(self) -> int:
        return self._engine.settings.batch_size

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names of the weights that train. Assign what the constructor takes, and the optimizer starts afresh."""
        return self._engine.settings.trainable

    @trainable.setter
    def trainable(self, trainable: str | int | Sequence[str] | None) -> None:
        with self._engine.guard.soon():
            if self._engine.is_fitting:
                raise OptionError("trainable cannot change during fit: end the run, assign it, and call fit again")
            if self._engine.change_trainable(trainable):
                self._runs.latest = self._runs.latest.following()

    @property
    def memory_plan(self) -> MemoryPlan:
        """Where every tensor lives; `total_bytes` is all the tensor memory that the trainer holds."""
        return self._engine.session.memory_plan

    @property
    def step(self) -> int:
        """The number of updates so far. It can be set, to at most 2**53."""
        return self._engine.session.step

    @step.setter
    def step(self, step: int) -> None:
        if (step := integer("step", step, at_least=0)) > _LAST_STEP_TO_SET:
            raise OptionError(f"step must be at most 2**53, not {step}")
        with self._engine.guard.soon():
            self._engine.session.step = step

    @property
    def learning_rate(self) -> float:
        """The rate of the next update. Assign a number, or a function of the step."""
        return self.optimizer.learning_rate_at(self.step)

    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None:
        with self._engine.guard.soon():
            self._rate.give(rate)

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
        mixup: float = 0.0,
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
        `checkpoint`, the run that the trainer holds) carries on until it has `epochs` epochs in all. `mixup` blends
        pairs of samples, in shares that are drawn from Beta(mixup, mixup).
        """
        from ontrain.training import jobs

        arguments = jobs.FitArguments(
            epochs=epochs,
            batch_size=self.batch_size if batch_size is None else batch_size,
            is_batch_size_given=batch_size is not None or "batch_size" not in self._engine.settings.left_out,
            validation_split=validation_split,
            validation_data=validation_data,
            shuffle=shuffle,
            class_weight=class_weight,
            mixup=mixup,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            callbacks=callbacks,
            verbose=verbose,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            resume=resume,
            prefetch=prefetch,
            cache_frozen=cache_frozen,
        )
        conventions = self._intake.conventions
        if arguments.resume:
            jobs.check_conventions(conventions.current, conventions.found_on(x, y))
        conventions.note(x, y)
        samples = self._intake.samples(x, y, sample_weight, class_weight, for_training=True)
        return jobs.fit(self, self._engine, self._intake, self._rate, self._runs, samples, arguments)

    def stop(self) -> None:
        """Make `fit` write its checkpoint and return after the current step, with `history.interrupted` set.

        This only sets a flag, so a signal handler may call it. If no `fit` is running, it stops the next one.
        """
        self._runs.request_stop()

    def evaluate(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, steps: int | None = None, by_class: bool = False
    ) -> dict[str, Any]:
        """The loss and the metrics over all the samples, or over `steps` batches.

        `by_class` adds "classes", each with its recall, precision and F1, and their "confusion_matrix".
        """
        if flag("by_class", by_class) and steps is not None:
            raise OptionError("by_class counts all the samples, so leave out steps")
        self._intake.conventions.check(x, y)
        samples = self._intake.samples(x, y, sample_weight, for_training=False)
        steps = None if steps is None else integer("steps", steps)
        figures: dict[str, Any] = evaluation.evaluate(self._engine, samples, self.batch_size, steps)
        if by_class:
            from ontrain.training import confusion

            conventions = self._intake.conventions
            names = conventions.found_on(x, y).labels or conventions.current.labels or self.model.labels
            counts = confusion.count(self._engine, samples, self.batch_size, names)
            figures |= {"classes": counts.by_class(), "confusion_matrix": counts.matrix}
        return figures

    def predict(self, x: Any, *, outputs: Any = None) -> Any:
        """The model's output for each sample: an array, or a list of them if several outputs are trained.

        `outputs` names inner tensors to give instead, as for `load`; a layer's is its `name` in `model.layers`.
        """
        self._intake.conventions.check(x)
        samples = self._intake.samples_without_targets(x)
        if outputs is None:
            results = evaluation.predict(self._engine, samples)
        else:
            with self._engine.guard.soon():
                results = self._aside.inner_values(samples, outputs)
        return results[0] if len(results) == 1 else results

    def train_step(self, x: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Make one update from these samples, however many, and return the loss before it."""
        engine = self._engine
        guard = engine.guard
        if guard.waiters:
            guard.give_way()
        if sample_weight is None:  # each call of Python counts in a tiny step
            try:
                with guard.lock:
                    loss = engine.session.train_again(x, y)
            except DataError as problem:
                raise engine.naming_the_sample(self._intake.layout.batch(x, y), problem) from None
            if loss is not None:
                return loss
        batch = self._intake.batch(x, y, sample_weight)
        with guard.lock:
            loss = engine.train(batch)
            if engine.calibration is not None:
                engine.calibration.offer(batch.inputs, engine.seed)
            elif engine.steps is engine.session and self._intake.layout.passes_unchecked(batch):
                engine.session.allow_repeats(len(batch.inputs[0]), large_too=not self._intake.looks_at_values)
        return loss

    def gradients(self, x: Any, y: Any = None, sample_weight: Any = None) -> dict[str, np.ndarray]:
        """The loss's gradient for each weight that trains, before any clipping. Nothing is updated."""
        engine, batch = self._engine, self._intake.batch(x, y, sample_weight)
        with engine.guard.soon():
            gradients = engine.gradients(batch)
            if engine.calibration is not None:
                engine.calibration.offer(batch.inputs, engine.seed)
        return gradients

    def input_gradients(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """The loss's gradient for the input's real values, as the model runs outside training. Nothing is updated.

        With several inputs it is a list, which has None for an input of integers.
        """
        batch = self._intake.batch(x, y, sample_weight)
        with self._engine.guard.soon():
            gradients = self._aside.input_gradients(batch)
        return gradients[0] if len(gradients) == 1 else gradients

    def apply_gradients(self, gradients: Mapping[str, Any]) -> None:
        """Make one update from a gradient for each weight that trains."""
        with self._engine.guard.soon():
            assign(self._engine.session.gradient_views, gradients, "gradient", complete=True, finite=False)
            self._engine.session.update()

    def get_weights(self) -> dict[str, np.ndarray]:
        """A float32 copy of every weight, by name, laid out as in the file."""
        with self._engine.guard.soon():
            return {name: view.copy() for name, view in self._engine.session.weight_views.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replace any of the weights; if one does not fit, none is changed."""
        with self._engine.guard.soon():
            self._engine.set_weights(weights)

    def get_optimizer_state(self) -> dict[str, dict[str, np.ndarray]]:
        """A copy of the optimizer's slots, such as Adam's "m" and "v", each by weight name."""
        with self._engine.guard.soon():
            slots = self._engine.session.state_views
            return {slot: {name: view.copy() for name, view in views.items()} for slot, views in slots.items()}

    def set_optimizer_state(self, state: Mapping[str, Mapping[str, Any]]) -> None:
        """Replace any part of the optimizer's slots; set `step` too, which Adam's correction depends on."""
        if not isinstance(state, Mapping) or not all(isinstance(each, Mapping) for each in state.values()):
            raise OptionError("optimizer state is a dict by slot of dicts by weight name, as get_optimizer_state gives")
        with self._engine.guard.soon():
            assign(flatten(self._engine.session.state_views), flatten(state), "optimizer state")

    def export(
        self,
        path: PathLike,
        *,
        dtype: str | None = None,
        calibration: Any = None,
        training_metadata: bool = False,
        ends: str | None = None,
        integer_only: bool = False,
    ) -> None:
        """Write the trained model as .tflite, .circle or a C array, in the file's own types or in `dtype`.

        That is "float32", "float16", "dynamic", "int16x8" or "int8". With the last two, `ends` is the type of the
        inputs and outputs, and `integer_only` refuses an operator that would stay float. Ranges are measured on
        `calibration`; for a model that was quantized already, by default on inputs that were kept from training.
        `training_metadata` adds circle+ metadata, which records the optimizer, loss, batch size and trained layers.
        """
        from ontrain.training import jobs

        engine = self._engine
        samples = None if calibration is None else self._intake.samples_without_targets(calibration)
        with engine.guard.soon():
            settings, wanted = engine.settings, flag("training_metadata", training_metadata)
            losses = to_record(self.model, settings.losses, "loss" in settings.left_out and self.step > 0)
            jobs.write_trained(
                self.model,
                path,
                engine.for_export(),
                engine.calibration,
                samples,
                dtype=dtype,
                ends=ends,
                integer_only=flag("integer_only", integer_only),
                used=self._intake.conventions.current.updated(Conventions(losses=losses)),
                training=settings.as_metadata(self.optimizer, self.learning_rate) if wanted else None,
            )

    def save_checkpoint(self, path: PathLike) -> None:
        """Write everything that a later process needs in order to carry on with the same bits."""
        from ontrain.training import jobs

        with self._engine.guard.soon():
            jobs.save_checkpoint(path, self._engine, self._intake, self._rate, self._runs)

    def load_checkpoint(self, path: PathLike, *, weights_only: bool = False) -> None:
        """Take up a checkpoint; `weights_only` takes one that was made with another optimizer or `trainable`."""
        from ontrain.training import jobs

        with self._engine.guard.soon():
            weights_only = flag("weights_only", weights_only)
            jobs.load_checkpoint(path, self._engine, self._intake, self._rate, self._runs, weights_only)

    def save_adapter(self, path: PathLike) -> None:
        """Write only the adapters of a model `with_lora`: as a .npz, or to a .bin as LiteRT-LM's side file."""
        from ontrain.training import jobs

        with self._engine.guard.soon():
            jobs.save_adapter(self.model.lineage, path, self._engine.session.held_weights, self.trainable)

    def load_adapter(self, path: PathLike) -> None:
        """Take up the .npz that `save_adapter` wrote for the same targets, rank and alpha."""
        from ontrain.training import jobs

        self.set_weights(jobs.read_adapter(self.model.lineage, path))

    def warmup(self) -> None:
        """Compile, or load from the cache, every kernel that this trainer needs."""
        from ontrain.training import jobs

        with self._engine.guard.soon():
            self._engine.session.warmup()
            if self._engine.calibration is not None:
                jobs.warm_up_export(self.model, self._engine.for_export(), self.trainable)

    def __repr__(self) -> str:
        count = sum(view.size for view in self._engine.session.gradient_views.values())
        return f"<Trainer of {count:,} parameters, {type(self.optimizer).__name__}, at step {self.step}>"


def plan_memory(model: Any, **options: Any) -> MemoryPlan:
    """The `memory_plan` that `Trainer(model, **options)` would have, without allocating it."""
    settings = resolve(model, **options)
    return planning.plan_memory(settings.model, **settings.session_options())
