# RUN: env PYTHONPATH=%S/Inputs %python %s
"""Reading a checkpoint that is split over several files."""

import json
import os
import unittest
from pathlib import Path

import numpy as np
from harness import ToolTest
from safetensors_format import save

PRODUCT = "def f(x: T[N], w: T[N]):\n  return x * w\n"
TENSORS = {"x": [1, 2], "w": [3, 4], "layers.0.w": [5, 6]}
SHARDS = {key: f"{number}.safetensors" for number, key in enumerate(TENSORS)}
INDEX = "model/model.safetensors.index.json"


def write_index(shards, encoding="utf-8"):
    text = json.dumps({"metadata": {"total_size": 24}, "weight_map": shards}, indent=2)
    Path(INDEX).write_text(text, encoding, newline="\r\n")


class Shards(ToolTest):
    def setUp(self):
        super().setUp()
        os.mkdir("model")
        for key, values in TENSORS.items():
            save(f"model/{SHARDS[key]}", {key: np.float32(values)})
        write_index(SHARDS)

    def refusal(self):
        return self.run_on_cpu(PRODUCT, f"--in={INDEX}", status=1)

    def test_by_name_and_by_key(self):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            write_index(SHARDS, encoding)
            self.assertEqual(self.result(PRODUCT, f"--in={INDEX}"), [3, 8])
        words = (f"--in=x={INDEX}", f"--in=w={INDEX}:layers.0.w")
        self.assertEqual(self.result(PRODUCT, *words), [5, 12])

    def test_a_shard_may_hold_nothing_that_is_needed(self):
        words = [f"--in=model/{number}.safetensors" for number in (2, 0, 1)]
        self.assertEqual(self.result(PRODUCT, *words), [3, 8])
        os.remove("model/2.safetensors")
        self.assertEqual(self.result(PRODUCT, f"--in={INDEX}"), [3, 8])

    def test_shards_lie_beside_a_link_to_the_index(self):
        """That is how Hugging Face's cache keeps them."""
        os.rename(INDEX, "blob")
        os.symlink("../blob", INDEX)
        self.assertEqual(self.result(PRODUCT, f"--in={INDEX}"), [3, 8])

    def test_a_bad_index(self):
        for shard, message in (
            ("gone.safetensors", "for 'w', but cannot read 'model/gone.safetensors': No such"),
            ("0.safetensors", "for 'w', but 'model/0.safetensors' has no tensor 'w'"),
            (Path(INDEX).name, "it is not a .safetensors file"),
            (None, "names no file for 'w'"),
        ):
            write_index(SHARDS | {"w": shard})
            self.assertIn(message, self.refusal())
        write_index({"x": SHARDS["x"]})
        self.assertIn("no file gives the tensor 'w'", self.refusal())
        for text, message in (
            ("", "it is empty"),
            ('{"hidden_size": 8}', "no 'weight_map'"),
            ('{"weight_map": {"x": ', "it is not JSON"),
            ('{"a":' * 10**5, "nested too deeply"),
            ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ):
            Path(INDEX).write_text(text)
            self.assertIn(message, self.refusal())


unittest.main()
