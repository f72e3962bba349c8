"""From a variant to an address in this process, which imports no compiler.

`code` takes a variant's machine code from the `cache`, or has `workers` run `codegen` in child processes and the
`linker` make a library of the result. `loading` maps that. `threads` starts the `pool` that `prange_layer` puts under
Numba's parallel loops.
"""
