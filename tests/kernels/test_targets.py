"""The processor as a value, and planning without a compiler."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.kernels.arguments import Arguments, Double, DoublesOut, Hint, In, IntsIn, IntsOut, Static, Work
from ontrain.kernels.calls import patches, products
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.jit.compiler import kernel
from ontrain.kernels.jit.simd import LANES
from ontrain.kernels.target import host, named_target
from ontrain.training.step import planning
from tests.kernels.test_windows import check_convolution
from tests.support import processes
from tests.support.naive import window
from tests.support.rig import Rig, assert_close

SETTINGS = ("ONTRAIN_LANES", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX", "NUMBA_NUM_THREADS")


python = functools.partial(processes.python, without=SETTINGS)


@pytest.mark.parametrize(
    "statement",
    [
        "assert ontrain.load(path).layers",
        "import ontrain.cli; assert ontrain.cli.main(['inspect', path]) == 0",
        "assert ontrain.plan_memory(path, batch_size=4).total_bytes",
        "from ontrain import kernels; assert kernels.conv2d and kernels.depthwise_conv2d",
    ],
)
def test_no_compiler_is_imported(statement, tmp_path):
    (tmp_path / "model.tflite").write_bytes(models.resnet8())
    code = f"import sys, ontrain; path = sys.argv[1]; {statement}; print({{'numba', 'llvmlite'}} & set(sys.modules))"
    assert python(code, tmp_path / "model.tflite").splitlines()[-1] == "set()"


def test_a_program_that_only_takes_steps_loads_little_else(tmp_path):
    (tmp_path / "model.tflite").write_bytes(models.small_cnn())
    step = "ontrain.Trainer(sys.argv[1]).train_step(np.ones((2, 28, 28, 1), 'f4'), np.arange(2))"
    code = (
        f"import sys, numpy as np; before = set(sys.modules); import ontrain; {step}; print(*set(sys.modules) - before)"
    )
    python(code, tmp_path / "model.tflite")  # it may have to compile
    loaded = set(python(code, tmp_path / "model.tflite").split())
    large = {"hashlib", "tqdm", "numpy.ma", "numpy.random", "ontrain.formats.editor", "ontrain.training.jobs"}
    assert "ontrain.training.trainer" in loaded and not loaded & large


def test_importing_the_package_of_kernels_loads_none_of_them():
    assert python("import sys, ontrain.kernels; print('numpy' in sys.modules)") == "False\n"


COMPARE_WITH_NUMBA = """
import json
from ontrain.kernels.machine import cores
from ontrain.kernels.target import host
ours = [host().lanes, cores.most_threads()]
import numba
from numba.core.registry import cpu_target
features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
lanes = 16 if "+avx512f" in features else 8 if "+avx2" in features else 4
print(json.dumps([ours, [lanes, numba.config.NUMBA_NUM_THREADS]]))
"""


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_NUM_THREADS": "7"},
        {"NUMBA_ENABLE_AVX": "0", "NUMBA_NUM_THREADS": "many"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx,+avx2,-avx512f", "NUMBA_ENABLE_AVX": "1"},
    ],
    ids=str,
)
def test_the_host_is_what_numba_makes_of_it(settings):
    ours, numbas = json.loads(python(COMPARE_WITH_NUMBA, **settings))
    assert ours == numbas


def test_the_lanes_can_be_chosen(monkeypatch):
    registers = host().registers
    monkeypatch.setenv("ONTRAIN_LANES", "16")
    assert (host.__wrapped__().lanes, host.__wrapped__().registers) == (16, registers)
    monkeypatch.setenv("ONTRAIN_LANES", "5")
    with pytest.raises(ValueError, match="ONTRAIN_LANES is '5', but must be 4, 8 or 16"):
        host.__wrapped__()


def test_tiles_follow_the_target():
    small, large = (named_target("x86_64-linux", cpu) for cpu in ("x86-64", "x86-64-v4"))
    assert products.choose_tile(small, 240, 64) == (6, 2)
    assert products.choose_tile(large, 240, 64) == (6, 4)


def test_two_targets_plan_compile_and_run_in_one_process():
    for lanes in (4, 8, 4):
        rig = check_convolution(window(9, 7, 3, (3, 3), (2, 1)), 1, 19, 2, patches, replace(host(), lanes=lanes))
        assert {"im2col", "product"} < set(rig.kernels)


def test_whole_steps_for_two_targets_take_turns(monkeypatch):
    net = models.Net()
    data, trainers = net.build(net.dense(net.start(21), 19)), []
    for lanes in (4, 8):
        monkeypatch.setattr(planning, "host", lambda lanes=lanes: replace(host(), lanes=lanes))
        trainers.append(ontrain.Trainer(data, batch_size=5, loss="mse", threads=1))
        assert trainers[-1].parts.engine.session.plan.context.target.lanes == lanes
    x, y = (net.random.standard_normal((5, size), np.float32) for size in (21, 19))
    losses = np.array([[trainer.train_step(x, y) for trainer in trainers] for _ in range(3)])
    assert_close(losses[:, 0], losses[:, 1])
    assert losses[2, 0] < losses[0, 0]


class Sample(Arguments):
    given: IntsIn
    shown: IntsOut
    exact: DoublesOut
    value: Double
    ahead: Hint = None
    unset: In = None
    then: Epilogue
    factor: Static


@kernel
def show(s: Sample, work: Work) -> None:
    s.shown[0], s.shown[1], s.exact[0] = LANES, s.given[1] * s.factor, s.value


def sample(rig):
    given, shown = (rig.raw(np.array(values, np.int32)) for values in ([1, -7], [0, 0]))
    then = Epilogue(bias=rig.scratch((1,)))
    return Sample(given=given, shown=shown, exact=rig.raw(np.zeros(1)), value=0.1, ahead=given, then=then, factor=3)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_a_loop_sees_its_target_and_each_type_of_field(lanes):
    rig = Rig()
    rig.target, arguments = replace(host(), lanes=lanes), sample(rig)
    rig.call(show, arguments)
    assert (rig.cells(arguments.shown).tolist(), rig.cells(arguments.exact).tolist()) == ([lanes, -21], [0.1])


def test_pointers_tell_their_role_and_type():
    s = sample(Rig())
    assert list(s.typed_pointers()) == [
        ("in", np.int32, s.given),
        ("out", np.int32, s.shown),
        ("out", np.float64, s.exact),
        ("in", np.float32, s.then.bias),
    ]


SHOW_LANES = """
import sys
from dataclasses import replace
from ontrain.kernels.target import host
from ontrain.training.step import planning
from tests.kernels.test_targets import Rig, sample, show
for lanes in sys.argv[1:]:
    rig = Rig()
    rig.target, arguments = replace(host(), lanes=int(lanes)), sample(rig)
    rig.call(show, arguments)
    print(rig.cells(arguments.shown)[0])
"""


def test_variants_from_different_processes_are_not_linked_as_one(tmp_path):
    """Numba numbers functions in the order in which it meets them, so both of these were their process's first."""
    runs = [python(SHOW_LANES, *lanes, ONTRAIN_CACHE_DIR=str(tmp_path)).split() for lanes in ([4], [8], [4, 8])]
    assert runs == [["4"], ["8"], ["4", "8"]]
