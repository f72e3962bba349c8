"""The API of `onert.experimental.train`, and onert's checkpoints. Use it as `from ontrain import onert as train`."""

from ontrain.onert import experimental as experimental
from ontrain.onert import losses, metrics, optimizer
from ontrain.onert._checkpoint import load_checkpoint, save_checkpoint
from ontrain.onert._info import TrainInfo as traininfo
from ontrain.onert._loader import DataLoader
from ontrain.onert._session import TrainSession as session

__all__ = ["DataLoader", "load_checkpoint", "losses", "metrics", "optimizer", "save_checkpoint", "session", "traininfo"]
