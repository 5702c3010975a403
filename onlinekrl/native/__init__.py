"""Every private use of Numba and llvmlite, and the memory and random streams that compiled code works on."""
