"""What each rank of the test's job runs. `alike` scenarios take the class, so that a plain Trainer can run them too."""

import contextlib
import os
import pickle
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.onert import models
from tests.support.disks import files_limited_to

MODEL = models.cnn()
(X,), Y = models.data_for(ontrain.load(MODEL), 29)


def squared_mean(outputs, targets):
    """A loss that no sum over shards gives."""
    difference = (outputs - targets).mean(0)
    return float(difference @ difference), np.broadcast_to(2 * difference / len(outputs), outputs.shape)


def quantized_model():
    random, b = np.random.default_rng(0), ModelBuilder()
    x = b.input((1, 8, 8, 2), dtype="int8", quantization=(0.04, 0))
    for size, units in ((128, 8), (8, 4)):
        kernel = b.constant(random.integers(-99, 99, (units, size), np.int8), quantization=(0.004, 0))
        x = b.op("FULLY_CONNECTED", [x, kernel, None], (1, units), dtype="int8", quantization=(0.05, 0))
    return b.build(x)


def logits_model():
    """Class targets give it another loss than it starts with, and so a new session."""
    b, kernel = ModelBuilder(), np.random.default_rng(0).normal(0, 0.1, (4, 128)).astype(np.float32)
    return b.build(b.op("FULLY_CONNECTED", [b.input((1, 8, 8, 2)), kernel, None], (1, 4)))


# Trainer options, then those of fit. In batches of 7 the last holds one sample, so most ranks get none.
ALIKE = {
    "adam": ({}, {"validation_split": 0.25}),
    "weighted": ({"optimizer": ontrain.SGD(0.1, 0.9, global_clipnorm=0.3)}, {"class_weight": [1, 2, 3, 4]}),
    "summed": ({"loss": ontrain.MeanSquaredError(reduction="sum")}, {"validation_data": (X[:9], Y[:9])}),
    "frozen": ({"trainable": 1}, {"validation_split": 0.25}),
    "settled loss": ({"model": logits_model()}, {}),
    "function": ({"loss": squared_mean, "metrics": ["accuracy"]}, {}),
    "quantized": ({"model": quantized_model(), "quantization_aware": True, "optimizer": "sgd"}, {}),
}

PIECE_BYTES = 132  # less than a third of a whole batch's predictions, and no divisor of the gradient
GATHERING = {"loss": squared_mean, "batch_size": len(X), "learning_rate": 0.01}


def alike(kind, name):
    options, fit_options = ALIKE[name]
    trainer = kind(**{"model": MODEL, "batch_size": 7, **options})
    history = trainer.fit(X, Y, epochs=2, verbose=False, **fit_options)
    figures = history.history | {f"final {name}": value for name, value in trainer.evaluate(X, Y).items()}
    figures["step loss"] = trainer.train_step(X[:2], Y[:2])
    gradients = {f"gradient {name}": array for name, array in trainer.gradients(X[:5], Y[:5]).items()}
    return figures | gradients | trainer.parts.engine.learned_arrays()


class At(ontrain.Callback):
    def __init__(self, rank, step, action):
        self._when, self._action = (rank, step), action

    def on_train_batch_end(self, batch, logs):
        if (self.trainer.rank, self.trainer.step) == self._when:
            self._action()


def outcome(call):
    try:
        return call()
    except (ontrain.Error, ZeroDivisionError, KeyboardInterrupt) as problem:
        return f"{type(problem).__name__}: {problem}"


def in_pieces(mpi):
    """Gradients, weights, gathered predictions and a checkpoint, on a communicator that takes only small messages."""
    from ontrain.distributed import MPITrainer, _messages

    def checked(name, size):
        def method(self, *arguments):
            assert size(*arguments) <= PIECE_BYTES, f"{name} was given {size(*arguments)} bytes"
            return getattr(mpi.Intracomm, name)(self, *arguments)

        return method

    class Narrow(mpi.Intracomm):
        Allreduce = checked("Allreduce", lambda _, array, operation: array.nbytes)
        Bcast = checked("Bcast", lambda array, root: array.nbytes)
        bcast = checked("bcast", lambda value: len(pickle.dumps(value)))
        allgather = checked("allgather", lambda value: len(pickle.dumps(value)))

    comm = Narrow(mpi.COMM_WORLD.Dup())
    with mock.patch.object(_messages, "PIECE_BYTES", PIECE_BYTES):
        first, second = (MPITrainer(MODEL, comm=comm, **GATHERING) for _ in range(2))
        first.fit(X, Y, epochs=2, verbose=False, checkpoint="pieces.ckpt")
        second.load_checkpoint("pieces.ckpt")
    return second.get_weights()


