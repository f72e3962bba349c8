"""Which of an operator's constants train, and what they are called."""

from collections.abc import Mapping
from dataclasses import field

from ontrain._startup import frozen


@frozen
class Weights:
    """An operator with `roles` is a layer: the constant in each of those slots is the weight `<index>/<role>`."""

    roles: Mapping[int, str] = field(default_factory=dict)
    input: int = 0  # the slot of the input that the kernel meets
    kernel: int = 1  # the slot of the weight whose type and scales stand for all
    channel_axis: int = 0  # of the kernel: that of the output's channels, along which it may have a scale each
    operand_role: str | None = None  # in arithmetic after a layer: the role of a constant operand in either slot
    carries_bias: bool = False  # right after a layer, a constant operand with a cell for each channel is its bias

    @property
    def bias(self) -> int | None:
        """The slot of the bias that is added to the result."""
        return next((slot for slot, role in self.roles.items() if role in ("bias", "beta")), None)
