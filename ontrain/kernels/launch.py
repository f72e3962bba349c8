"""The runner's entry points, compiled for this process."""

from ontrain.kernels.jit.runtime import launcher_address, serial_entry, thread_address, yield_address

__all__ = ["launcher_address", "serial_entry", "thread_address", "yield_address"]
