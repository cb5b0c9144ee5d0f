"""tcc inside PyTorch: custom operators, and the backend of `torch.compile`."""

from tcc.torch._backend import backend
from tcc.torch._operator import custom_op
from tcc.torch._report import Leftover, Report

__all__ = ["Leftover", "Report", "backend", "custom_op"]
