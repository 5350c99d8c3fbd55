"""What kernels are written in: how Numba compiles them, and the vector instructions that it lacks."""
