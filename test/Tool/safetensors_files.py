# RUN: env PYTHONPATH=%S/Inputs %python %s
"""Reading and writing .safetensors files."""

import unittest
from pathlib import Path

import ml_dtypes
import numpy as np
from harness import ToolTest
from safetensors_format import NAMES, load, save, write

X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
W = np.array([1, 10, 100], ml_dtypes.bfloat16)
SCALE = "def f(x: f32[M, N], w: bf16[N], k: f32 = 1):\n  return x * w * k\n"


class Safetensors(ToolTest):
    def scaled(self, *inputs):
        return self.result(SCALE, *(f"--in={word}" for word in inputs))

    def test_arguments_by_name_and_by_key(self):
        save("m.safetensors", {"x": X, "w": W, "k": np.float32(2), "layer.0:w": -W})
        self.assertEqual(self.scaled("m.safetensors"), [[2, 40, 600], [8, 100, 1200]])
        self.assertEqual(
            self.scaled("m.safetensors", "w=m.safetensors:layer.0:w", "k=1"),
            [[-1, -20, -300], [-4, -50, -600]],
        )

    def test_only_the_tensors_asked_for_are_read(self):
        huge = {"dtype": "F4", "shape": [2**41], "data_offsets": [2**20, 2**20 + 2**40]}
        save("m.safetensors", {"x": X, "w": W}, experts=huge)
        self.assertEqual(self.scaled("m.safetensors"), [[1, 20, 300], [4, 50, 600]])

    def test_every_type_is_kept(self):
        tensors = {f"x{i}": X.astype(dtype)[0] for i, dtype in enumerate(NAMES.values())}
        save("in.safetensors", tensors)
        names = ", ".join(tensors)
        source = f"def f({names}):\n  return {names}\n"
        self.run_on_cpu(source, "--in=in.safetensors", "--out=out.safetensors")
        results = load("out.safetensors")
        for i, array in enumerate(tensors.values()):
            self.assertEqual(results[f"result{i}"].dtype, array.dtype)
            self.assertEqual(results[f"result{i}"].tobytes(), array.tobytes())

    def test_any_byte_but_zero_is_true(self):
        save("m.safetensors", {"x": np.uint8([0, 1, 2, 255]).view(bool)})
        words = ("--in=m.safetensors", "--out=y.safetensors")
        self.run_on_cpu("def f(x):\n  return x, sum(x)\n", *words)
        results = load("y.safetensors")
        self.assertEqual((results["result0"].tobytes(), results["result1"]), (b"\0\1\1\1", 3))

    def test_bad_files(self):
        def refusal(word="m.safetensors"):
            return self.run_on_cpu(SCALE, f"--in={word}", status=1)

        save("m.safetensors", {"other": X})
        self.assertIn("no tensor with a parameter's name (x, w, k)", refusal())
        self.assertIn("no tensor 'gone'", refusal("x=m.safetensors:gone"))
        entry = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
        for change, size, message in (
            ({}, 23, "truncated"),
            ({"shape": [2, 2]}, 24, "does not match"),
            ({"data_offsets": [24, 0]}, 24, "malformed"),
            ({"shape": [2**40, 2**40, 0], "data_offsets": [0, 0]}, 0, "impossible"),
            ({"shape": "wide"}, 24, "malformed"),
            ({"dtype": "C64"}, 24, "no type for the C64"),
        ):
            write("m.safetensors", {"x": entry | change}, bytes(size))
            self.assertIn(message, refusal())
        for whole, message in (
            (b"short", "not a .safetensors file"),
            ((99).to_bytes(8, "little") + b"{", "truncated"),
            (b"\x93NUMPY\x01\x00v\x00{", "it is a .npy file"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"a text file, in fact", "not a .safetensors file"),
            ((2).to_bytes(8, "little") + b"{]", "not JSON"),
            ((10**6).to_bytes(8, "little") + b"[" * 10**6, "nested too deeply"),
        ):
            Path("m.safetensors").write_bytes(whole)
            self.assertIn(message, refusal())


unittest.main()
