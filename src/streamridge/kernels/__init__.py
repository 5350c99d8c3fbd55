"""Numba kernels. The same letter means the same thing throughout: n rows, p features and k targets.

A row's columns are its features, then the column of ones, then its targets. Addresses and steps count bytes.
"""
