# RUN: env PYTHONPATH=%S/Inputs %python %s
"""Files are written whole or not at all."""

import os
import resource
import unittest
from pathlib import Path

import numpy as np
from harness import ToolTest

TWO = "def f(x: f32[N]):\n  return x[:2], x\n"


class Outputs(ToolTest):
    def test_a_failure_keeps_the_old_file(self):
        Path("k.cu").write_text("old")
        self.tcc("def f(x: f32[N]):\n  return y\n", "-o", "k.cu", status=1)
        self.assertEqual(Path("k.cu").read_text(), "old")
        self.assertEqual(self.files(), ["k.cu"])

    def test_one_bad_path_writes_no_result(self):
        message = self.run_on_cpu(TWO, "-DN=4", "--out=a.npy", "--out=gone/b.npy", status=1)
        self.assertIn("cannot write 'gone/b.npy'", message)
        self.assertEqual(self.files(), [])

    def test_a_full_disk_writes_no_result(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        words = ("-DN=9999", "--out=a.npy", "--out=b.npy")
        self.assertIn("b.npy", self.run_on_cpu(TWO, *words, status=1, preexec_fn=limit))
        self.assertEqual(self.files(), [])

    def test_the_count_of_files_must_be_right(self):
        for words, message in (
            (["a.npy"], "has 2 results, but --out names 1 file"),
            (["a.npy", "./a.npy"], "named for two outputs"),
            (["a.npy", "b.safetensors"], "the only --out"),
        ):
            outputs = (f"--out={word}" for word in words)
            self.assertIn(message, self.run_on_cpu(TWO, "-DN=4", *outputs, status=2))
        self.assertEqual(self.files(), [])

    def test_links_modes_and_devices_are_kept(self):
        Path("100%").mkdir()
        Path("100%/real.npy").touch(0o600)
        os.symlink("100%/real.npy", "link.npy")
        self.run_on_cpu(TWO, "-DN=4", "--out=/dev/null", "--out=link.npy")
        self.assertTrue(Path("link.npy").is_symlink() and Path("/dev/null").is_char_device())
        self.assertEqual(np.load("100%/real.npy").shape, (4,))
        self.assertEqual(Path("link.npy").stat().st_mode & 0o777, 0o600)

    def test_an_input_may_be_overwritten(self):
        np.save("x.npy", np.arange(3, dtype="f4"))
        self.run_on_cpu("def f(x):\n  return x + 1\n", "--in=x=x.npy", "--out=x.npy")
        self.assertEqual(np.load("x.npy").tolist(), [1, 2, 3])

    def test_random_inputs_are_normal_and_follow_the_seed(self):
        def draw(seed):
            source = "def f(x: f32[N], y: f32[N]):\n  return x, y\n"
            self.run_on_cpu(source, "-DN=200000", f"--seed={seed}", "--out=x.npy", "--out=y.npy")
            return np.load("x.npy"), np.load("y.npy")

        x, y = draw(1)
        self.assertLess(abs(x.mean()) + abs(x.std() - 1) + abs(np.corrcoef(x, y)[0, 1]), 0.04)
        np.testing.assert_array_equal(draw(1)[0], x)
        self.assertFalse(np.array_equal(draw(2)[0], x))


unittest.main()
