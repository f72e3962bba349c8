"""What a launcher's environment tells a process of the others that were started with it, whatever MPI makes of them."""

import os
from typing import NamedTuple

_MPIEXEC_REMEDY = "start it with the mpiexec of the MPI that mpi4py uses, or build mpi4py for this launcher's MPI"
_SRUN_REMEDY = (
    "give srun an --mpi= that this MPI speaks (pmi2 or pmix; see srun --mpi=list), or start it with that MPI's own "
    "mpiexec inside the allocation"
)

# Innermost first: an mpiexec in an allocation starts its helpers with the scheduler, whose variables its ranks inherit.
_SIZES = {
    "OMPI_COMM_WORLD_SIZE": "Open MPI's mpiexec",
    "MV2_COMM_WORLD_SIZE": "MVAPICH's mpiexec",
    "PMI_SIZE": "mpiexec",
    "JSM_NAMESPACE_SIZE": "jsrun",
    "SLURM_STEP_NUM_TASKS": "srun",  # SLURM_NTASKS counts the whole allocation, also for a batch script's one process
    "FLUX_JOB_SIZE": "flux run",
}
# Where no size is told, at least the tasks after the first know that they are not alone.
_RANKS = {"SLURM_PROCID": "srun", "PALS_RANKID": "mpiexec", "ALPS_APP_PE": "aprun", "PMIX_RANK": "a PMIx launcher"}


class Launch(NamedTuple):
    launcher: str
    evidence: str  # the variable that says so

    @property
    def remedy(self) -> str:
        return _SRUN_REMEDY if self.launcher == "srun" else _MPIEXEC_REMEDY

    def __str__(self) -> str:
        return f"{self.launcher} started this process as one of several ({self.evidence}={os.environ[self.evidence]})"


def launch_of_several() -> Launch | None:
    """None if this process was started alone."""
    if "TORCHELASTIC_RUN_ID" in os.environ and _number("WORLD_SIZE") > 1:
        return Launch("torchrun", "WORLD_SIZE")
    for name, launcher in _SIZES.items():
        if size := _number(name):
            # srun --mpi=pmi2 sets PMI_SIZE too, but only MPICH's own launcher counts the local ranks.
            if name == "PMI_SIZE" and size == _number("SLURM_STEP_NUM_TASKS") and not _number("MPI_LOCALNRANKS"):
                launcher = "srun"
            # Of `srun --pty bash`, only the first task has the terminal, and the other shells end at once.
            is_shell = launcher == "srun" and "SLURM_PTY_PORT" in os.environ and not _number("SLURM_PROCID")
            return None if size == 1 or is_shell else Launch(launcher, name)
    return next((Launch(launcher, name) for name, launcher in _RANKS.items() if _number(name)), None)


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0
