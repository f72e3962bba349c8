"""Tasks that a launcher started, told by made-up environments."""

import os
import re
import subprocess
import sys

import pytest

from ontrain._files import claimed
from ontrain.cli import main
from ontrain.distributed._launchers import launch_of_several
from tests.distributed import launching
from tests.distributed.test_mpi_command import CALL, prepare

STEP = "SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4"
ENVIRONMENTS = {
    "": None,
    f"{STEP} SLURM_PROCID=0": "srun",
    f"{STEP} SLURM_PROCID=3 PMI_SIZE=4": "srun",
    f"{STEP} SLURM_PROCID=0 PMIX_RANK=0": "srun",
    "SLURM_NTASKS=4 SLURM_PROCID=2": "srun",
    "SLURM_NTASKS=4 SLURM_PROCID=0": None,  # a batch script
    "SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0": None,  # srun -n 1
    f"{STEP} SLURM_PROCID=0 SLURM_PTY_PORT=4000": None,  # an interactive shell
    f"{STEP} SLURM_PROCID=1 SLURM_PTY_PORT=4000": "srun",
    f"{STEP} SLURM_PROCID=2 OMPI_COMM_WORLD_SIZE=1": None,  # mpiexec -n 1, whose helpers run on every node
    f"{STEP} PMI_SIZE=4 MPI_LOCALNRANKS=1": "mpiexec",
    "SLURM_STEP_NUM_TASKS=1 OMPI_COMM_WORLD_SIZE=8": "Open MPI's mpiexec",
    "FLUX_JOB_SIZE=2": "flux run",
    "PMIX_RANK=1": "a PMIx launcher",
    "TORCHELASTIC_RUN_ID=a WORLD_SIZE=2": "torchrun",
    "WORLD_SIZE=2 PMI_SIZE= SLURM_STEP_NUM_TASKS=many": None,
}


def variables(text):
    return dict(each.split("=") for each in text.split())


@pytest.mark.parametrize("text", ENVIRONMENTS)
def test_the_launcher_is_told_from_the_environment(monkeypatch, text):
    monkeypatch.setattr(os, "environ", variables(text))
    launch = launch_of_several()
    assert (launch and launch.launcher) == ENVIRONMENTS[text]


ALONE = """
import os, sys, ontrain.cli
from mpi4py import MPI
from ontrain.distributed import MPITrainer
os.environ.update(SLURM_NTASKS="2", SLURM_STEP_NUM_TASKS="2", SLURM_PROCID="0")
print(ontrain.cli.main(sys.argv[1:]))
try:
    MPITrainer("m.circle")
except ontrain.Error as problem:
    print(problem)
print(MPITrainer("m.circle", comm=MPI.COMM_SELF).ranks)
os.environ["SLURM_STEP_NUM_TASKS"] = "1"
print(MPITrainer("m.circle").ranks)
"""


def test_a_task_that_mpi_sees_alone_is_refused_unless_it_is_meant_to_be(tmp_path):
    prepare(tmp_path)
    command = [sys.executable, "-c", ALONE, *CALL, "--output", "out.circle", "--mpi"]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | launching.LOCAL, capture_output=True, text=True)
    status, refusal, *ranks = run.stdout.splitlines()
    assert (status, ranks) == ("1", ["1", "1"]), run.stderr
    assert refusal.startswith("srun started") and "--mpi=" in refusal and refusal in run.stderr
    assert not (tmp_path / "out.circle").exists()


@pytest.mark.skipif(os.name != "posix", reason="file locks")
@pytest.mark.parametrize("option", ["--output", "--checkpoint"])
def test_tasks_without_mpi_may_not_share_a_file(tmp_path, monkeypatch, capsys, option):
    prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    before, call = os.listdir(), [*CALL, "--epochs", "1", option]
    with claimed(tmp_path / "theirs.circle"):  # as the other task does
        assert main([*call, "theirs.circle"]) == 1
        assert re.search("srun started .* into theirs.circle too: add --mpi", capsys.readouterr().err)
        assert main([*call, "ours.circle"]) == 0
    assert set(os.listdir()) == {*before, "ours.circle"}
