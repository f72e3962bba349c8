"""How a task trains all of its layers."""

from ontrain._startup import frozen


@frozen
class Pace:
    rate: float = 1e-2  # as a share of the size of each layer's weights
    first_layer: float = 0.6  # its share of that, which rises to 1 at the last
    narrow: float = 64  # a layer that sums more terms than this gets less
    bias: float = 1  # a factor on the rate
    head: float = 1  # likewise
    head_start: float = 1  # the fitted head is scaled by this, so that it need not unlearn what suited the old features
    clipnorm: float | None = None
    drift: float | None = None  # if given, the rates are scaled so that trial steps would move the logits so far
