# RUN: env PYTHONPATH=%S/Inputs %python %s
"""No argument is made up, or changed beyond rounding."""

import unittest
from pathlib import Path

import numpy as np
from harness import ToolTest
from safetensors_format import save

X, W = np.float32([1, 2]), np.float32([3, 4])
PRODUCT = "def f(x: T[N], w: T[N]):\n  return x * w\n"


class Arguments(ToolTest):
    def test_a_missing_tensor_is_drawn_only_with_a_seed(self):
        save("x.safetensors", {"x": X})
        np.savez("x.npz", x=X)
        np.save("x.npy", X)
        for given in ("--in=x.safetensors", "--in=x.npz", "--in=x=x.npy"):
            for words in (["--out=y.npy"], ["--check"]):
                message = self.run_on_cpu(PRODUCT, given, *words, status=1)
                self.assertIn("no file gives the tensor 'w'", message)
            self.assertFalse(Path("y.npy").exists())
            self.assertIn("with seed 0: w\n", self.run_on_cpu(PRODUCT, given, "--seed=0"))
            self.assertIn("__global__", self.tcc(PRODUCT, given))

    def test_with_no_file_all_are_drawn(self):
        source = "def f(x: T[N], w: T[N], k: f32):\n  return x * w * k\n"
        self.assertIn("with seed 0: x, w\n", self.run_on_cpu(source, "-DN=2", "--in=k=2"))

    def test_two_checkpoints_with_one_key_need_a_choice(self):
        save("old.safetensors", {"x": X, "w": W})
        np.savez("new.npz", w=-W)
        both = ("--in=old.safetensors", "--in=new.npz")
        self.assertIn("both have 'w'", self.run_on_cpu(PRODUCT, *both, status=2))
        self.assertEqual(self.result(PRODUCT, *both, "--in=w=new.npz"), [-3, -8])
        self.assertEqual(self.result(PRODUCT, both[0], "--in=./old.safetensors"), [3, 8])

    def test_the_first_file_does_not_narrow_a_later_one_out_of_range(self):
        words = ("--in=x=x.npy", "--in=w=w.npy")
        for x, w in ((2**-10, 1e5), (2**15, 2**-30)):
            np.save("x.npy", np.float16([1, x]))
            np.save("w.npy", np.float32([1, w]))
            message = self.run_on_cpu(PRODUCT, *words, status=1)
            self.assertRegex(message, r"'x' made T f16.*-D T=.* at \[1\], which does not fit f16")
            self.assertEqual(self.result(PRODUCT, *words, "-DT=f32"), [1, x * w])
        np.save("w.npy", np.float32([1 + 2**-20, 0]))
        self.assertEqual(self.result(PRODUCT, *words), [1, 0])

    def test_a_number_must_fit_its_parameter(self):
        def source(element):
            return f"def f(k: {element}):\n  return full((), k, f64)\n"

        np.save("k.npy", 1e39)
        for element, value in (
            ("f32", "1e39"),
            ("f32", "k.npy"),
            ("f16", "-100000"),
            ("f64", "1e999"),
            ("i32", "2147483648"),
            ("i64", "9223372036854775808"),
            ("i64", "-9223372036854775809"),
        ):
            message = self.run_on_cpu(source(element), f"--in=k={value}", status=1)
            self.assertIn(f"does not fit {element}", message)
        for element, value in (("f32", "-inf"), ("f16", "65504"), ("i64", str(-(2**63)))):
            self.assertEqual(self.result(source(element), f"--in=k={value}"), float(value))


unittest.main()
