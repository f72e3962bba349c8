"""The public convolutions: against float64 references, on awkward arrays, and with arguments that make no sense."""

import ctypes
import math
import mmap
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ontrain
from bench.models import Net
from ontrain import kernels
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.machine import cores, loading
from ontrain.kernels.machine.threads import call_in_pool
from tests.support import naive
from tests.support.rig import assert_close

ROOT = Path(__file__).parents[2]


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


class Case:
    """Random operands, and the three passes over them."""

    def __init__(self, family, shape, filter_shape, **options):
        self.family, self.options, self.is_depthwise = family, options, family != "conv2d"
        stride, dilation = (pair(options.get(name, 1)) for name in ("stride", "dilation"))
        is_same = options.get("padding", "same") == "same"
        self.window = w = naive.window(*shape[1:], filter_shape[1:3], stride, dilation, is_same)
        filters, random = filter_shape[3 if self.is_depthwise else 0], np.random.default_rng(math.prod(shape))
        shapes = shape, filter_shape, (filters,), (shape[0], w.out_height, w.out_width, filters)
        self.arrays = [random.standard_normal(each, np.float32) for each in shapes]

    def passes(self, lay_out=np.asarray):
        x, filters, bias, dy = map(lay_out, self.arrays)
        return (
            getattr(kernels, self.family)(x, filters, bias, **self.options),
            getattr(kernels, f"{self.family}_input_gradient")(dy, filters, x.shape, **self.options),
            getattr(kernels, f"{self.family}_weight_gradient")(x, dy, filters.shape, **self.options),
        )

    def reference(self):
        x, filters, bias, dy = (array.astype(np.float64) for array in self.arrays)
        order = (3, 1, 2, 0) if self.is_depthwise else (0, 1, 2, 3)  # a depthwise filter is a group for each channel
        y, dx, dw = naive.convolution(x, filters.transpose(order), dy, self.window)
        return y + bias, dx, dw.transpose(order)


CASES = {
    "one cell": ("conv2d", (1, 1, 1, 1), (1, 1, 1, 1), {}),
    "1 x 1": ("conv2d", (3, 7, 5, 19), (13, 1, 1, 19), {}),
    "1 x 1 with a stride": ("conv2d", (2, 7, 9, 11), (5, 1, 1, 11), {"stride": 2}),
    "im2col": ("conv2d", (3, 37, 29, 3), (11, 3, 3, 3), {"stride": 2}),
    "im2col in bands": ("conv2d", (5, 67, 71, 3), (7, 3, 3, 3), {}),
    "patches in place": ("conv2d", (2, 13, 11, 17), (19, 2, 5, 17), {"stride": (2, 3), "padding": "valid"}),
    "dilated": ("conv2d", (2, 11, 13, 5), (7, 3, 4, 5), {"dilation": (3, 2), "stride": (1, 2)}),
    "wider than the image": ("conv2d", (2, 3, 2, 7), (5, 5, 7, 7), {"dilation": 2}),
    "a stride past the image": ("conv2d", (2, 5, 7, 3), (5, 2, 2, 3), {"stride": 10**20}),
    "groups": ("conv2d", (2, 9, 7, 15), (21, 3, 2, 5), {}),
    "Winograd": ("conv2d", (3, 19, 23, 37), (41, 3, 3, 37), {}),
    "depthwise": ("depthwise_conv2d", (3, 17, 21, 37), (1, 3, 3, 37), {}),
    "depthwise with a stride": ("depthwise_conv2d", (2, 13, 14, 7), (1, 5, 3, 7), {"stride": 2}),
    "depthwise, dilated": ("depthwise_conv2d", (2, 9, 11, 1), (1, 3, 2, 1), {"dilation": 2, "padding": "valid"}),
    "depth multiplier": ("depthwise_conv2d", (2, 11, 21, 5), (1, 2, 3, 15), {"stride": (3, 1)}),
}


def case(name):
    *arguments, options = CASES[name]
    return Case(*arguments, **options)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_each_pass_against_the_reference(name, threads, monkeypatch):
    monkeypatch.setattr(cores, "default_threads", lambda: threads)
    each = case(name)
    before = [array.copy() for array in each.arrays]
    for got, want in zip(each.passes(), each.reference(), strict=True):
        assert_close(got, want)
        assert got.dtype == np.float32 and got.flags.c_contiguous and got.flags.writeable
    np.testing.assert_equal(each.arrays, before)


