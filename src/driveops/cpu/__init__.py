"""What CPU kernels share: vectors, launching, the compiler and its cache, matrix products and sampling."""
