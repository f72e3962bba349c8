"""ontrain evaluate"""

from __future__ import annotations

import argparse
from typing import Any

import ontrain
from ontrain.cli import data_options, task_options, trainer_options
from ontrain.cli.arguments import add_model, check_destinations, load_model
from ontrain.cli.terminal import Terminal

SUMMARY = "measure a model file on your data, in all and class by class"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --inputs FILE [--targets FILE] [options]"
    add_model(parser)
    data_options.add_data(parser)
    task_options.add_task(parser)
    add = parser.add_argument_group("results").add_argument
    add("--confusion-matrix", "--plot", metavar="FILE", help="draw it into a .png, .svg or .pdf file")
    add("--no-rounding", action="store_true", help="run a quantized file in float32, without rounding activations")
    trainer_options.add_loss(parser)
    trainer_options.add_execution(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain.cli import confusion
    from ontrain.training.confusion import count
    from ontrain.training.fit.history import describe

    check_destinations([args.confusion_matrix], keep=[args.model, *args.inputs, *(args.targets or ())])
    if args.confusion_matrix:
        confusion.check_picture(args.confusion_matrix)
    model = load_model(args).before_decisions()
    if args.no_rounding and not model.network.is_quantized:
        raise ontrain.OptionError("--no-rounding needs a quantized model, and this one computes in float")
    rounds, execution = model.network.is_quantized and not args.no_rounding, trainer_options.execution_arguments(args)
    if sequences := task_options.read_sequences(args, model, args.inputs[0]):
        from ontrain.tasks.language.recipe import measured

        trainer_options.refuse_loss_options(args, "a language model")
        perplexity, accuracy = measured(model, sequences, quantization_aware=rounds, **execution)
        terminal.say(f"{len(sequences):,} examples - perplexity: {perplexity:.4g} - accuracy: {accuracy:.4f}")
        return {"samples": len(sequences), "perplexity": perplexity, "accuracy": accuracy}
    if task := task_options.read_task(args, model, args.inputs[0], False, terminal.note):
        trainer_options.refuse_loss_options(args, f"the task {task.name!r}")
        data, written = task.test or task.validation or task.data, task.model.reloaded(model.source.data)
        score, classes, _ = task.judge(task.deployed(written, rounds=rounds, **execution), data)
        terminal.say(f"{len(data):,} samples - {score}")
        show_classes(terminal, classes)
        return {**score.as_dict(), "classes": classes}
    model.network.check_runnable()
    how = data_options.reading(args, model, ("test", "val", "valid", "validation"))
    outputs = trainer_options.chosen_outputs(args, model)
    data = data_options.read(args.inputs, args.targets, model, outputs, how)
    data = data_options.match(data, data_options.labels(args, model), outputs, model)
    options = trainer_options.with_accuracy(trainer_options.trainer_arguments(args, model, data), model, data)
    trainer = ontrain.Trainer(model, **options, trainable="none", quantization_aware=rounds)
    figures = trainer.evaluate(data.x, data.y)  # first, since the targets may settle the loss
    has_classes = len(outputs) == 1 and confusion.applies(trainer, data, outputs[0])
    if args.confusion_matrix and not has_classes:
        raise ontrain.OptionError("a confusion matrix needs one output that picks one class")

    terminal.say(f"{len(data):,} samples - {describe(figures)}")
    result: dict[str, Any] = {"samples": len(data), **figures}
    if has_classes:
        samples = trainer.parts.intake.samples(data.x, data.y, None, for_training=False)
        counts = count(trainer.parts.engine, samples, trainer.batch_size, data.classes)
        result |= {"classes": counts.by_class(), "confusion_matrix": counts.matrix}
        show_classes(terminal, result["classes"])
        if args.confusion_matrix:
            confusion.plot(counts, args.confusion_matrix)
            terminal.note(f"wrote {args.confusion_matrix}")
    return result


def show_classes(terminal: Terminal, classes: list[dict[str, Any]]) -> None:
    from ontrain.tasks.fine_tuning.result import class_table

    titles, rows = class_table(classes)
    terminal.table(titles, rows, "rl".ljust(len(titles), "r"))
