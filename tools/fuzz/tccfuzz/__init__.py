"""Differential testing: random valid programs, run as kernels and by the reference."""
