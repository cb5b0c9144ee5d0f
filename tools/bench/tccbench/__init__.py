"""Checks and times tcc beside its peers. Only the modules that measure import PyTorch."""
