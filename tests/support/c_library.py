"""A library that `ontrain compile` wrote, called through ctypes or from its own example."""

import ctypes
import re
import subprocess
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_void_p

import numpy as np

from ontrain.cli import main
from ontrain.kernels.target import host
from ontrain.native.statuses import STATUSES
from ontrain.native.toolchain import find_compiler

_SCORING = [c_void_p, c_void_p, c_void_p, c_int, POINTER(c_float)]
_PARAMETERS = {
    "open": [c_void_p, c_char_p, c_size_t, c_void_p, c_size_t],
    "train_step": _SCORING,
    "evaluate": _SCORING,
    "predict": _SCORING[:4],
    "set_learning_rate": [c_void_p, c_float],
    **{name: [c_void_p, c_void_p, c_size_t] for name in ("save_state", "load_state", "export")},
    "close": [c_void_p],
}


class Refused(Exception):
    """Its text is the status's name, and its message."""


def compile_into(folder, model, options=""):
    folder.mkdir(exist_ok=True)
    (folder / "given.tflite").write_bytes(model)
    assert main(["compile", str(folder / "given.tflite"), "--output", str(folder), "-q", *options.split()]) == 0
    return folder


def _pointers(arrays):
    arrays = arrays if isinstance(arrays, list) else [arrays]
    return (c_void_p * len(arrays))(*(None if each is None else each.ctypes.data for each in arrays))


class CTrainer:
    """Arrays are passed as they are, so they must have the header's types."""

    def __init__(self, folder, model=None, arena=None):
        self.library, self.handle = ctypes.CDLL(str(folder / "libtrainer.so")), c_void_p()
        self.library.trainer_message.restype = c_char_p
        self.library.trainer_arena_bytes.restype = self.library.trainer_state_bytes.restype = c_size_t
        self.model, self.arena = model or (folder / "given.tflite").read_bytes(), arena
        room = (None, 0) if arena is None else (arena.ctypes.data, arena.size)
        self.check("open", byref(self.handle), self.model, len(self.model), *room)

    def __del__(self):
        self.library.trainer_close(self.handle)

    def check(self, name, *arguments):
        function = getattr(self.library, f"trainer_{name}")
        function.argtypes = _PARAMETERS[name]
        if status := function(*arguments):
            raise Refused(f"{list(STATUSES)[status]}: {self.library.trainer_message(status).decode()}")

    def _score(self, name, x, y, samples):
        loss, first = c_float(), x[0] if isinstance(x, list) else x
        self.check(name, self.handle, _pointers(x), _pointers(y), len(first) if samples is None else samples, loss)
        return loss.value

    def train_step(self, x, y, samples=None):
        return self._score("train_step", x, y, samples)

    def evaluate(self, x, y):
        return self._score("evaluate", x, y, None)

    def predict(self, x, like):
        result = np.full_like(like, np.nan)
        self.check("predict", self.handle, _pointers(x), _pointers(result), len(result))
        return result

    def set_learning_rate(self, rate):
        self.check("set_learning_rate", self.handle, rate)

    def state(self, short_by=0):
        room = ctypes.create_string_buffer(self.library.trainer_state_bytes() - short_by)
        self.check("save_state", self.handle, room, len(room))
        return room.raw

    def load_state(self, state):
        self.check("load_state", self.handle, state, len(state))

    def export(self, model=None):
        copy = ctypes.create_string_buffer(model or self.model, len(model or self.model))
        self.check("export", self.handle, copy, len(copy))
        return copy.raw


def build_program(folder, *sources, compiler=None, names=("trainer",)):
    libraries = [f"-l{name}" for name in names]
    linking = ["-L.", *libraries, "-Wl,-rpath,$ORIGIN", "-o", "program"]
    subprocess.run(
        [*(compiler or find_compiler(host())), "-Wall", "-Wextra", "-Werror", *sources, *linking],
        cwd=folder,
        check=True,
    )
    return folder / "program"


def example_batch(samples, shape, classes):
    """What example.c makes up."""
    x = np.float32(np.arange(samples * np.prod(shape)) * 37 % 101) / np.float32(100)
    return x.reshape(samples, *shape), np.arange(samples) % classes


def printed_losses(ended):
    assert ended.returncode == 0, ended.stderr
    return [float(text) for text in re.findall(r"loss (\S+)", ended.stdout)]
