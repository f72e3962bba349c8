"""Winograd's 3 x 3 convolution: the loops over `tiles`, those over `filters`, and the matrices that both apply."""
