"""Sound as a model takes it: clips of one length, and the features that some models want instead."""
