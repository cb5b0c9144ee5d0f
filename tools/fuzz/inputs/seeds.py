"""Writes the first inputs of a fuzzer: seeds.py tx|npy|npz|safetensors|index FOLDER."""

import io
import itertools
import json
import pickle
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
SHAPES = ((), (5,), (2, 3, 2), (3, 0), (0, 2**20, 2**20))


def tx() -> Iterator[bytes]:
    for folder in ("examples", "test"):
        for path in sorted((ROOT / folder).rglob("*.tx")):
            # The tests of errors hold many programs each.
            yield from path.read_bytes().split(b"\n# ---")
    yield (ROOT / "examples/rmsnorm.tx").read_text().encode("utf-16")


def npy() -> Iterator[bytes]:
    types = ("?", "i1", "u2", ">i2", "u8", "i8", "f2", ">f4", "f8", "V1", "V2", "c8", "i4,i4")
    versions = itertools.cycle((1, 2, 3))
    for dtype, shape, by_column in itertools.product(types, SHAPES, (False, True)):
        file = io.BytesIO()
        array = np.zeros(shape, dtype, "F" if by_column else "C")
        np.lib.format.write_array(file, array, (next(versions), 0))
        yield file.getvalue()
    yield pickle.dumps([1.0])


def npz() -> Iterator[bytes]:
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    # Past the limit, zipfile writes zip64 records.
    for member, method, limit in itertools.product(list(npy())[::9], methods, (16, 2**31)):
        file = io.BytesIO()
        with mock.patch("zipfile.ZIP64_LIMIT", limit), zipfile.ZipFile(file, "w", method) as zipped:
            zipped.writestr("notes", "")
            zipped.writestr("x.npy", member)
        yield file.getvalue()


def safetensors() -> Iterator[bytes]:
    types = {"BOOL": 1, "F8_E4M3": 1, "I16": 2, "BF16": 2, "U32": 4, "F32": 4, "U64": 8, "F64": 8}
    for (dtype, width), shape in itertools.product(types.items(), SHAPES):
        size = width * int(np.prod(shape))
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
        # The padding lets a mutation lengthen the header.
        header = json.dumps({"__metadata__": {"é": "\n"}, "x": entry}).encode().ljust(160)
        yield len(header).to_bytes(8, "little") + header + bytes(range(size))


def index() -> Iterator[bytes]:
    shards = {"x": "a.safetensors", "é": "a.safetensors", "w": "/b/c.safetensors"}
    text = json.dumps({"metadata": {"total_size": 8}, "weight_map": shards}, indent=2)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        yield text.encode(encoding)


if __name__ == "__main__":
    target, corpus = sys.argv[1], Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    makers = {maker.__name__: maker for maker in (tx, npy, npz, safetensors, index)}
    for number, seed in enumerate(makers[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
