"""From a trainer's settings to the files of a C library."""

import math
import re
from dataclasses import replace

from ontrain._startup import frozen
from ontrain.errors import OptionError
from ontrain.kernels.machine import loading
from ontrain.kernels.target import HOST, Target
from ontrain.native import definitions, interface, toolchain
from ontrain.native.model_files import model_files
from ontrain.native.ports import ports_of
from ontrain.native.tables import DATA_FILE, Tables
from ontrain.training.fit.checkpoints.saving import describe
from ontrain.training.parts.engine import Engine
from ontrain.training.settings import Settings

_USUAL_THREADS = 4  # of another machine, whose cores are not known


@frozen
class Library:
    files: dict[str, bytes]  # by name: the library, its header, an example, and perhaps a model
    model_file: str | None  # the one among them to open, if the user's own will not do
    summary: list[str]
    can_export: bool
    threads: int
    arena_bytes: int  # a few hundred less than the library asks for


def file_names(name: str, settings: Settings) -> list[str]:
    """Of the library, the header, the example, and a model if one is needed."""
    interface.check_name(name)
    return [f"lib{name}.so", f"{name}.h", "example.c", f"{name}.{settings.model.source.format}"]


def build(settings: Settings, name: str, target: Target, is_users_file: bool = True) -> Library:
    """The losses must be built in. Unless `is_users_file`, nobody has the model's file yet, as after a new head."""
    library, header, example, model_file = file_names(name, settings)
    compiler, engine = toolchain.find_compiler(target), _engine(settings, target)
    model, plan = settings.model, engine.session.plan
    ports, known = ports_of(model, plan), model_files(model, engine.session.learning)
    known = known if is_users_file else known[-1:]
    needs_model, can_export = len(known) > 1 or not is_users_file, bool(known[-1].patches or not settings.trainable)
    tables = Tables(engine, ports, known)
    sizes = {"BATCH_SIZE": settings.batch_size, "SAMPLE_MULTIPLE": plan.unit, "THREAD_COUNT": tables.threads}
    facts = {**sizes, "HIGHEST_RATE": float(settings.optimizer.safe_rate), "CAN_EXPORT": can_export}
    summary = _summary(settings, model_file if needs_model else None)
    files = {
        header: interface.header(name, target, ports, facts, summary).encode(),
        example: interface.example(name, ports).encode(),
    }
    if not toolchain.compiles(compiler, files, example) and toolchain.compiles(compiler, {example: b"int n;"}, example):
        raise interface.name_is_taken(name)

    codes = loading.machine_code([*definitions.drivers(target).values(), *tables.kernels])
    sources = {f"{entry.symbol}.o": code.object_file for entry, code in codes.items()}
    sources["plan.h"] = definitions.plan_header(name, target, sizes).encode()
    sources |= {"plan.c": tables.source.encode(), DATA_FILE: bytes(tables.data)}
    exported = re.findall(rf"(?m)^\w[\w *]*\b({name}_\w+)\(", files[header].decode())
    files = {library: toolchain.shared_library(compiler, sources, library, exported), **files}
    if needs_model:
        files[model_file] = bytes(known[-1].data)
    return Library(files, model_file if needs_model else None, summary, can_export, tables.threads, tables.arena_bytes)


def _engine(settings: Settings, target: Target) -> Engine:
    optimizer = settings.optimizer
    if (settings.metrics or settings.python_metrics) and "metrics" not in settings.left_out:
        raise OptionError("the C library reports only the loss, so it takes no metrics")
    if optimizer.loses_epsilon:
        raise OptionError("the optimizer's epsilon is too small for float32")
    if optimizer.learning_rate_at(0) > optimizer.safe_rate:
        raise OptionError(f"the C library takes a learning rate of at most {optimizer.safe_rate:g} with this optimizer")
    threads = settings.threads or (None if target.tuning == HOST else _USUAL_THREADS)
    return Engine(replace(settings, metrics=(), threads=threads), target)


def _summary(settings: Settings, model_file: str | None) -> list[str]:
    optimizer, sizes = settings.optimizer, {each.name: each.shape for each in settings.model.network.weights}
    count = sum(math.prod(sizes[name]) for name in settings.trainable)
    return [
        f"Loss: {', '.join(type(loss).__name__ for loss in settings.losses.values())}.",
        f"Optimizer: {type(optimizer).__name__}({describe(optimizer)}), on {count:,} parameters.",
        *[f"Open {model_file}, which was written with this library."] * bool(model_file),
    ]
