# RUN: env PYTHONPATH=%S/Inputs %python %s
"""Files are written whole or not at all, and never over an input or each other."""

import json
import os
import resource
import signal
import subprocess
import unittest
from pathlib import Path

import numpy as np
from harness import ToolTest
from safetensors_format import save

TWO = "def f(x: f32[N]):\n  return x[:2], x\n"


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, check=False)


class Outputs(ToolTest):
    def assert_refused(self, command, message):
        before = {name: Path(name).read_bytes() for name in self.files()}
        done = shell(command)
        self.assertEqual(done.returncode, 2, command)
        self.assertIn(message, done.stderr)
        self.assertEqual({name: Path(name).read_bytes() for name in self.files()}, before)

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

    def test_a_link_to_nothing_is_followed(self):
        os.symlink("real.cu", "link.cu")
        self.tcc(TWO, "-o", "link.cu")
        self.assertIn("__global__", Path("real.cu").read_text())
        os.symlink("loop.cu", "loop.cu")
        self.assertIn("form a loop", self.tcc(TWO, "-o", "loop.cu", status=1))

    def test_an_input_is_never_overwritten(self):
        Path("a.tx").write_text("def f(x: f32[N]):\n  return x + 1\n")
        x = np.float32([1, 2])
        np.save("x.npy", x)
        np.savez("m.npz", x=x)
        save("m.safetensors", {"x": x})
        save("other.safetensors", {"other": x})
        shards = {"x": "m.safetensors", "other": "other.safetensors"}
        Path("m.index.json").write_text(json.dumps({"weight_map": shards}))
        os.symlink("a.tx", "soft.svg")
        os.link("a.tx", "hard.cu")
        os.symlink("m.npz", "soft.npy")
        os.symlink(".", "here")
        for words in (
            "a.tx -o a.tx",
            "a.tx -o here/hard.cu",
            "soft.svg -o ./a.tx",
            "a.tx -DN=64 --explain --roofline soft.svg",
            "- -o a.tx < a.tx",
            "/dev/stdin -o a.tx < a.tx",
            "a.tx >> a.tx",
            "a.tx -o /dev/fd/7 7>> a.tx",
            "a.tx --run --in x=x.npy --out x.npy",
            "a.tx --run --in x=/dev/stdin --out x.npy < x.npy",
            "a.tx --run --in x=m.npz:x --out soft.npy",
            "a.tx --run --in m.safetensors --out m.safetensors",
            "a.tx --run --in m.safetensors --in other.safetensors --out other.safetensors",
            "a.tx --run --in m.index.json --out m.safetensors",
            "a.tx --run --in x=m.index.json:x --out other.safetensors",
            "a.tx --in m.index.json -o m.index.json",
        ):
            self.assert_refused(f"tcc {words}", "would change the input")

    def test_outputs_do_not_overwrite_each_other(self):
        Path("a.tx").write_text(TWO)
        Path("a.npy").write_text("old")
        os.link("a.npy", "hard.npy")
        os.symlink("new.npy", "soft.npy")
        for words in (
            "--out a.npy --out hard.npy",
            "--out new.npy --out soft.npy",
            "--out new.npy --out new.npy",
            "--out a.npy --out b.npy >> a.npy",
            "--out a.npy --out /dev/fd/7 7>> a.npy",
            "--explain --roofline r.svg -o r.svg",
        ):
            self.assert_refused(f"tcc a.tx -DN=4 --run {words}", "named for two outputs")

    def test_a_name_does_not_get_another_format(self):
        Path("a.tx").write_text("def f(x: f32[4]):\n  return x\n")
        os.mkfifo("pipe.csv")
        for name in ("y.csv", "y.npz", "y.pt", "y.npy.gz", "y", "pipe.csv"):
            self.assert_refused(f"tcc a.tx --run --out {name}", "a .npy or a .safetensors file")
        self.assert_refused("tcc a.tx --explain --roofline r.png", "an .svg file")
        self.assert_refused("tcc a.tx --run -o y.npy", "--out saves tensors")
        self.assertEqual(shell("tcc a.tx --run --device cpu --out Y.NPY").returncode, 0)
        self.assertEqual(np.load("Y.NPY").shape, (4,))

    def test_a_redirected_stream_is_written_where_it_stands(self):
        Path("a.tx").write_text(TWO)
        os.symlink("/dev/stderr", "link")
        text = shell("tcc a.tx --emit-ir").stdout
        for name in ("/dev/stdout", "/dev/stderr", "/dev/fd/7", "/proc/self/fd/2", "link"):
            shell(f"(echo before; tcc a.tx --emit-ir -o {name}; echo after) > log 2>&1 7>&1")
            self.assertEqual(Path("log").read_text(), f"before\n{text}after\n")
        with open("log", "a") as log:
            shell(f"tcc a.tx --emit-ir -o /proc/{os.getpid()}/fd/{log.fileno()}")
        self.assertEqual(Path("log").read_text(), f"before\n{text}after\n{text}")
        self.assertIn("cannot write '/dev/fd/3'", shell("tcc a.tx -o /dev/fd/3").stderr)

    def test_a_pipe_takes_a_result(self):
        Path("a.tx").write_text("def f():\n  return arange(3)\n")
        os.mkfifo("pipe")
        shell("timeout 60 cat pipe > y.npy & tcc a.tx --run --device cpu --out pipe; wait")
        self.assertEqual(np.load("y.npy").tolist(), [0, 1, 2])
        self.assertTrue(Path("pipe").is_fifo())

    def test_a_reader_that_hangs_up_leaves_no_file(self):
        reader, writer = os.pipe()
        os.close(reader)
        words = ("-DN=4", "--out=a.npy", "--out=b.npy", f"-o=/dev/fd/{writer}")
        self.run_on_cpu(TWO, *words, status=-signal.SIGPIPE, pass_fds=[writer])
        os.close(writer)
        self.assertEqual(self.files(), [])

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