@pytest.mark.parametrize(
    ("activation", "low", "high"), [(None, None, math.inf), ("relu", 0, None), ("relu6", 0, 6), ("relu_n1_to_1", -1, 1)]
)
@pytest.mark.parametrize("name", ["im2col", "depthwise with a stride"])
def test_activations_with_no_bias(name, activation, low, high):
    each = case(name)
    x, filters, bias, _ = each.arrays
    got, plain = getattr(kernels, each.family)(x, filters, stride=2, activation=activation), each.reference()[0] - bias
    np.testing.assert_allclose(got, np.clip(plain, low, high), atol=1e-5)


def read_only(array):
    return np.frombuffer(array.tobytes(), np.float32).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), np.float32, offset=1).reshape(array.shape)


def with_gaps(array):
    return np.stack([array, np.full_like(array, np.nan)], -1)[..., 0]


LAYOUTS = [read_only, unaligned, with_gaps, np.asfortranarray, lambda array: array[::-1].copy()[::-1]]


@pytest.mark.parametrize("lay_out", LAYOUTS)
@pytest.mark.parametrize("name", ["im2col", "depthwise"])
def test_any_layout_in_memory_gives_the_same_bits(name, lay_out):
    np.testing.assert_equal(case(name).passes(lay_out), case(name).passes())


def between_closed_pages(array, gap):
    """A copy that ends `gap` bytes before a page that cannot be read; with None, that starts right after one."""
    page = mmap.PAGESIZE
    size = math.ceil((array.nbytes + (gap or 0)) / page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    memory[:] = 255  # NaN
    for closed in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + closed), ctypes.c_size_t(page), 0) == 0
    start = page if gap is None else page + size - gap - array.nbytes
    copy = memory[start : start + array.nbytes].view(np.float32).reshape(array.shape)
    copy[...] = array
    return copy


def run_beside_closed_pages():
    for name in CASES:
        each = case(name)
        for gap in (None, 0, 764, 768):
            np.testing.assert_equal(each.passes(lambda array, gap=gap: between_closed_pages(array, gap)), each.passes())


def in_a_child(function):
    code = f"from tests.kernels.test_conv import *; {function.__name__}()"
    ended = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    return ended.returncode, ended.stderr


@pytest.mark.skipif(os.name != "posix", reason="it needs mprotect")
def test_arrays_at_the_edge_of_mapped_memory():
    assert in_a_child(run_beside_closed_pages) == (0, "")


@pytest.mark.parametrize("name", ["Winograd", "depthwise"])
def test_the_bits_do_not_depend_on_who_has_the_pool(name):
    each, held = case(name), []
    want = each.passes()
    assert call_in_pool(1, lambda: held.append(each.passes()))
    with ThreadPoolExecutor(3) as others:
        results = list(others.map(lambda _: each.passes(), range(6)))
    np.testing.assert_equal(held + results, [want] * 7)


def run_before_and_after_a_fork():
    want = [case(name).passes() for name in ("Winograd", "depthwise")]
    if not (child := os.fork()):
        np.testing.assert_equal([case(name).passes() for name in ("Winograd", "depthwise")], want)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_forked_child_gets_the_same_bits():
    assert in_a_child(run_before_and_after_a_fork)[0] == 0


@pytest.mark.parametrize(("filters", "names"), [(11, {"im2col", "product"}), (0, {"depthwise"})])
def test_a_step_calls_the_very_same_kernels(filters, names, monkeypatch):
    used, addresses = [], loading.addresses

    def spy(variants):
        pairs = zip(variants, found := addresses(variants), strict=True)
        used.extend((variant.routine.name, at) for variant, at in pairs if isinstance(variant.routine, Kernel))
        return found

    monkeypatch.setattr(loading, "addresses", spy)
    net = Net()
    trainer = ontrain.Trainer(net.build(net.conv(net.start(13, 14, 3), filters, 3, 2)), batch_size=1, threads=1)
    x, weights = net.random.standard_normal((1, 13, 14, 3), np.float32), trainer.get_weights().values()
    want = trainer.predict(x)
    in_the_step = set(used)
    used.clear()
    function = kernels.conv2d if filters else kernels.depthwise_conv2d
    np.testing.assert_equal(function(x, *weights, stride=2, activation="relu6"), want)
    assert set(used) <= in_the_step and {name for name, _ in used} == names


