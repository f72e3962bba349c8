from .conv import conv2d as conv2d
from .conv import conv2d_input_gradient as conv2d_input_gradient
from .conv import conv2d_weight_gradient as conv2d_weight_gradient
from .depthwise import depthwise_conv2d as depthwise_conv2d
from .depthwise import depthwise_conv2d_input_gradient as depthwise_conv2d_input_gradient
from .depthwise import depthwise_conv2d_weight_gradient as depthwise_conv2d_weight_gradient
