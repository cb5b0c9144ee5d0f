"""Writes and reads .safetensors files, with none of tcc's code."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

NAMES = {
    "BOOL": np.bool_,
    "I64": np.int64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
}


def write(path, header, data=b""):
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def save(path, tensors, **more_entries):
    header, data = {"__metadata__": {"format": "[[[pt"}, **more_entries}, b""
    for key, array in tensors.items():
        name = next(name for name, dtype in NAMES.items() if dtype == array.dtype)
        offsets = [len(data), len(data) + array.nbytes]
        header[key] = {"dtype": name, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    write(path, header, data)


def load(path):
    """Also checks what the format demands: tensors that tile the data, each of them aligned."""
    whole = Path(path).read_bytes()
    end = start = 8 + int.from_bytes(whole[:8], "little")
    tensors = {}
    for key, entry in sorted(
        json.loads(whole[8:start]).items(), key=lambda e: e[1]["data_offsets"]
    ):
        dtype = np.dtype(NAMES[entry["dtype"]])
        begin = start + entry["data_offsets"][0]
        assert begin == end and begin % dtype.itemsize == 0
        end = start + entry["data_offsets"][1]
        tensors[key] = np.frombuffer(whole[begin:end], dtype).reshape(entry["shape"])
    assert end == len(whole)
    return tensors
