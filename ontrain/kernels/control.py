"""The control block: the float64 numbers that Python and the kernels pass each other around a step."""

SAMPLES = 0  # in this call
TOTAL = 1  # the samples that a mean loss divides by: more than SAMPLES where processes share a batch
RATE = 2  # the learning rate, with any bias correction
DECAY = 3  # the share of each weight that weight decay removes
LOSS = 4
BAD_DATA = 5  # set by any kernel that meets a value that it must not use
NORM = 6  # of the whole gradient
FACTOR = 7  # by which the update multiplies the gradient
APPROVED = 8  # whether the update may run
CONTROL_SIZE = 16
