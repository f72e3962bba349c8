"""One job of three real ranks runs every scenario; a plain Trainer gives the expected figures."""

import pickle
import re

import numpy as np
import pytest

import ontrain
from ontrain.kernels.machine.cores import default_threads
from tests.distributed import launching, scenarios
from tests.distributed.scenarios import MODEL, X, Y


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    with launching.job(3, folder, "-m", scenarios.__name__) as process:
        status, printed, errors = launching.finish(process)
    assert status == 0, errors
    return folder, printed, [pickle.loads((folder / f"{rank}/results.pickle").read_bytes()) for rank in range(3)]


@pytest.fixture
def ranks(job):
    return job[2]


def assert_close(found, wanted):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", scenarios.ALIKE)
def test_ranks_end_where_one_process_does(ranks, name):
    assert_close(ranks[0][name], scenarios.alike(ontrain.Trainer, name))
    for other in ranks[1:]:
        np.testing.assert_equal(other[name], ranks[0][name])


def test_messages_past_the_limit_go_in_pieces(ranks):
    trainer = ontrain.Trainer(MODEL, **scenarios.GATHERING)
    trainer.fit(X, Y, epochs=2, verbose=False)
    for results in ranks:
        assert_close(results["in pieces"], trainer.get_weights())


def test_a_checkpoints_copy_is_brief_and_its_failure_named(ranks):
    for results in ranks:
        assert results["temporary files in fit"] == []
        assert re.match("WriteError: .*a copy of 'a.ckpt' to a temporary file in .*File too large", results["no room"])


def test_one_rank_stops_all_and_the_run_resumes(ranks):
    trainer = ontrain.Trainer(MODEL, batch_size=7)
    wanted = trainer.fit(X, Y, epochs=2, verbose=False).history | trainer.get_weights()
    for results in ranks:
        assert results["stopped"] == (True, 4)
        assert_close(results["resumed"], wanted)
        assert results["loaded"] == 10


def test_a_stop_outlasts_the_settling_of_the_loss(ranks):
    for interrupted, loss in (results["stopped beforehand"] for results in ranks):
        assert interrupted and loss.endswith("Crossentropy")


def test_only_the_first_rank_prints_and_writes(job):
    folder, printed, _ = job
    assert [line[:9] for line in printed.splitlines()] == ["Epoch 1/2", "Epoch 2/2"]
    assert {"a.ckpt", "h.csv", "out.circle"} < {path.name for path in (folder / "0").iterdir()}
    assert [path.name for path in folder.glob("[12]/*")] == ["results.pickle"] * 2


def test_an_exception_on_one_rank_ends_all_with_a_whole_checkpoint(job):
    folder, _, ranks = job
    told = "Error: on rank 1: ZeroDivisionError: division by zero"
    assert [each["raised"] for each in ranks] == [(told, 3), ("ZeroDivisionError: division by zero", 3), (told, 3)]
    assert all(each["interrupted"][0].startswith("KeyboardInterrupt") for each in ranks)
    for name, step in (("raised", 2), ("interrupted", 3)):
        trainer = ontrain.Trainer(MODEL)
        trainer.load_checkpoint(folder / f"0/{name}.ckpt")
        assert trainer.step == step


def test_every_rank_is_told_of_a_mistake_and_can_carry_on(ranks):
    for results in ranks:
        assert results["bad sample"][0].startswith("DataError: sample 5") and results["bad sample"][1] == 0
        assert "different batches" in results["other data"][0] and results["other data"][1] == 0
        assert "out of step" in results["other call"]
        assert "rank 1 was given another seed" in results["other seed"]
        assert results["diverged"].startswith("DivergenceError")
        assert results["missing"].startswith("CheckpointError") and "missing.ckpt" in results["missing"]
        assert results["after failures"] == pytest.approx(ontrain.Trainer(MODEL).train_step(X[:6], Y[:6]))


def test_a_change_must_be_made_on_every_rank(ranks):
    scenarios.halve_kernels(trainer := ontrain.Trainer(MODEL))
    wanted = trainer.train_step(X[:6], Y[:6])
    for results in ranks:
        assert results["same change"] == pytest.approx(wanted)
        for name, (_, difference) in scenarios.CHANGES.items():
            assert results[name].startswith(f"Error: the ranks have different {difference}"), name


def test_nobody_waits_for_a_rank_that_has_exited(ranks):
    assert all("rank 1 at 'exit'" in results["left"] for results in ranks[::2])


def test_ranks_divide_the_cores_and_take_any_communicator(ranks):
    assert [results["threads"] for results in ranks] == [max(default_threads() // 3, 1)] * 3
    assert [results["own communicator"] for results in ranks] == [(1, 3)] * 3
