"""What an operator does to values, for those who read a graph's meaning. Without a trait, it ends their search."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0

    # On the way from a constant to its layer
    CONVERTS = auto()  # between codes and real values
    RESHAPES = auto()
    TRANSPOSES = auto()
    RELABELS = CONVERTS | RESHAPES  # every value stays in its place
    CARRIES_WEIGHTS = RELABELS | TRANSPOSES

    # Between a layer and the output
    PRECEDES_BIAS = auto()  # a converter may put it between a layer and the ADD that is its bias
    RESAMPLES = auto()  # pools or resizes places, and so may follow a head
    CLAMPS = auto()  # goes with the head that it follows
    SQUASHES_SCORES = auto()  # into probabilities or their logarithms, which marks a classifier
    GIVES_PROBABILITIES = auto()
    KEEPS_PROBABILITIES = auto()  # picks among its values, averages them or clamps them
    SATURATES = auto()  # its codes are coarse over its whole range, so noise is judged before it
    JUMPS = auto()  # a near tie can send its result anywhere

    # In front ends and norms
    CARRIES_PIXELS = auto()  # hands each value on as it is, or blended with its neighbours
    NEEDS_POSITIVES = auto()
    STEEP_AT_ZERO = auto()  # in its divisor, or else its one operand: there a coarser range can be worse than clipping
    KEEPS_SIGNS = auto()  # where its result must be positive, its operands are meant to be
    CARRIES_VARIANCE = auto()  # may lie between a norm's squares and its reciprocal root

    READS_ONLY_SHAPE = auto()
