"""A C library that was compiled here, on emulated processors."""

import subprocess

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.kernels.target import X86_LEVELS, host, named_target
from ontrain.native.toolchain import find_compiler
from tests.support import board, litert
from tests.support.c_library import build_program, compile_into, example_batch, printed_losses
from tests.support.training_models import mlp

pytestmark = board.needs_board


def test_the_example_gives_pythons_losses_on_arm(tmp_path):
    compile_into(tmp_path, models.small_cnn(), f"--batch-size 8 --target aarch64-linux --cpu {board.CPU}")
    program = build_program(tmp_path, "example.c", compiler=find_compiler(named_target("aarch64-linux", None)))
    losses = printed_losses(board.run(program, "given.tflite", "trained.tflite", cwd=tmp_path))
    python, (x, y) = ontrain.Trainer(models.small_cnn(), batch_size=8), example_batch(8, (28, 28, 1), 10)
    assert losses == pytest.approx([python.train_step(x, y) for _ in range(10)], rel=1e-4)
    np.testing.assert_allclose(litert.run((tmp_path / "trained.tflite").read_bytes(), x), python.predict(x), atol=1e-4)


@pytest.mark.skipif(host().instructions not in X86_LEVELS[2:], reason="it takes a library with AVX2")
def test_a_processor_that_lacks_the_instructions_is_a_status(tmp_path):
    program = build_program(compile_into(tmp_path, mlp()), "example.c")
    command = [board.X86_EMULATOR, "-cpu", "Nehalem", program, "given.tflite"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 1 and "this processor lacks instructions" in ended.stderr
