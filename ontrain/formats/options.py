"""Making an operator's options table from plain keywords."""

from typing import Any

import numpy as np

from ontrain.errors import OptionError
from ontrain.formats import schema
from ontrain.ops import op_of

_TABLES = {name.removesuffix("Options").lower(): name for name in schema.OPTION_TABLES if name != "NONE"}
_ENUMS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "mode": "MirrorPadMode",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    **dict.fromkeys(("in_data_type", "out_data_type", "out_type", "output_type", "quantized_bias_type"), "TensorType"),
}
# The schema's default for these is 0, which no runtime accepts.
_DEFAULTS = {
    "stride_d": 1,
    "stride_h": 1,
    "stride_w": 1,
    "depth_multiplier": 1,
    "beta": 1.0,
    "out_type": "int32",
    "output_type": "int64",
}


def table_name(kind: str) -> str | None:
    """The name of the options table that an operator of this kind carries."""
    if kind not in schema.OPERATOR_CODES:
        return None
    return op_of(kind).options_table or _TABLES.get(kind.replace("_", "").lower())


def set_options(operator: Any, kind: str, options: dict[str, Any]) -> None:
    """Fill in an `OperatorT`. Enums are numbers or names; a custom operator takes `custom=bytes`."""
    options = dict(options)
    if "custom" in options:
        operator.customOptions = schema.as_bytes(bytes(options.pop("custom")))
    name = table_name(kind)
    table = schema.new(name) if name else None
    fields = {schema.snake_case(field): field for field in vars(table)} if name else {}
    if unknown := options.keys() - fields.keys():
        advice = "" if name else ". If it uses another operator's table, its class must state `options_table`"
        raise OptionError(f"{kind} has no option {min(unknown)!r}; it has: {', '.join(fields) or 'none'}{advice}")
    for option, value in {**_DEFAULTS, **options}.items():
        if isinstance(value, str) and option in _ENUMS:
            value = schema.enum(_ENUMS[option])[value.upper()]
        elif isinstance(value, list | tuple | np.ndarray):
            value = list(value)
        if option in fields:
            setattr(table, fields[option], value)
    if name:
        operator.builtinOptionsType, operator.builtinOptions = schema.OPTION_TABLES[name], table
