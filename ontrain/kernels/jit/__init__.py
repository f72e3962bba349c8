"""From a loop in Python to machine code: vectors, compiler flags, the cache and the thread pool."""
