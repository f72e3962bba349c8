"""From a prepared graph to running code: the schedule, the tensor registry, the memory plan and the executor."""
