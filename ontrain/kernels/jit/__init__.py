"""The language in which loops are written, and how Numba turns one into LLVM's instructions.

Loops are written with `compiler`, `simd`, `lanes`, `bitmasks` and `system`, none of which imports Numba. They only
record, and `binding` makes the records real for a target. `lowering`, `builder` and `numba_private` hold the
compiler, and are imported only by a process that compiles. `kernels/machine/` goes on from there.
"""
