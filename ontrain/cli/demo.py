"""ontrain demo"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

import ontrain
from ontrain._extras import require
from ontrain.cli.arguments import check_destinations, count
from ontrain.cli.free_names import free_name
from ontrain.cli.terminal import Terminal

SUMMARY = "build a small MobileNetV2-style file, and train it on handwritten digits"
_BLOCKS = ((16, 1), (24, 2), (24, 1))  # the channels and the stride of each inverted residual block
_EXPANSION = 4
_BATCH = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="the trained file (default: digits.tflite, numbered if that exists)")
    add("--epochs", type=count, default=15, metavar="N", help="passes over the data (default: 15)")
    add("--seed", type=int, default=0, metavar="N", help="for the first weights, the split and shuffling (default: 0)")
    add("--save-data", metavar="FILE", help="also write the digits as a .npz, to try the other commands on")


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    import numpy as np

    from ontrain._files import atomic_write
    from ontrain._options import integer

    args.output = args.output or free_name(Path("digits.tflite"))
    check_destinations([args.output, args.save_data])
    random = np.random.default_rng(integer("--seed", args.seed, at_least=0))
    digits = require("sklearn.datasets", "demo", "The demo").load_digits()
    x, y = (digits.images[..., None] / 8 - 1).astype(np.float32), digits.target
    held_out, training = np.split(random.permutation(len(x)), [len(x) // 5])
    if args.save_data:
        with atomic_write(args.save_data) as file:
            np.savez(file, x_train=x[training], y_train=y[training], x_test=x[held_out], y_test=y[held_out])

    model = ontrain.load(_build_model(random))
    terminal.note(f"built a MobileNetV2-style file with random weights: {model.summary()}")
    terminal.note(f"training on {len(training):,} of scikit-learn's handwritten digits; {len(held_out)} are held out")
    steps_per_epoch = math.ceil(len(training) / _BATCH)
    rate = ontrain.CosineDecay(0.005, args.epochs * steps_per_epoch, warmup_steps=steps_per_epoch)
    trainer = ontrain.Trainer(model, optimizer=ontrain.Adam(rate), batch_size=_BATCH, seed=args.seed)
    progress = [] if terminal.quiet else [ontrain.Progress(terminal.stream)]
    history = trainer.fit(x[training], y[training], epochs=args.epochs, callbacks=progress, verbose=False)
    trainer.export(args.output)

    accuracy = ontrain.Trainer(args.output, trainable="none").evaluate(x[held_out], y[held_out])["accuracy"]
    terminal.say(f"wrote {args.output}")
    terminal.say(f"held-out accuracy: {accuracy:.1%}")
    return {"accuracy": accuracy, "held_out": len(held_out), "output": args.output, "history": history.history}


def _build_model(random: Any) -> bytes:
    import numpy as np

    from ontrain.formats.builder import ModelBuilder

    builder = ModelBuilder()

    def layer(kind: str, source: int, kernel: tuple[int, ...], shape: tuple[int, ...], **options: Any) -> int:
        inputs_per_output = math.prod(kernel) // shape[-1]
        gain = 2 if "fused_activation_function" in options else 1  # He's, since there is no batch norm
        weights = random.normal(0, math.sqrt(gain / inputs_per_output), kernel)
        return builder.op(kind, [source, weights, np.zeros(shape[-1])], shape, **options)

    relu6 = {"padding": "SAME", "fused_activation_function": "RELU6"}
    side, channels = 8, 16
    x = layer("CONV_2D", builder.input((1, 8, 8, 1), "image"), (channels, 3, 3, 1), (1, side, side, channels), **relu6)
    for out, stride in _BLOCKS:
        wide = channels * _EXPANSION
        h = layer("CONV_2D", x, (wide, 1, 1, channels), (1, side, side, wide), **relu6)
        side //= stride
        h = layer(
            "DEPTHWISE_CONV_2D", h, (1, 3, 3, wide), (1, side, side, wide), stride_h=stride, stride_w=stride, **relu6
        )
        h = layer("CONV_2D", h, (out, 1, 1, wide), (1, side, side, out), padding="SAME")
        x = builder.op("ADD", [x, h], (1, side, side, out)) if (out, stride) == (channels, 1) else h
        channels = out
    x = layer("CONV_2D", x, (128, 1, 1, channels), (1, side, side, 128), **relu6)
    x = builder.op("MEAN", [x, np.array([1, 2], np.int32)], (1, 128))
    logits = layer("FULLY_CONNECTED", x, (10, 128), (1, 10))
    return builder.build(builder.op("SOFTMAX", [logits], (1, 10), name="digit"))
