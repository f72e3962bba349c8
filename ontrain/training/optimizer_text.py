"""An optimizer's settings as the line of text that a checkpoint holds, and back. The text is never run."""

import ast
from typing import Any

from ontrain._options import number
from ontrain.errors import OptionError
from ontrain.training.optimizers import Optimizer
from ontrain.training.rate_schedules import ConstantRate, CosineDecay, RateSchedule, StepDecay

FUNCTION = "a function"
_RATE_SCHEDULES = {kind.__name__: kind for kind in (ConstantRate, CosineDecay, StepDecay)}
_LONGEST = 1000


def settings_of(optimizer: Optimizer) -> dict[str, Any]:
    """A function is code, which a checkpoint never holds."""
    settings = {name: value for name, value in vars(optimizer).items() if value is not None}
    if callable(rate := optimizer.learning_rate) and type(rate) not in _RATE_SCHEDULES.values():
        settings["learning_rate"] = FUNCTION
    return settings


def describe(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def parse(text: str) -> dict[str, Any]:
    """What `describe` was given. Any other text is a ValueError or a TypeError."""
    try:
        settings = _keywords(ast.parse(f"f({text[:_LONGEST].replace(FUNCTION, repr(FUNCTION))})", mode="eval").body)
        rate = settings["learning_rate"]
        if rate != FUNCTION and not isinstance(rate, RateSchedule):
            settings["learning_rate"] = number("learning_rate", rate, at_least=0)
    except (SyntaxError, KeyError, OptionError, RecursionError, MemoryError):
        raise ValueError("its optimizer's settings make no sense") from None
    return settings


def _keywords(call: ast.expr) -> dict[str, Any]:
    if not isinstance(call, ast.Call):
        raise SyntaxError
    return {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}


def _value(node: ast.expr) -> Any:
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    kind = _RATE_SCHEDULES.get(getattr(node.func, "id", ""))
    return kind(**_keywords(node)) if kind else FUNCTION
