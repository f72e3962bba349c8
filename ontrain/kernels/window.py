"""The geometry that convolutions and pooling share."""

from ontrain.kernels.arguments import Arguments


class Window(Arguments):
    """A window that slides over [images, height, width, channels], to give [images, out_height, out_width, ...].

    Tap t of output cell o reads input cell o * stride + t * dilation - padding, on each axis.
    """

    images: int  # in one invocation
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    taps_y: int
    taps_x: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int
