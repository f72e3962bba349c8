"""Writing the trained file, and saying what quantization cost."""

from __future__ import annotations

import argparse
from typing import Any

import ontrain
from ontrain.cli import trainer_options
from ontrain.cli.arguments import load_model, several
from ontrain.cli.terminal import Terminal

_MOST_TRAINING_SAMPLES = 1000


def add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the trained file").add_argument
    add("-o", "--output", metavar="FILE", help="a .tflite or .circle file, which may be MODEL itself")
    add("--dtype", choices=("float32",), help="write a float model (default: the file's own types)")
    add("--calibration", **several("FILE"), help="inputs to round and check a quantized file by (default: training's)")
    add("--circle-plus", action="store_true", help="record the optimizer, loss and batch size as circle+ metadata")


def rehearse(args: argparse.Namespace, trainer: ontrain.Trainer) -> None:
    """Whatever would stop the export shows now, and not after training."""
    from ontrain.formats.export import export_bytes, format_for

    model, target = trainer.model, format_for(trainer.model, args.output)
    if args.circle_plus and target != "circle":
        raise ontrain.OptionError("--circle-plus needs an --output that ends in .circle")
    training = trainer._settings.as_metadata(trainer.optimizer, trainer.learning_rate) if args.circle_plus else None
    export_bytes(model, {}, format=target, dtype=args.dtype, training=training)


class Trial:
    """The trained float model's figures on held-out samples, or else on some of those it was trained on."""

    def __init__(
        self,
        args: argparse.Namespace,
        trainer: ontrain.Trainer,
        data: ontrain.Dataset,
        held_out: ontrain.Dataset | None,
    ) -> None:
        import numpy as np

        from ontrain.data.batches import Samples
        from ontrain.data.lazy import selected
        from ontrain.data.sources import as_list
        from ontrain.data.split import split

        multiple = trainer.model._samples_per_invocation
        if held_out is not None:
            data, rows = held_out, np.arange(len(held_out))
        elif args.validation_split:
            samples = Samples(trainer._layout, *trainer._layout.arrange(data.x, data.y))
            rows = split(samples, args.validation_split, args.seed, multiple)[1].rows
        else:
            count = max(min(len(data), _MOST_TRAINING_SAMPLES) // multiple, 1) * multiple
            rows = np.linspace(0, len(data) - 1, count).round().astype(np.int64)
        self._args, self._count = args, len(rows)
        self._part = "training" if held_out is None and not args.validation_split else "validation"
        self._data = [[selected(array, rows) for array in as_list(side)] for side in (data.x, data.y)]
        options = trainer_options.with_accuracy(
            trainer_options.trainer_arguments(args, trainer.model), trainer.model, data
        )
        self._options: dict[str, Any] = options | {"trainable": "none", "quantization_aware": True}
        self._trained = trainer.evaluate(*self._data)

    def compare(self, terminal: Terminal) -> dict[str, Any]:
        """Run the written file on the same samples, rounding wherever it is quantized."""
        from ontrain.training.history import describe

        args = self._args
        cut = None if args.new_head is not None else args.outputs  # a new head is the file's only output
        written = load_model(argparse.Namespace(model=args.output, outputs=cut, input_shape=args.input_shape))
        figures = ontrain.Trainer(written, **self._options).evaluate(*self._data)
        terminal.say(f"on {self._count:,} {self._part} samples:")
        terminal.say(f"  as trained     - {describe(self._trained)}")
        terminal.say(f"  quantized file - {describe(figures)}")
        return {"samples": self._count, "data": self._part, "trained": self._trained, **figures}
