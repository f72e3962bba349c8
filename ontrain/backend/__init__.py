"""From a prepared graph to running code.

`schedule.py` has each layer emit its kernel calls. A layer asks the `BackendContext` of `context.py` for its tensors,
and the context enters them in the `TensorRegistry` of `tensor_registry.py`. `memory_planner.py` gives each tensor
there an offset in a block. `stages.py` writes the calls down as plain data, and `executor.py` allocates the blocks and
turns that data into addresses. `graph_plan.py` takes one graph through all but the last.
"""