def halve_kernels(trainer, factor=0.5):
    trainer.set_weights({name: factor * array for name, array in trainer.get_weights().items() if "kernel" in name})


# What each rank does to its trainer before a step, and the difference that is then named.
CHANGES = {
    "weights on one": (lambda trainer: trainer.rank or halve_kernels(trainer, 0), "weights"),
    "other weights": (lambda trainer: halve_kernels(trainer, 0.5 + trainer.rank / 100), "weights"),
    "own gradients": (
        lambda trainer: trainer.apply_gradients(ontrain.Trainer(MODEL).gradients(X[trainer.rank :], Y[trainer.rank :])),
        "weights",
    ),
    "state on one": (
        lambda trainer: trainer.rank or trainer.set_optimizer_state(trainer.get_optimizer_state()),
        "weights",
    ),
    "rate on one": (lambda trainer: trainer.rank or setattr(trainer, "learning_rate", 0.5), "learning rates"),
    "step on one": (lambda trainer: trainer.rank or setattr(trainer, "step", 9), "step numbers"),
}


def main():
    from mpi4py import MPI

    from ontrain.distributed import MPITrainer

    results = {"in pieces": in_pieces(MPI)}
    rank = MPI.COMM_WORLD.rank
    results |= {name: alike(MPITrainer, name) for name in ALIKE}
    os.mkdir(str(rank))
    os.chdir(str(rank))  # as if on machines that share no disk
    tempfile.tempdir = tempfile.mkdtemp(dir=Path.cwd().parent)

    def fresh(**options):
        return MPITrainer(MODEL, batch_size=7, **options)

    trainer = fresh()
    results["threads"] = trainer.parts.engine.session.plan.threads
    history = trainer.fit(X, Y, epochs=2, checkpoint="a.ckpt", callbacks=[At(2, 3, trainer.stop)], verbose=False)
    results["stopped"] = history.interrupted, trainer.step
    trainer, copies = fresh(), []
    callbacks = [ontrain.HistoryLogger("h.csv"), lambda *_: copies.extend(os.listdir(tempfile.tempdir))]
    history = trainer.fit(X, Y, epochs=2, checkpoint="a.ckpt", resume=True, callbacks=callbacks)
    results["temporary files in fit"] = copies
    trainer.export("out.circle")
    results["resumed"] = history.history | trainer.get_weights()
    trainer = fresh()
    trainer.load_checkpoint("a.ckpt")
    results["loaded"] = trainer.step
    with files_limited_to(100) if rank == 2 else contextlib.nullcontext():
        results["no room"] = outcome(lambda: trainer.load_checkpoint("a.ckpt"))
    results["missing"] = outcome(lambda: trainer.load_checkpoint("missing.ckpt"))

    for name, action in [("raised", lambda: 1 / 0), ("interrupted", lambda: signal.raise_signal(signal.SIGINT))]:
        trainer = fresh()
        options = {"checkpoint": f"{name}.ckpt", "checkpoint_every": 2, "callbacks": At(1, 3, action), "verbose": False}
        results[name] = outcome(lambda: trainer.fit(X, Y, **options)), trainer.step  # noqa: B023

    trainer, spoilt = fresh(), X[:6].copy()
    spoilt[5, 0, 0, 0] = np.nan
    results["bad sample"] = outcome(lambda: trainer.train_step(spoilt, Y[:6])), trainer.step
    results["other data"] = outcome(lambda: trainer.train_step(X[rank::3][:6], Y[rank::3][:6])), trainer.step
    results["other call"] = outcome(lambda: (trainer.evaluate if rank else trainer.train_step)(X[:6], Y[:6]))
    results["other seed"] = outcome(lambda: fresh(seed=rank))
    results["diverged"] = outcome(lambda: fresh(optimizer=ontrain.SGD(1e30)).fit(X, Y, verbose=False))
    for name, (change, _) in CHANGES.items():
        change(changed := fresh())
        results[name] = outcome(lambda: changed.train_step(X[:6], Y[:6]))
    halve_kernels(changed := fresh())
    results["same change"] = changed.train_step(X[:6], Y[:6])
    early = MPITrainer(logits_model(), batch_size=7)
    early.stop()
    results["stopped beforehand"] = early.fit(X, Y, verbose=False).interrupted, type(*early.loss.values()).__name__
    results["own communicator"] = MPITrainer(MODEL, comm=MPI.COMM_SELF).ranks, trainer.ranks
    results["after failures"] = trainer.train_step(X[:6], Y[:6])
    if rank != 1:
        results["left"] = outcome(lambda: trainer.train_step(X[:6], Y[:6]))
    Path("results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    main()
