"""What a `Trainer` is a front for, below `fit`: the engine, the intake of data, and the source of the rate."""
