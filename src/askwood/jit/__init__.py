"""Compilation of kernels: the only package that imports Numba or llvmlite."""