def test_denormals_count_as_zero_within_a_call_and_not_after_it():
    x, filters = np.full((1, 1, 1, 4), 1e-39, np.float32), np.full((4, 1, 1, 4), 1e30, np.float32)
    assert not kernels.conv2d(x, filters).any()
    assert (x * filters).all()


def zeros(*shape):
    return np.zeros(shape, np.float32)


def sound_arguments(name):
    filters = zeros(1, 3, 3, 4) if name.startswith("depthwise") else zeros(4, 3, 3, 2)
    x, dy = zeros(2, 5, 600, 2), zeros(2, 5, 600, 4)
    if name.endswith("input_gradient"):
        return {"dy": dy, "filters": filters, "input_shape": x.shape}
    if name.endswith("weight_gradient"):
        return {"x": x, "dy": dy, "filter_shape": filters.shape}
    return {"x": x, "filters": filters, "bias": None, "activation": None}


DATA, OPTION = ontrain.DataError, ontrain.OptionError
MISTAKES = [
    ({"x": [[1.0]]}, DATA, "x must be a NumPy array, not list"),
    ({"x": np.zeros((2, 5, 600, 2))}, DATA, "x holds float64, but must hold float32"),
    ({"dy": np.zeros((2, 5, 600, 4), ">f4")}, DATA, "dy holds >f4"),
    ({"filters": zeros(3, 3, 2)}, DATA, r"filters has the shape \[3, 3, 2\], but must have 4 axes"),
    ({"x": zeros(0, 5, 600, 2)}, DATA, "x is empty"),
    ({"filters": zeros(1, 0, 3, 2)}, DATA, "filters is empty"),
    ({"filters": zeros(1, 3, 3, 3)}, DATA, "do not fit an input"),
    ({"filters": zeros(3, 3, 3, 1)}, DATA, "do not fit an input"),
    ({"filter_shape": (3, 3, 3, 4)}, DATA, "do not fit an input"),
    ({"bias": zeros(5)}, DATA, r"bias has the shape \[5\], but the other arguments need \[4\]"),
    ({"bias": zeros(1, 4)}, DATA, "must have 1 axis"),
    ({"dy": zeros(2, 3, 598, 4)}, DATA, r"the other arguments need \[2, 5, 600, 4\]"),
    ({"input_shape": (5, 600, 2)}, OPTION, "input_shape is .* four positive integers"),
    ({"input_shape": (None, 5, 600, 2)}, OPTION, "four positive integers"),
    ({"filter_shape": 3}, OPTION, "filter_shape is 3"),
    ({"activation": "gelu"}, OPTION, "activation is 'gelu', but must be None or one of 'relu', "),
    ({"activation": ["relu"]}, OPTION, "activation is"),
    *(({"stride": bad}, OPTION, "stride is .* positive integer") for bad in (0, -1, 1.0, True, (1, 2, 1), "12", None)),
    ({"dilation": (1, 0)}, OPTION, r"dilation is \(1, 0\)"),
    ({"dilation": 2**15}, OPTION, "spans 65537 rows, and the limit is 65536"),
    ({"padding": 1}, OPTION, "padding is 1, but must be 'same' or 'valid'"),
    ({"padding": "valid", "dilation": 3}, DATA, "spans 7 rows, but the input has only 5"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[message for _, _, message in MISTAKES])
def test_mistakes_are_named(mistake, error, message):
    options = {"stride", "dilation", "padding"}
    takers = [name for name in kernels.__all__ if set(mistake) <= options | set(sound_arguments(name))]
    assert len(takers) >= 2
    for name in takers:
        with pytest.raises(error, match=message):
            getattr(kernels, name)(**sound_arguments(name) | mistake)


def test_a_depthwise_stride_has_a_limit():
    with pytest.raises(ontrain.OptionError, match="the stride across is 257, and the limit is 256"):
        kernels.depthwise_conv2d(**sound_arguments("depthwise_conv2d"), stride=257)


def test_options_may_be_lists_and_numpys_integers():
    x, filters, _, _ = case("im2col").arrays
    got = kernels.conv2d(x, filters, stride=np.array([2, 2]), dilation=[np.int32(1), 1])
    np.testing.assert_equal(got, kernels.conv2d(x, filters, stride=np.int64(2)))


def test_every_function_is_in_the_manual():
    manual = (ROOT / "docs/api.md").read_text()
    assert len(kernels.__all__) == 6 and all(f"`{name}(" in manual for name in kernels.__all__)
