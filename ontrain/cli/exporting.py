"""Writing the trained file, and saying what quantization cost."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import ontrain
from ontrain.cli import fit_options, trainer_options
from ontrain.cli.arguments import load_model, several
from ontrain.cli.terminal import Terminal

_MOST_TRAINING_SAMPLES = 1000


def add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the trained file").add_argument
    add_output(add)
    add_types(add)
    add("--calibration", **several("FILE"), help="inputs to round and check a quantized file by (default: training's)")
    add("--circle-plus", action="store_true", help="record the optimizer, loss and batch size as circle+ metadata")


def add_output(add: Callable[..., Any], required: bool = False) -> None:
    kinds = "a .tflite or .circle file, which may be MODEL; or a .cc, .c or .h array"
    add("-o", "--output", required=required, metavar="FILE", help=kinds)


def add_dtype(add: Callable[..., Any]) -> None:
    names = ("float32", "float16", "dynamic", "int16x8", "int8")
    add("--dtype", choices=names, help="the type of the written file (default: the model's own)")


def add_types(add: Callable[..., Any]) -> None:
    add_dtype(add)
    add(
        "--ends",
        choices=("float32", "int16", "int8", "uint8"),
        help="that of its inputs and outputs (default: its own)",
    )
    add("--integer-only", action="store_true", help="refuse an operator that has no integer form")


def types(args: argparse.Namespace) -> dict[str, Any]:
    """As `export` takes them."""
    return {"dtype": args.dtype, "ends": args.ends, "integer_only": args.integer_only}


def rehearse(args: argparse.Namespace, trainer: ontrain.Trainer) -> None:
    """Whatever would stop the export shows now, and not after training."""
    from ontrain.model.export import format_for
    from ontrain.training.exporting import rehearse

    model, target = trainer.model, format_for(trainer.model, args.output)
    if args.circle_plus and target != "circle":
        raise ontrain.OptionError("--circle-plus needs an --output that ends in .circle")
    settings = trainer.parts.engine.settings
    training = settings.as_metadata(trainer.optimizer, trainer.learning_rate) if args.circle_plus else None
    rehearse(model, args.output, training=training, **types(args))


class Trial:
    """The trained float model's figures on held-out samples, or else on some of those it was trained on."""

    def __init__(
        self,
        args: argparse.Namespace,
        trainer: ontrain.Trainer,
        data: ontrain.Dataset,
        held_out: ontrain.Dataset | None,
    ) -> None:
        self._args, self._data, self._is_held_out = args, data if held_out is None else held_out, held_out is not None
        self._part = "validation" if self._is_held_out or args.validation_split else "training"
        self._class_weight, self._seed = fit_options.class_weight(args, data), trainer.parts.engine.seed
        options = trainer_options.trainer_arguments(args, trainer.model, data)
        self._options: dict[str, Any] = trainer_options.with_accuracy(options, trainer.model, data)
        self._options |= {"loss": trainer.parts.engine.settings.losses, "trainable": "none", "quantization_aware": True}
        self._count, self._trained = self._measure(trainer)

    def _measure(self, trainer: ontrain.Trainer) -> tuple[int, dict[str, float]]:
        """As validation measures: with the samples' weights and without void labels, but with no class weights."""
        from ontrain.data.batching.samples import Samples
        from ontrain.data.batching.split import split
        from ontrain.data.lazy import spread
        from ontrain.training.parts.evaluation import evaluate

        data, multiple = self._data, trainer.model.network.samples_per_invocation
        samples = trainer.parts.intake.samples(
            data.x, data.y, data.sample_weight, self._class_weight, for_training=False
        )
        assert isinstance(samples, Samples)
        if self._part == "training":
            count = max(min(len(data), _MOST_TRAINING_SAMPLES) // multiple, 1) * multiple
            samples = samples.subset(spread(len(data), count))
        elif not self._is_held_out:
            samples = split(samples, self._args.validation_split, self._seed, multiple)[1]
        return len(samples), evaluate(trainer.parts.engine, samples, trainer.batch_size)

    def compare(self, terminal: Terminal) -> dict[str, Any]:
        """Run the written file on the same samples, rounding wherever it is quantized."""
        from ontrain.training.fit.history import describe

        args = self._args
        cut = None if args.new_head is not None else args.outputs  # a new head is the file's only output
        written = load_model(
            argparse.Namespace(**vars(args) | {"model": args.output, "outputs": cut})
        ).before_decisions()
        _, figures = self._measure(ontrain.Trainer(written, **self._options))
        terminal.say(f"on {self._count:,} {self._part} samples:")
        terminal.say(f"  as trained     - {describe(self._trained)}")
        terminal.say(f"  quantized file - {describe(figures)}")
        return {"samples": self._count, "data": self._part, "trained": self._trained, **figures}
