"""The control block: the float64 numbers that Python and the kernels pass each other around a step."""

# Python gives these.
SAMPLES = 0  # in this call
TOTAL = 1  # the samples that a mean loss divides by: more than SAMPLES where processes share a batch
LEARNING_RATE = 2
PULL = 3  # times each weight's distance from its anchor, this is added to its gradient

# The kernels answer with these.
LOSS = 4
BAD_DATA = 5  # 1 once a kernel meets a value that it must not use; INEXACT + n if operator n made a huge integer
APPROVED = 6  # whether the update runs

# The kernels of an update pass these to one another.
FACTOR = 7  # by which the update multiplies the gradient
RATE = 8  # the learning rate, with any bias correction
DECAY = 9  # the share of each weight that weight decay removes
AVERAGING = 10  # the share of the weights' moving average that an update keeps
OVERWRITE = 11  # whether the average then replaces the weights

CONTROL_SIZE = 16

INEXACT = 2

# The clock's int64 words: the updates so far; and for random draws, the seed, and where in a batch that processes share
# this one's samples start.
STEP, SEED, FIRST_INVOCATION = range(3)
CLOCK_WORDS = 3
