"""Two ranks against one process, where a step needs more of the whole batch than its gradient."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np

import ontrain
from tests.distributed import launching
from tests.model import test_from_scratch as scratch
from tests.training import test_divergence as diverging
from tests.training import test_pruning as pruning
from tests.training import test_void_labels as voids


def fitted(kind, model, x, y, **options):
    trainer = kind(model, batch_size=7, threads=1, learning_rate=0.01, **options)
    history = trainer.fit(x, y, epochs=2, validation_data=(x, y), verbose=False)
    return trainer.get_weights() | dict(history)


def failures(kind, loss):
    model = diverging.after_a_layer(lambda op, x: op("SQRT", x))
    trainer, good, found = kind(model, loss=loss, optimizer="sgd", threads=1), 1 + np.abs(diverging.X), []
    for rate, x in ((0.001, good), (0.001, np.concatenate([good[1:], -good[:1]])), (100, good), (100, good)):
        trainer.learning_rate = rate
        try:
            trainer.train_step(x, diverging.ZEROS)
        except ontrain.DivergenceError as problem:
            found.append((str(problem), problem.rate_can_help))
    return found


def outcomes(kind):
    optimizer = ontrain.AdamW(beta_2=0.5, amsgrad=True, clipvalue=0.05, use_ema=True, ema_momentum=0.5)
    gc.disable()
    dropped = weakref.ref(kind(voids.segmenter()))()
    gc.enable()
    return {
        "pruned": fitted(kind, pruning.model(pruning.PRUNED["2:4"]), pruning.X, pruning.Y, optimizer=optimizer),
        "ignored": fitted(kind, voids.segmenter(), voids.X, voids.MASKS, loss=voids.IGNORING),
        "from scratch": fitted(kind, scratch.everything(), scratch.PICTURES, scratch.Y, optimizer="sgd", metrics="auc"),
        "failures": [failures(kind, loss) for loss in ("mse", diverging.squared)],
        "is freed": dropped is None,
    }


def test_ranks_come_to_what_one_process_does(tmp_path):
    with launching.job(2, tmp_path, "-m", "tests.distributed.test_shared_steps") as process:
        status, _, errors = launching.finish(process)
    assert status == 0, errors
    alone = outcomes(ontrain.Trainer)
    for found in alone["failures"]:
        assert [("operator 1 (SQRT)" in message, helps) for message, helps in found] == [(True, False), (True, True)]
    for rank in range(2):
        shared = pickle.loads((tmp_path / str(rank)).read_bytes())
        assert (shared["failures"], shared["is freed"]) == (alone["failures"], True)
        np.testing.assert_equal(shared["pruned"]["0/kernel"] == 0, pruning.PRUNED["2:4"] == 0)
        for run in ("pruned", "ignored", "from scratch"):
            for name, wanted in alone[run].items():
                np.testing.assert_allclose(shared[run][name], wanted, rtol=1e-4, atol=1e-6, err_msg=f"{run} {name}")


if __name__ == "__main__":
    from mpi4py import MPI

    from ontrain.distributed import MPITrainer

    Path(str(MPI.COMM_WORLD.rank)).write_bytes(pickle.dumps(outcomes(MPITrainer)))
