from ._flower import FlowerClient as FlowerClient
from ._mpi import MPITrainer as MPITrainer
from ._parameters import get_parameters as get_parameters
from ._parameters import set_parameters as set_parameters
