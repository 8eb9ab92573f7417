"""A CUDA device with no GPU: strict arrays, and CuPy's generated C++ run on the host."""
