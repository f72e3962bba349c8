"""What `ontrain compile` writes, as a C programmer meets it."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.cli import main
from ontrain.formats.builder import ModelBuilder
from ontrain.native import toolchain
from tests.support import litert
from tests.support.c_library import build_program, compile_into, example_batch, printed_losses
from tests.support.training_models import dense, mlp, two_inputs

# The example, with the C library's allocator behind functions that count. It fails if a trainer's call allocates.
COUNTING = """
#include <stdlib.h>
#include "trainer.h"
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static volatile int made;
void *malloc(size_t size) { return made++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return made++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return made++, __libc_realloc(old, size); }
static int before;
static int unless_it_allocated(int status) { return made == before ? status : -1; }
#define trainer_train_step(...) (before = made, unless_it_allocated(trainer_train_step(__VA_ARGS__)))
#define trainer_export(...) (before = made, unless_it_allocated(trainer_export(__VA_ARGS__)))
#include "example.c"
"""


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_example_trains_with_no_allocation_and_writes_a_model(tmp_path):
    compile_into(tmp_path, models.resnet8(), "--batch-size 4 --optimizer sgd")
    (tmp_path / "counting.c").write_text(COUNTING)
    command = [build_program(tmp_path, "counting.c"), "given.tflite", "trained.tflite"]
    losses = printed_losses(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True))
    python, (x, y) = ontrain.Trainer(models.resnet8(), batch_size=4, optimizer="sgd"), example_batch(4, (32, 32, 3), 10)
    assert losses == pytest.approx([python.train_step(x, y) for _ in range(10)], rel=1e-5)
    np.testing.assert_allclose(litert.run((tmp_path / "trained.tflite").read_bytes(), x), python.predict(x), atol=1e-5)
    assert (tmp_path / "libtrainer.so").stat().st_size < 10**6


@pytest.mark.skipif(not shutil.which("readelf"), reason="there are no binutils to read a library with")
def test_it_needs_only_the_c_library_and_shows_only_its_interface(library):
    needed = re.findall(r"NEEDED.*\[(.*)\.so", output_of("readelf", "-d", library / "libtrainer.so"))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libpthread"}
    shown = output_of("nm", "-D", "--defined-only", "-j", library / "libtrainer.so").split()
    functions = "open close message train_step evaluate predict set_learning_rate export arena_bytes state_bytes"
    assert set(shown) == {f"trainer_{name}" for name in [*functions.split(), "save_state", "load_state"]}


@pytest.mark.parametrize("flags", ["-std=c99 -pedantic", "-x c++"])
def test_two_models_live_in_one_program_of_c_or_cxx(flags, tmp_path):
    if "++" in flags and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    for name, model in (("model", mlp()), ("other", two_inputs())):
        compile_into(tmp_path, model, f"--name {name}")
        assert not re.search("trainer_|TRAINER", (tmp_path / f"{name}.h").read_text())
    source = (
        '#include "model.h"\n#include "other.h"\nint main(void) { return model_state_bytes() == other_state_bytes(); }'
    )
    (tmp_path / "both.c").write_text(source + "\n")
    subprocess.run([build_program(tmp_path, *flags.split(), "both.c", names=["model", "other"])], check=True)


def test_a_tensors_name_stays_in_its_comment(tmp_path):
    builder = ModelBuilder()
    x = builder.input((1, 4), "*/\n#error \u202e /* ??/")
    compile_into(tmp_path, builder.build(dense(builder, x, 4, 2, "$name\\", 1)))
    assert (tmp_path / "trainer.h").read_text().isascii()
    build_program(tmp_path, "-std=c99", "example.c")


def test_an_example_that_was_edited_is_kept(tmp_path):
    compile_into(tmp_path, mlp())
    compile_into(tmp_path, two_inputs())
    text = (tmp_path / "example.c").read_text()
    assert "input_1" in text
    (tmp_path / "example.c").write_text(edited := text.replace("STEPS 10", "STEPS 99"))
    compile_into(tmp_path, mlp())
    assert (tmp_path / "example.c").read_text() == edited


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        *((f"--name {name}", 2, "the name") for name in ("../x", "9", "a-b", "int", "class", "remove", "m")),
        ("--metrics accuracy", 2, "only the loss"),
        ("--learning-rate 1e9", 2, "at most 1000"),
        ("--epsilon 1e-40", 2, "epsilon"),
        ("--target riscv64-linux", 2, "aarch64-linux"),
        ("--memory-budget 100", 1, "smallest plan"),
        ("--new-head 2", 1, "is another model"),
    ],
)
def test_a_refused_command_writes_nothing(options, status, cause, tmp_path, capsys):
    (model := tmp_path / "trainer.tflite").write_bytes(mlp())
    assert main(["compile", str(model), "--output", str(tmp_path), *options.split()]) == status
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == mlp()


def test_with_no_compiler_the_remedy_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(toolchain, "zig", lambda: None)
    (model := tmp_path / "model.tflite").write_bytes(mlp())
    assert main(["compile", str(model), "--output", str(tmp_path)]) == 1
    assert "install gcc" in capsys.readouterr().err
