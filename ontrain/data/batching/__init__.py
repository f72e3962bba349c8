"""From the arrays or the stream that a caller gives, to samples, to batches."""
