"""Differential testing: random valid programs, run as kernels and checked element by element."""
