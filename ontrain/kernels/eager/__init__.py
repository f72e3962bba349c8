"""Running kernels at once on a caller's arrays, with no model and no plan: the `checks`, and the `emitter`."""
