"""ontrain train"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import math
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ontrain
from ontrain._startup import frozen
from ontrain.cli import data_options, exporting, fit_options, new_head, rewrites, task_options, trainer_options
from ontrain.cli.arguments import add_model, check_destinations, load_model
from ontrain.cli.rescue import keeping_the_work
from ontrain.cli.signals import Interrupted, on_signals
from ontrain.cli.terminal import Terminal

if TYPE_CHECKING:
    from ontrain.tasks.fine_tuning.task import Task

SUMMARY = "train a model file on your data, and write the trained file"


@frozen
class Job:
    """A model, with any new head, and data whose classes are numbered as its own."""

    model: ontrain.Model
    data: ontrain.Dataset
    validation: ontrain.Dataset | None
    calibration: Any
    loss: Any = None  # of a task that has its own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --inputs FILE [--targets FILE] --output FILE [options]"
    add_model(parser)
    add = data_options.add_data(parser).add_argument
    add("--flip", action="store_true", help="mirror half of the training images")
    add("--crop", nargs="?", type=float, const=0.8, metavar="SHARE", help="crop at random, to at least 0.8 of a side")
    add("--rotate", type=float, default=0, metavar="DEGREES", help="turn them at random, by up to so much")
    add("--colour", type=float, default=0, metavar="SHARE", help="vary their brightness and contrast, such as by 0.2")
    add("--vary", action="store_true", help="shift and scale the training sounds or logs, and add noise to sounds")
    task_options.add_task(parser)
    exporting.add_export(parser)
    parser.add_argument("--adapter", metavar="FILE", help="with --lora, write the adapters alone: a .npz, or a .bin")
    fit_options.add_fit(parser)
    trainer_options.add_training(parser)
    parser.add_argument("--mpi", action="store_true", help="share each batch among the processes that mpiexec starts")


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    if not args.mpi:
        check_call(args)
        return train(args, terminal)
    from ontrain.distributed.command import as_one_command

    with as_one_command(args) as is_first:
        if is_first:
            check_call(args)
        return train(args, terminal)


def train(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain._reporting import Report
    from ontrain.formats import c_array

    job = read_job(args, terminal.note)
    trainer = make_trainer(args, job)
    if args.output:
        exporting.rehearse(args, trainer)
    if args.adapter:
        from ontrain.model.adapting.adapter_files import adapter_bytes

        # Whatever would stop the file is raised before the training.
        adapter_bytes(job.model.lineage, args.adapter, trainer.parts.engine.session.held_weights, trainer.trainable)
    result = describe(trainer, job, terminal)
    with keeping_the_work(args, trainer):
        history = fit(args, trainer, job, terminal)
        if args.adapter and not getattr(trainer, "rank", 0):
            trainer.save_adapter(args.adapter)
            terminal.say(f"wrote {args.adapter}")
        if args.output:
            is_made_small = args.dtype not in (None, "float32") and job.calibration is None
            options = {"calibration": job.data.x if is_made_small else job.calibration, **exporting.types(args)}
            trainer.export(args.output, training_metadata=args.circle_plus, **options)
    rate = getattr(trainer.optimizer.learning_rate, "learning_rate", trainer.optimizer.learning_rate)
    result |= {
        "epochs": history.epochs,
        "steps": trainer.step,
        "learning_rate": rate,
        "history": history.history,
        "seconds": history.seconds,
        "stopped_early": history.stopped_early,
        "best_epoch": None if history.best_epoch is None else history.best_epoch + 1,
        "output": args.output,
    }
    if args.output:
        terminal.say(f"wrote {args.output}")
        is_rounded = args.dtype in ("int8", "int16x8") or (job.model.network.is_quantized and args.dtype is None)
        if is_rounded and not job.loss and Path(args.output).suffix.lower() not in c_array.SUFFIXES:
            with Report("the comparison of the written file").attempt():
                trial = exporting.Trial(args, trainer, job.data, job.validation)
                del trainer  # so that the two never hold their memory at once
                result["quantized"] = trial.compare(terminal)
    return result


def check_call(args: argparse.Namespace) -> None:
    """Everything that can be refused before a file is read."""
    if not (args.output or args.checkpoint or args.adapter):
        raise ontrain.OptionError("name the trained file with --output FILE")
    if args.keep is not None and args.new_head is None:
        raise ontrain.OptionError("--keep needs --new-head")
    for name in ("dtype", "ends", "integer_only", "calibration", "circle_plus"):
        if vars(args)[name] and not args.output:
            raise ontrain.OptionError(f"--{name.replace('_', '-')} needs --output")
    if args.calibration and args.dtype == "float32":
        raise ontrain.OptionError("--calibration is for a quantized file, and --dtype float32 writes a float one")
    fit_options.check(args)
    sources = [args.inputs, args.targets, args.validation_inputs, args.validation_targets, args.calibration]
    data_files = [path for paths in sources for path in paths or ()] + [args.labels, args.sample_weight]
    check_destinations([args.output], keep=data_files)
    check_destinations([args.checkpoint, args.adapter, *args.history], keep=[args.model, args.output, *data_files])


def read_job(args: argparse.Namespace, say: Callable[[str], None]) -> Job:
    from ontrain.data.readers.joining import read_data_files

    model = load_model(args).before_decisions()
    if sequences := task_options.read_sequences(args, model, args.inputs[0]):
        from ontrain.tasks.language.recipe import LOSS

        held = task_options.read_sequences(args, model, args.validation_inputs[0]) if args.validation_inputs else None
        return Job(rewrites.rewritten(args, model), sequences, held, None, LOSS)
    if task := task_options.read_task(args, model, args.inputs[0], args.new_head is not None, say):
        return _task_job(args, task, say)
    if args.vary:
        raise ontrain.OptionError("--vary is for sounds and logs; pictures take --flip, --crop and --colour")
    model.network.check_runnable()
    how = data_options.reading(args, model, ("train",))
    jitter = {name: vars(args)[name] for name in ("flip", "crop", "rotate", "colour")}
    varied = dataclasses.replace(how, pictures=dataclasses.replace(how.pictures, **jitter))
    if args.new_head is None:
        outputs, names = trainer_options.chosen_outputs(args, model), data_options.labels(args, model)
        data = data_options.read(args.inputs, args.targets, model, outputs, varied, args.sample_weight)
    else:
        ports = new_head.target_ports(args, model)
        data = data_options.read(args.inputs, args.targets, model, ports, varied, args.sample_weight)
        model, names = new_head.attach(args, model, data)
        outputs = trainer_options.chosen_outputs(args, model)
    data = data_options.match(data, names, outputs, model)

    how = data_options.after(how, data)
    validation = calibration = None
    if args.validation_inputs:
        held_out = dataclasses.replace(how, parts=("val", "valid", "validation", "test"))
        validation = data_options.read(args.validation_inputs, args.validation_targets, model, outputs, held_out)
        validation = data_options.match(validation, data.classes, outputs, model)
    if args.calibration:
        calibration = read_data_files(args.calibration, (), model.inputs, outputs, how).x
    return Job(rewrites.rewritten(args, model), data, validation, calibration)


def _task_job(args: argparse.Namespace, task: Task, say: Callable[[str], None]) -> Job:
    import numpy as np

    from ontrain.data.groups import in_first_groups
    from ontrain.data.jitter import Jitter
    from ontrain.tasks.fine_tuning.task import part

    jitter, validation = Jitter(args.flip, args.crop, colour=args.colour), task.validation
    if (jitter and not task.has_places) or (args.vary and task.variation(False)[0] is not True):
        raise ontrain.OptionError(f"that kind of augmentation does not apply to the task {task.name!r}")
    if args.new_head:
        raise ontrain.OptionError("the classes are the data's, so give --new-head no number")
    if args.validation_inputs:
        other = task_options.read_task(args, task.model, args.validation_inputs[0], False, say)
        if other is None or other.data.classes != task.data.classes:
            raise ontrain.DataError(f"{args.validation_inputs[0]} is not data of the same kind and classes")
        validation = other.data
    rows = np.arange(len(task.data))
    if args.validation_split and task.groups is not None and validation is None:
        # Whole recordings or speakers, since a split by sample would put overlapping windows on both sides.
        order = np.random.default_rng(args.seed).permutation(task.groups.max() + 1)
        is_held = in_first_groups(task.groups, order, args.validation_split * len(rows))
        rows, validation, args.validation_split = rows[~is_held], part(task.data, rows[is_held]), 0.0
    data = task.for_training(part(task.data, rows, args.vary or jitter))
    held = None if validation is None or args.validation_split else task.for_training(validation)
    return Job(rewrites.rewritten(args, task.model), data, held, None, task.loss(True) if task.has_places else None)


def make_trainer(args: argparse.Namespace, job: Job) -> ontrain.Trainer:
    options = trainer_options.trainer_arguments(args, job.model, job.data)
    if job.loss and not args.loss:
        options = {"loss": job.loss, "metrics": [], **options}
    else:
        options = trainer_options.with_accuracy(options, job.model, job.data)
    kind = ontrain.Trainer
    if args.mpi:
        from ontrain.distributed.command import CommandTrainer

        kind = CommandTrainer
    trainer = kind(job.model, **options)
    engine, intake, rate, runs = trainer.parts
    runs.required_options = fit_options.stated(args)
    intake.conventions.note(job.data.x, job.data.y)
    if args.calibration and engine.calibration is None and not args.dtype:
        raise ontrain.OptionError(f"--calibration is for a quantized file, and {args.model} is float32")
    rate.follow(
        functools.partial(fit_options.rate_schedule, args, samples=len(job.data), batch_size=trainer.batch_size)
    )
    if args.initial_weights:
        trainer.load_checkpoint(args.initial_weights, weights_only=True)
    weights = fit_options.class_weight(args, job.data)
    intake.samples(job.data.x, job.data.y, job.data.sample_weight, weights, for_training=True)  # settles the loss
    return trainer


def describe(trainer: ontrain.Trainer, job: Job, terminal: Terminal) -> dict[str, Any]:
    from ontrain.backend.strategy import mebibytes

    chosen = set(trainer.trainable)
    parameters = sum(math.prod(weight.shape) for weight in job.model.network.weights if weight.name in chosen)
    losses = ", ".join(type(loss).__name__ for loss in trainer.loss.values())
    memory = trainer.memory_plan.total_bytes
    terminal.note(
        f"training {parameters:,} parameters on {len(job.data):,} samples: {losses}, "
        f"{type(trainer.optimizer).__name__}, batch {trainer.batch_size}, {mebibytes(memory)} of tensors"
    )
    return {
        "samples": len(job.data),
        "classes": job.data.classes,
        "input_range": job.data.input_range,
        "trained_parameters": parameters,
        "memory_bytes": memory,
    }


def fit(args: argparse.Namespace, trainer: ontrain.Trainer, job: Job, terminal: Terminal) -> ontrain.History:
    """Train to the end, or until a signal, which ends the command once the checkpoint is written."""
    options = fit_options.fit_arguments(args, job.data)
    if not terminal.quiet:
        options["callbacks"].append(ontrain.Progress(terminal.stream))
    if job.validation is not None:
        options["validation_data"] = job.validation.x, job.validation.y
    with on_signals(trainer.stop) as received:
        history = trainer.fit(job.data.x, job.data.y, verbose=False, **options)
    if history.interrupted:
        advice = f"{args.checkpoint} is written; add --resume to carry on" if args.checkpoint else "nothing is written"
        number = received[0] if received else signal.SIGTERM  # with --mpi, another rank may have had the signal
        raise Interrupted(number, f"stopped at step {trainer.step}: {advice}")
    return history
