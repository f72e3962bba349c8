"""A C program on the library of `ontrain compile`, beside the same steps from Python."""

import subprocess

import pytest

from bench.models import WORKLOADS
from bench.peers import RATE
from bench.race import warm_up
from bench.steps import random_batch, step_worker
from bench.worker import ROOT, Program
from ontrain.cli import main
from ontrain.kernels.target import host
from ontrain.native.toolchain import find_compiler


@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet8", "small_cnn"])
def test_c_beside_python(enter, model_file, tmp_path, name):
    path, workload = model_file(name), WORKLOADS[name]
    options = ["--batch-size", str(workload.batch), "--learning-rate", str(RATE)]
    assert main(["compile", str(path), "--output", str(tmp_path), *options]) == 0
    linking = ["-I.", "-L.", "-ltrainer", "-Wl,-rpath,$ORIGIN", "-o", "worker"]
    subprocess.run([*find_compiler(host()), "-O2", ROOT / "bench/c_worker.c", *linking], cwd=tmp_path, check=True)
    (x,), (y,) = random_batch(path, workload.batch, workload.loss)
    x.tofile(tmp_path / "x")
    y.argmax(-1).astype("int32").tofile(tmp_path / "y")
    warm_up(step_worker("ontrain", path, workload.batch, workload.loss))
    workers = [
        Program(tmp_path / "worker", path, tmp_path / "x", tmp_path / "y"),
        step_worker("ontrain", path, workload.batch, workload.loss),
    ]
    size = (tmp_path / "libtrainer.so").stat().st_size
    labels = [{"workload": name, "language": language, "library_bytes": size} for language in ("C", "Python")]
    c, python = enter("native", labels, workers, turns=15)
    assert c.first.result == pytest.approx(python.first.result, rel=1e-6)
