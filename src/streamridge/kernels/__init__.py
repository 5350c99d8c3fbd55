"""Numba kernels. The same letter means the same thing throughout:

n rows, p features, k targets, and m = p + k columns. Addresses and steps count bytes.
"""
