"""Metrics: their settings, and how the kernels measure each kind."""

import re
from typing import NamedTuple

from ontrain._options import integer, look_up, settle
from ontrain._startup import frozen
from ontrain.errors import OptionError


class Measure(NamedTuple):
    """All that is known of a kind of metric."""

    formula: (
        str | None
    )  # that of `kernels/step/losses.py` to average over the cells; None ranks the classes of each row
    rises: bool = False  # as a model gets better
    takes_k: bool = False
    binary_formula: str | None = None  # stands in where each cell is a yes or a no


KINDS = {
    "accuracy": Measure(None, rises=True, binary_formula="binary_accuracy"),
    "top_k": Measure(None, rises=True, takes_k=True),
    "mean_absolute_error": Measure("absolute_error"),
    "mean_squared_error": Measure("squared_error"),
}
_ALWAYS_BY_CLASS = ("categorical_accuracy", "sparse_categorical_accuracy")
_USUAL_K = 5


@frozen
class Metric:
    """A figure reported beside the loss, under `name`."""

    name: str
    kind: str
    k: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name in ("", "loss"):
            raise OptionError(f"a metric cannot be called {self.name!r}")
        if not isinstance(self.kind, str) or self.kind not in KINDS:
            raise OptionError(f"a metric's kind is one of {', '.join(KINDS)}, not {self.kind!r}")
        settle(self, k=integer("k", self.k))

    @property
    def measure(self) -> Measure:
        return KINDS[self.kind]

    @property
    def may_be_binary(self) -> bool:
        return self.measure.binary_formula is not None and self.name not in _ALWAYS_BY_CLASS


class TopKAccuracy(Metric):
    """How often the right class is among the `k` highest outputs; reported as "top_<k>_accuracy"."""

    def __init__(self, k: int = _USUAL_K, name: str | None = None) -> None:
        super().__init__(f"top_{k}_accuracy" if name is None else name, "top_k", k)


BINARY_ACCURACY = Metric("binary_accuracy", "accuracy")
METRICS = {
    "accuracy": "accuracy",
    "acc": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "binary_accuracy": "accuracy",
    "top_k_categorical_accuracy": "top_k",
    "sparse_top_k_categorical_accuracy": "top_k",
    "top_5_accuracy": "top_k",
    "mean_absolute_error": "mean_absolute_error",
    "mae": "mean_absolute_error",
    "mean_squared_error": "mean_squared_error",
    "mse": "mean_squared_error",
}


def get_metric(metric: str | Metric) -> Metric:
    """The metric itself, or the one of that name, which it is then reported under."""
    if isinstance(metric, Metric):
        return metric
    if not isinstance(metric, str):
        raise OptionError(
            f"a metric must be a name, a function or an object such as ontrain.TopKAccuracy(3), not {metric!r}"
        )
    if top := re.fullmatch(r"top_?(\d{1,9})(_accuracy)?", metric):
        return TopKAccuracy(int(top[1]), metric)
    kind = look_up("metric", metric, METRICS)
    return Metric(metric, kind, _USUAL_K if KINDS[kind].takes_k else 1)
