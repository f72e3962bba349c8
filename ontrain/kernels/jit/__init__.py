"""From a loop in Python to machine code: vectors, compiler flags, the cache and the thread pool.

Loops are written with `compiler`, `simd`, `lanes`, `bitmasks` and `system`, none of which imports Numba. They only
record, and `binding` makes the records real for a target. `lowering`, `builder` and `numba_private` hold the
compiler, and are imported when the first kernel is needed.
"""
