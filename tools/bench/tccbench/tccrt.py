"""libtccrt's C interface through ctypes, as far as the benchmark needs it."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

#: In the order of `tcc_dtype`.
DTYPES = {
    "bool": torch.bool, "i8": torch.int8, "u8": torch.uint8, "i32": torch.int32,
    "i64": torch.int64, "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2,
    "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
}  # fmt: skip
DTYPE_CODES = list(DTYPES.values())
DEVICES = ("cpu", "cuda", "sim")
ERROR_OPTION, ARGUMENT_TENSOR, OUTPUT_EXPLAIN_JSON = 3, 1, 10
#: cuBLAS is a peer here, so tcc may not hand it a matmul.
MATMUL_TCC = 1
MAX_RANK, MAX_RESULTS = 8, 32


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p), ("device_kind", c_int32), ("device_index", c_int32),
        ("dtype", c_int32), ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK), ("strides", c_int64 * MAX_RANK),
    )  # fmt: skip


class Argument(ctypes.Structure):
    _fields_ = (("kind", c_int32), ("real", c_double), ("integer", c_int64), ("tensor", Tensor))


class Call(ctypes.Structure):
    _fields_ = (
        ("arguments", POINTER(Argument)), ("argument_count", c_size_t),
        ("results", POINTER(Tensor)), ("result_count", c_size_t),
        ("stream", c_void_p), ("workspace", c_void_p), ("workspace_bytes", c_size_t),
    )  # fmt: skip


class Options(ctypes.Structure):
    _fields_ = (
        ("entry", c_char_p), ("arch", c_char_p),
        ("defines", POINTER(c_char_p)), ("define_count", c_size_t),
        ("schedule", POINTER(c_char_p)), ("schedule_count", c_size_t),
        ("tf32", c_int32), ("no_specialize", c_int32), ("matmul", c_int32),
    )  # fmt: skip


class Text(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Counters(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64) for name in ("compiles", "hits", "nvrtc_compiles", "disk_hits")
    )


class TccError(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.refused = status == ERROR_OPTION


def array(kind: Any, items: Sequence[Any]) -> tuple[Any, int]:
    return (kind * len(items))(*items), len(items)


class Function:
    """A program with its options. Tensors on PyTorch's `meta` device stand for aligned memory."""

    def __init__(
        self, library: Any, device: str, path: Path, defines: list[str], settings: list[str]
    ) -> None:
        self.library, self.device, self.handle = library, DEVICES.index(device), c_void_p()
        schedule = [word for word in settings if "=" in word]
        options = Options(
            None, None,
            *array(c_char_p, [word.encode() for word in defines]),
            *array(c_char_p, [word.encode() for word in schedule]),
            no_specialize=len(schedule) < len(settings),
            matmul=MATMUL_TCC,
        )  # fmt: skip
        self._check(library.tcc_function_from_file(bytes(path), byref(options), byref(self.handle)))

    def _check(self, status: int) -> None:
        if status:
            raise TccError(self.library.tcc_last_error().decode(errors="replace"), status)

    def _view(self, tensor: Any) -> Tensor:
        view = Tensor(
            tensor.data_ptr(), self.device, 0, DTYPE_CODES.index(tensor.dtype), tensor.ndim
        )
        view.shape[: tensor.ndim], view.strides[: tensor.ndim] = tensor.shape, tensor.stride()
        return view

    def _call(self, arguments: Sequence[Any], results: Sequence[Any] = ()) -> Call:
        """An argument that is None takes its default."""
        views = [
            Argument() if tensor is None else Argument(ARGUMENT_TENSOR, tensor=self._view(tensor))
            for tensor in arguments
        ]
        return Call(*array(Argument, views), *array(Tensor, [self._view(r) for r in results]))

    def results(self, arguments: Sequence[Any]) -> list[tuple[list[int], Any]]:
        """The shape and type of each result."""
        views, count = (Tensor * MAX_RESULTS)(), c_size_t()
        call, capacity = self._call(arguments), c_size_t(MAX_RESULTS)
        self._check(
            self.library.tcc_function_results(
                self.handle, byref(call), views, capacity, byref(count)
            )
        )
        return [(view.shape[: view.rank], DTYPE_CODES[view.dtype]) for view in views[: count.value]]

    def prepare(self, arguments: Sequence[Any]) -> int:
        """Compiles and loads. Gives the bytes of workspace that a run needs."""
        size, call = c_size_t(), self._call(arguments)
        self._check(self.library.tcc_function_prepare(self.handle, byref(call), byref(size)))
        return size.value

    def run(self, arguments: Sequence[Any], results: Sequence[Any], workspace: Any) -> None:
        call = self._call(arguments, results)
        call.workspace, call.workspace_bytes = workspace.data_ptr(), workspace.numel()
        call.stream = torch.cuda.current_stream().cuda_stream if workspace.is_cuda else None
        self._check(self.library.tcc_function_run(self.handle, byref(call)))

    def explain(self, arguments: Sequence[Any]) -> dict[str, Any]:
        text, call = Text(), self._call(arguments)
        self._check(
            self.library.tcc_function_emit(
                self.handle, byref(call), OUTPUT_EXPLAIN_JSON, byref(text)
            )
        )
        report = json.loads(ctypes.string_at(text.data, text.size))
        self.library.tcc_text_free(text)
        return report

    def compiled_from_cold(self) -> bool:
        counters = Counters()
        self.library.tcc_function_counters(self.handle, byref(counters))
        return counters.nvrtc_compiles > 0 and counters.disk_hits == 0


def load_library(path: Path) -> Any:
    library = ctypes.CDLL(str(path.resolve()))
    library.tcc_last_error.restype = library.tcc_version.restype = c_char_p
    return library
