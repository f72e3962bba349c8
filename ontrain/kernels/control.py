"""The control block: the float64 numbers that Python and the kernels pass each other around a step."""

SAMPLES = 0  # in this call
TOTAL = 1  # the samples that a mean loss divides by: more than SAMPLES where processes share a batch
RATE = 2  # the learning rate, with any bias correction
DECAY = 3  # the share of each weight that weight decay removes
LOSS = 4
BAD_DATA = 5  # 1 once a kernel meets a value that it must not use; INEXACT + n if operator n made a huge integer
NORM = 6  # of the whole gradient
FACTOR = 7  # by which the update multiplies the gradient
APPROVED = 8  # whether the update may run
PULL = 9  # times each weight's distance from its anchor, this is added to its gradient
AVERAGING = 10  # the share of the weights' moving average that an update keeps
OVERWRITE = 11  # whether the average then replaces the weights
CONTROL_SIZE = 16

INEXACT = 2
