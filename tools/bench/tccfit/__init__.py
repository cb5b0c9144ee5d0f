"""Fits the constants of the cost model to measured kernels. Only `timing` imports PyTorch."""
