# RUN: %python %s
"""The work that `--explain --json` counts, against figures that follow from the sizes."""

import json
import os
import subprocess
import unittest


def explain(source, *options):
    command = ["tcc", "-", "--explain", "--json", "--arch", "h100", "--matmul", "tcc", *options]
    # Without NVRTC it is quicker, and the same everywhere.
    environment = {**os.environ, "TCC_CUDA_PATH": os.devnull}
    return json.loads(subprocess.check_output(command, input=source, env=environment, text=True))


def only_kernel(source, *options):
    (kernel,) = explain(source, *options)["kernels"]
    return kernel


class Work(unittest.TestCase):
    def test_the_limit_follows_the_work(self):
        cases = [
            ("def f(x: f32[64]): return -x", "launch", "memory"),
            ("def f(x: f32[1 << 26]): return -x", "memory", "memory"),
            ("def f(x: bf16[1 << 26]): return sin(cos(x) ** x)", "instructions", "compute"),
            ("def f(x: bf16[8192, 8192]): return x @ x", "tensor_cores", "compute"),
        ]
        for source, limit, bound in cases:
            kernel = only_kernel(source)
            self.assertEqual(kernel["limit"], limit, source)
            self.assertTrue(limit == "launch" or kernel["bound"] == bound, source)
            self.assertGreater(kernel["estimated_us"], kernel["roofline_us"], source)

    def test_a_plan_takes_the_time_of_its_kernels(self):
        plan = explain("def f(x: f32[1 << 24]): return x / sum(x)")
        self.assertGreater(len(plan["kernels"]), 1)
        total = sum(kernel["estimated_us"] for kernel in plan["kernels"])
        self.assertAlmostEqual(plan["estimated_us"], total, delta=0.01)

    def test_nothing_is_estimated_without_sizes(self):
        plan = explain("def f(x: f32[N]): return -x")
        self.assertEqual((plan["estimated_us"], plan["kernels"][0]["work"]), (None, None))

    def test_only_a_small_value_waits_in_the_cache_for_its_reader(self):
        for size, passes in ((1 << 18, 1), (1 << 26, 2)):
            plan = explain(f"def f(x: f32[{size}]): return exp(-x)", "--schedule", "fuse=0")
            moved = [kernel["work"]["device_bytes"] for kernel in plan["kernels"]]
            self.assertEqual(moved, [passes * 4 * size] * 2)

    def test_a_long_row_that_is_swept_again_is_read_again(self):
        source = "def f(x: f32[1024, 1 << 20]): return x / sum(x, axis=1, keepdims=True)"
        kernel = only_kernel(source, "--schedule", "cluster=1", "--schedule", "split=1")
        self.assertEqual(kernel["bytes_read"], 4 << 30)
        self.assertAlmostEqual(kernel["work"]["device_bytes"] / (4 << 30), 3, delta=0.1)

    def test_a_weight_that_every_block_reads_stays_in_l1(self):
        kernel = only_kernel("def f(x: f32[16384, 1024], w: f32[1024]): return x * w")
        self.assertAlmostEqual(kernel["work"]["l2_bytes"] / (2 * 4 << 24), 1, delta=0.01)

    def test_the_padding_of_a_tile_is_multiplied_too(self):
        tiles = ["--schedule", "tile_rows=128", "--schedule", "tile_columns=128"]
        for rows in (520, 640):
            source = f"def f(a: bf16[{rows}, 512], b: bf16[512, 2048]): return a @ b"
            kernel = only_kernel(source, *tiles, "--schedule", "cluster=1")
            self.assertEqual(kernel["work"]["tensor_operations"], 2 * 640 * 512 * 2048)
            self.assertAlmostEqual(kernel["work"]["fill"], 5 * 16 / 132, delta=0.05)

    def test_kernels_are_alike_only_if_their_work_is(self):
        source = """def f(x: f32[4, 4096], y: f32[8192]):
            return exp(x[0]), exp(x[3]), log(x[1]), exp(y), exp(y[::2])"""
        kernels = explain(source, "--schedule", "fuse=0")["kernels"]
        self.assertEqual(len({kernel["same_as"] for kernel in kernels}), len(kernels) - 1)


unittest.main()
