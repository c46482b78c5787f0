"""Turns kernels into LLVM modules with Numba. Imported only when a kernel is not in the cache."""
